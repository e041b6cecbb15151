"""A measurement's totals, and the tickers that cut them into intervals.

Nothing here opens a descriptor or waits for more than a reading, so trio's thread may call it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pmcd.counting.kernel import checked
from pmcd.native._loop import ffi, lib

_TOTAL_BYTES = 64  # of one account, in one row of a ticker
_MAX_TICKER_BYTES = 32 << 20


class View:
    def __init__(
        self, entries: list[tuple[Any, int, int]], events: int, cpus: Sequence[int], *, public: bool
    ) -> None:
        self.cpus = tuple(cpus)
        self.accounts = len(entries)
        handle = lib.pmc_view_create(entries, len(entries), events, len(cpus), public)
        self.handle = ffi.gc(checked(handle), lib.pmc_view_destroy)
        self.table_size: int = lib.pmc_view_table_size(handle)
        self._table = ffi.new("uint64_t[]", self.table_size // 8)
        self._bytes = ffi.buffer(self._table)

    def read(self) -> bytes:
        lib.pmc_view_read(self.handle, self._table)
        return bytes(self._bytes)

    def published(self) -> bytes:
        lib.pmc_view_published(self.handle, self._table)
        return bytes(self._bytes)

    def close(self) -> None:
        """Takes the closing reading. It must come before the claim is removed."""
        lib.pmc_view_close(self.handle)


class Ticker:
    def __init__(
        self, view: View, origin: int, period: int, rows: int, *, from_start: bool, lossless: bool
    ) -> None:
        """`rows` may wait for a harvest, as far as memory allows; `capacity` says how many."""
        self._view = view
        self.capacity = max(2, min(rows, _MAX_TICKER_BYTES // (_TOTAL_BYTES * view.accounts + 1)))
        self._tables = ffi.new("uint64_t[]", (self.capacity + 1) * view.table_size // 8)
        self._handle = checked(
            lib.pmc_ticker_create(view.handle, origin, period, self.capacity, from_start, lossless)
        )

    def close(self) -> None:
        lib.pmc_ticker_destroy(self._handle)

    def harvest(self) -> bytes:
        """The tables of the intervals that have ended since the last harvest, end to end."""
        count = lib.pmc_ticker_harvest(self._handle, self._tables)
        return bytes(ffi.buffer(self._tables, count * self._view.table_size))
