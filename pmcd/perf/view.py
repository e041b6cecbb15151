"""A measurement's totals, and the tickers that cut them into intervals.

Nothing here opens a descriptor or waits for more than a reading, so trio's thread may call it.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from pmcd.native._loop import ffi, lib
from pmcd.perf.kernel import checked

MAX_RING_PERIOD = 50_000_000  # at longer ones a deadline read costs too little to matter
_BACKLOG = 2_500_000_000  # how long intervals may wait for a harvest, as far as memory allows
_TOTAL_BYTES = 64  # of one account, in one row of a ticker
_MAX_TICKER_BYTES = 32 << 20


class Anchor(NamedTuple):
    """As `struct pmc_anchor`. Measurements are saved with these, in this order."""

    id: int
    value: int
    running: int
    off: int
    lag: int
    event: int
    column: int
    copies: int
    ticking: bool


class View:
    def __init__(
        self, entries: list[tuple[Any, int, int]], events: int, cpus: Sequence[int], *, public: bool
    ) -> None:
        self.cpus = tuple(cpus)
        self.accounts = len(entries)
        self._entries = ffi.new("struct pmc_entry[]", entries)
        handle = lib.pmc_view_create(self._entries, len(entries), events, len(cpus), public)
        self.handle = ffi.gc(checked(handle), lib.pmc_view_destroy)
        self.started = time.monotonic_ns()
        self.table_size: int = lib.pmc_view_table_size(handle)
        self._table = ffi.new("uint64_t[]", self.table_size // 8)
        self._bytes = ffi.buffer(self._table)

    def layout(self) -> bytes:
        """Equal for open views of the same cells in the same order."""
        return bytes(ffi.buffer(self._entries))

    def twin(self, events: Sequence[int]) -> View:
        """New accounts of these events' cells. It must be closed while they are still claimed."""
        places = {event: place for place, event in enumerate(events)}
        entries = [(e.cell, places[e.event], e.column) for e in self._entries if e.event in places]
        return View(entries, len(events), self.cpus, public=False)

    def read(self) -> bytes:
        lib.pmc_view_read(self.handle, self._table)
        return bytes(self._bytes)

    def anchors(self, *, at_start: bool) -> tuple[bytes, list[Anchor]]:
        """A fresh table of an open view, with the kernel's readings behind it."""
        anchors = ffi.new("struct pmc_anchor[]", self.accounts)
        count = lib.pmc_view_anchors(self.handle, self._table, at_start, anchors)
        fields = attrgetter(*Anchor._fields)
        return bytes(self._bytes), [Anchor._make(fields(anchor)) for anchor in anchors[0:count]]

    def published(self) -> bytes:
        lib.pmc_view_published(self.handle, self._table)
        return bytes(self._bytes)

    def close(self) -> None:
        """Takes the closing reading. It must come before the claim is removed."""
        lib.pmc_view_close(self.handle)


class Ticker:
    def __init__(
        self, view: View, period: int, *, from_start: bool, lossless: bool = False, origin: int = 0
    ) -> None:
        """Intervals end at `origin` plus multiples of `period`; by default, counted from now.

        It is on the steady clock, and negative if the first interval began before the machine did.
        """
        self._view = view
        origin = origin or (view.started if from_start else time.monotonic_ns())
        if period <= MAX_RING_PERIOD and view.cpus:  # rings tick on multiples of their period
            origin += period // 2 if from_start else period
            origin -= origin % period
        rows = 1 + _BACKLOG // period
        self.capacity = max(
            2, min(rows, _MAX_TICKER_BYTES // (_TOTAL_BYTES * view.accounts + view.table_size))
        )
        self._tables = ffi.new("uint64_t[]", (self.capacity + 1) * view.table_size // 8)
        self.handle = checked(
            lib.pmc_ticker_create(view.handle, origin, period, self.capacity, from_start, lossless)
        )

    def close(self) -> None:
        lib.pmc_ticker_destroy(self.handle)

    def next_harvest(self, latency: float, most_rows: int) -> float:
        """The seconds until as many intervals have ended as fit in `latency`, and at least one."""
        when: int = lib.pmc_ticker_next_harvest(self.handle, int(latency * 1e9), most_rows)
        return max(0, when - time.monotonic_ns()) / 1e9

    def harvest(self) -> bytes:
        """The tables of the intervals that have ended since the last harvest, end to end."""
        count = lib.pmc_ticker_harvest(self.handle, self._tables)
        return bytes(ffi.buffer(self._tables, count * self._view.table_size))
