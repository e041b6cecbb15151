"""The reading end of a daemon's shared memory."""

from __future__ import annotations

import mmap
import os
from typing import TYPE_CHECKING

from pmcctl.snapshot import About
from pmcd.native._loop import ffi, lib

if TYPE_CHECKING:
    from pmcctl.measurement import Measurement


class Feed:
    """The daemon fills it for as long as `connection` stays open."""

    def __init__(
        self, measurement: Measurement, *, patient: bool = False, **fields: object
    ) -> None:
        fds: list[int] = []
        request = {"op": "feed", "id": measurement.about.id, **fields}
        try:
            self.connection, reply = measurement.client.open_stream(
                request, patient=patient, fds=fds
            )
            self.memory = ffi.from_buffer(mmap.mmap(fds[0], 0, prot=mmap.PROT_READ))
        finally:
            for fd in fds:
                os.close(fd)
        self.about = About(reply["about"])
        self.earlier: bytes | None = reply["earlier"]
        self._rows = ffi.new("char[]", reply["rows"] * self.about.table_size)
        self._totals = ffi.new("char[]", self.about.table_size)
        self._next_row = ffi.new("uint64_t *", 2**64 - 1)

    def take(self) -> tuple[int, int, bytes, bytes]:
        """pmc_feed_read's result, the next row's number, the totals, and the new rows."""
        result = lib.pmc_feed_read(self.memory, self._totals, self._next_row, self._rows)
        rows = ffi.buffer(self._rows, max(result, 0) * self.about.table_size)
        return result, self._next_row[0], ffi.buffer(self._totals)[:], rows[:]

    def wait(self, seconds: float) -> None:
        lib.pmc_feed_wait(self.memory, self._next_row[0], int(seconds * 1e9))
