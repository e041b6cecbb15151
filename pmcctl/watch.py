"""A stream of intervals, which carries on when the daemon restarts."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pmcctl.connection import Connection, Dropped
from pmcctl.snapshot import About, Gap, Intervals, Snapshot
from pmcd.errors import DaemonGone, NotFound
from pmcd.protocol.table import HAS_GAP, HEADER, Table, any_flag

if TYPE_CHECKING:
    from pmcctl.measurement import Measurement

_HUNG_SECONDS = 120


class Watch:
    """`restart`, if set, replaces an attached measurement that ended with its daemon."""

    def __init__(
        self,
        measurement: Measurement,
        interval: float,
        count: int | None,
        latency: float,
        from_start: bool,
    ) -> None:
        self.measurement = measurement
        self.restart: Callable[[], Measurement] | None = None
        self._interval = interval
        self._latency = min(latency, interval * count) if count else latency
        self._left = count
        self._seen_until = time.time_ns()
        self._open(from_start=from_start, patient=False)

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Snapshot]:
        for batch in self.batches():
            yield from batch

    def close(self) -> None:
        self._source.connection.close()

    def batches(self) -> Iterator[Intervals]:
        """Ends with the count, or with the measurement."""
        with self:
            while self._left != 0:
                try:
                    batch = self._source.next()
                except Dropped:
                    batch = self._interruption() if self._reopen() else None
                if batch is None:
                    return
                size = batch.about.table_size
                if self._left:
                    batch.rows = batch.rows[: self._left * size]
                    self._left -= len(batch)
                self._seen_until = HEADER.unpack_from(batch.rows, -size)[0]
                yield batch

    def _open(self, *, from_start: bool, patient: bool) -> None:
        fields = {"interval": self._interval, "latency": self._latency}
        self._source: _FromSocket | _FromMemory
        if self.measurement.about.fresh and self._interval < 1 and not from_start:
            self._source = _FromMemory(self.measurement, patient, fields)
        else:
            request = {"op": "watch", "id": self.measurement.about.id, "from_start": from_start}
            stream = self.measurement.client.open_stream(request | fields, patient=patient)
            self._source = _FromSocket(stream[0], About(stream[1]["about"]))

    def _reopen(self) -> bool:
        self.close()
        while True:
            try:
                self._open(from_start=False, patient=True)
                return True
            except Dropped:  # the old daemon was still listening
                time.sleep(0.05)
            except NotFound:
                if self.restart:
                    self.measurement = self.restart()
                elif self.measurement.about.attached:
                    raise
                else:
                    return False

    def _interruption(self) -> Intervals:
        """One interval with no values, for the time that nobody watched."""
        about, now = self._source.about, time.time_ns()
        table = Table.lost(now, max(1, now - self._seen_until), len(about.events), len(about.cpus))
        gap = {
            "from": table.span[0],
            "to": table.span[1],
            "reason": "the daemon restarted, or reopened the counters",
        }
        return Intervals(about, table.pack(), [gap])


def _end(message: dict[str, Any]) -> Intervals | None:
    if message["again"]:
        raise Dropped(sent=True)
    return None


class _FromSocket:
    def __init__(self, connection: Connection, about: About) -> None:
        self.connection = connection
        self.about = about

    def next(self) -> Intervals | None:
        message = self.connection.receive()
        if "rows" not in message:
            return _end(message)
        return Intervals(self.about, message["rows"], message.get("gaps", ()))


class _FromMemory:
    """The daemon does nothing for one more reader."""

    def __init__(self, measurement: Measurement, patient: bool, fields: dict[str, float]) -> None:
        from pmcctl.feed import Feed

        self._measurement = measurement
        self._feed = Feed(measurement, patient=patient, **fields)
        self.connection, self.about = self._feed.connection, self._feed.about
        _, self._row, self._totals, _ = self._feed.take()

    def next(self) -> Intervals | None:
        late = 0
        while True:
            self._feed.wait(1)
            over = self.connection.has_news()
            result, row, totals, rows = self._feed.take()
            if result == -errno.EOVERFLOW:
                rows = self._merged(totals, row - self._row)
            if rows:
                self._row, self._totals = row, totals
                return Intervals(self.about, rows, self._gaps(rows))
            if over or result == -errno.EPIPE:
                return _end(self.connection.receive())
            late = late + 1 if result == -errno.ETIMEDOUT else 0
            if late > _HUNG_SECONDS:
                raise DaemonGone(f"the daemon has not ticked for {_HUNG_SECONDS} s")

    def _merged(self, totals: bytes, rows: int) -> bytes:
        """The reader was too slow: all that it missed becomes one interval."""
        now, then = (Table.unpack(data, len(self.about.events)) for data in (totals, self._totals))
        table = now.since(then, self.about.levels)
        table.skipped = rows - 1
        return table.pack()

    def _gaps(self, rows: bytes) -> Sequence[Gap]:
        if not any_flag(rows, self.about.table_size, HAS_GAP):
            return ()
        end, elapsed = HEADER.unpack_from(rows)[:2]
        return [g for g in self._measurement.read().gaps if g["to"] > (end - elapsed) / 1e9]
