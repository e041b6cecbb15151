"""A measurement's totals, read from shared memory without a system call."""

from __future__ import annotations

import errno
import struct
from typing import TYPE_CHECKING, Any

from pmcctl.feed import Feed
from pmcctl.snapshot import Number, Snapshot
from pmcd.errors import DaemonGone, UsageError
from pmcd.native._loop import ffi, lib
from pmcd.protocol.table import HAS_GAP, HEADER, Table, flags_of

if TYPE_CHECKING:
    from pmcctl.measurement import Measurement


class Live:
    """Any thread may read it. Once the measurement has ended, it gives the final values.

    It raises DaemonGone if the daemon has stopped, or is over a second late with an update.
    """

    def __init__(self, measurement: Measurement, interval: float) -> None:
        self._measurement = measurement
        self._feed = feed = Feed(measurement, interval=interval, latency=0, totals=True)
        self.about = about = feed.about
        self._closed = False
        self._spare: list[tuple[Any, Any]] = []
        self._final: Snapshot | None = None
        self._simple = about.plain and not feed.earlier
        self._unpack = struct.Struct(f"={HEADER.size - 8}xQ" + about.sums_format).unpack_from

    def __enter__(self) -> Live:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._feed.connection.close()
        self._closed, self._simple = True, False

    @property
    def age(self) -> float:
        """The seconds since the totals were read."""
        return self.read().age

    def values(self) -> tuple[Number | None, ...]:
        """Each event's total, in order: the quickest read."""
        # Taking a buffer out of the list keeps other threads from it.
        try:
            table, buffer = self._spare.pop()
        except IndexError:
            table, buffer = self._new_buffer()
        if self._simple and not _read(self._feed.memory, table, _NULL, _NULL):
            words = self._unpack(buffer)
            self._spare.append((table, buffer))
            if not words[0]:
                return words[1:]
        return tuple(count.value for count in self.read().counts)

    def read(self) -> Snapshot:
        """With the reasons for any gaps, which take a request."""
        if self._closed:
            raise UsageError("the live view has been closed")
        table, buffer = self._new_buffer()
        result = _read(self._feed.memory, table, _NULL, _NULL)
        if result == -errno.EPIPE:
            return self._ending()
        if result:
            raise DaemonGone("the daemon has stopped updating the live view; see `pmcctl status`")
        snapshot = Snapshot(self.about, buffer[:])
        if self._feed.earlier:
            earlier = Table.unpack(self._feed.earlier, len(self.about.events))
            snapshot.data = earlier.then(snapshot.table, self.about.levels).pack()
        if flags_of(snapshot.data) & HAS_GAP:
            snapshot.gaps = self._measurement.read().gaps
        snapshot.running = True
        return snapshot

    def _new_buffer(self) -> tuple[Any, Any]:
        table = ffi.new("char[]", self.about.table_size)
        return table, ffi.buffer(table)

    def _ending(self) -> Snapshot:
        if self._final is None:
            final = self._measurement.read()
            if final.running:
                raise DaemonGone("the daemon has restarted; take a new live view")
            self._final = final
        return self._final


_read, _NULL = lib.pmc_feed_read, ffi.NULL
