"""One series' rows as the database holds them.

A *run* is a stretch of a series in which the rows' midpoints rise; a clock set back begins the
next. Within a run, a row's midpoint names it. The newest rows are *tails*, one for each write.
Older ones are in *chunks*, of which each *tier* has its own: tier 0 has the rows themselves, and
the others their sums by the second, minute and hour. Everything rests on these invariants:

- A tier's chunks do not overlap, and only its newest can be open.
- The next tier has the sums of exactly the closed chunks, and no sum spans two chunks.
- Chunks leave oldest first, and never before the finer ones beneath them.
- Rows that could not be summed, being damaged, are empty chunks in every coarser tier.
"""

from __future__ import annotations

import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from pmcd.history.database import Damaged, checked, is_corruption, pack, unpack, verified
from pmcd.history.model import NEVER, SECOND, Kept, Series, StoredSeries
from pmcd.history.rows import Rows, shape_of, summed

RESOLUTIONS = (0, SECOND, 60 * SECOND, 3600 * SECOND)
RECORDING, ENDED, REMOVED = range(3)  # a series' state

_LABEL = struct.Struct("<4q")
_CHUNK = "SELECT run,tier,first,last,start,stop,open,bytes,blob FROM chunks"
_FIELDS = ("audience", "interval_ns", "events", "cpus", "levels", "description", "keep")
_OVERHEAD = 64  # what the database adds to a chunk, roughly


class Extent(NamedTuple):
    first: int  # the midpoints of the first and the last row
    last: int
    start: int  # where the first begins and the last ends
    stop: int

    @classmethod
    def of(cls, rows: Rows) -> Extent:
        marks = rows.marks
        return cls(marks[1], marks[-1], marks[0], min(rows.end(len(rows) - 1), NEVER))


class Chunk(NamedTuple):
    run: int
    tier: int
    first: int
    last: int
    start: int
    stop: int
    open: bool
    bytes: int
    blob: int | None

    @property
    def extent(self) -> Extent:
        return Extent(self.first, self.last, self.start, self.stop)


class Tail(NamedTuple):
    id: int
    run: int
    extent: Extent
    rows: Rows | None  # None if damaged


class Shelf:
    """Its methods run inside the caller's transaction on `db`."""

    def __init__(
        self, db: sqlite3.Connection, series_id: int, series: Series, unreadable: set[int]
    ) -> None:
        self.db = db
        self.id = series_id
        self.series = series
        self.shape = shape_of(series.events, series.cpus, series.levels)
        useful = [tier for tier in (1, 2) if RESOLUTIONS[tier] >= 5 * series.interval_ns]
        self.tiers = (0, *useful, 3)
        self._unreadable = unreadable  # blobs whose pages are broken: touching one ends a write

    @classmethod
    def create(cls, db: sqlite3.Connection, series: Series) -> int:
        data = pack([getattr(series, field) for field in _FIELDS])
        values = (series.owner, series.name, RECORDING, len(data) + _OVERHEAD, data)
        return (
            db.execute("INSERT INTO series VALUES(NULL,?,?,?,0,0,?,NULL,?)", values).lastrowid or 0
        )

    @classmethod
    def find(cls, db: sqlite3.Connection, series_id: int, unreadable: set[int]) -> Shelf | None:
        """None if the series is gone. Raises Damaged if its description is."""
        query = "SELECT owner,name,data FROM series WHERE id=? AND state!=?"
        for owner, name, data in db.execute(query, (series_id, REMOVED)).fetchall():
            series = Series(owner, name, **dict(zip(_FIELDS, unpack(data), strict=True)))
            return cls(db, series_id, replace(series, levels=tuple(series.levels)), unreadable)
        return None

    @staticmethod
    def remove(db: sqlite3.Connection, series_id: int) -> None:
        """Hides a series at once, and leaves its chunks to be swept."""
        db.execute("UPDATE series SET state=? WHERE id=?", (REMOVED, series_id))
        db.execute("DELETE FROM tails WHERE series=?", (series_id,))
        db.execute("DELETE FROM gaps WHERE series=?", (series_id,))

    def runs(self) -> range:
        found = self.db.execute("SELECT run FROM series WHERE id=?", (self.id,)).fetchall()
        return range(found[0][0] + 1 if found else 0)

    def coarser(self, tier: int) -> int | None:
        return next((other for other in self.tiers if other > tier), None)

    def _seed(self, run: int, extent: Extent) -> int:
        """Seeds a checksum, so that bytes are good only in their own place."""
        return zlib.crc32(_LABEL.pack(self.id, run, extent.first, extent.last))

    def _decode(self, run: int, extent: Extent, data: object) -> Rows | None:
        try:
            return Rows.decode(self.shape, verified(data, self._seed(run, extent)))
        except (Damaged, struct.error):
            return None

    # Tails

    def add_tail(self, run: int, rows: Rows) -> None:
        extent = Extent.of(rows)
        data = checked(rows.encode(thorough=False), self._seed(run, extent))
        values = (self.id, run, *extent, len(rows), data)
        self.db.execute("INSERT INTO tails VALUES(?,?,?,?,?,?,?,?)", values)

    def tails(self, run: int | None = None, since: int = 0, until: int = NEVER) -> Iterator[Tail]:
        """In the order written, and exactly as written."""
        query = (
            "SELECT rowid,run,first,last,start,stop FROM tails"
            " WHERE series=? AND run=coalesce(?,run) AND last>=? AND first<? ORDER BY rowid"
        )
        for rowid, own, *times in self.db.execute(query, (self.id, run, since, until)).fetchall():
            [(data,)] = self.db.execute("SELECT data FROM tails WHERE rowid=?", (rowid,))
            yield Tail(rowid, own, Extent(*times), self._decode(own, Extent(*times), data))

    def tail_extent(self, run: int) -> Extent | None:
        query = (
            "SELECT min(first),max(last),min(start),max(stop) FROM tails WHERE series=? AND run=?"
        )
        [times] = self.db.execute(query, (self.id, run))
        return None if times[0] is None else Extent(*times)

    # The sum of all rows that have left the tails

    def total(self) -> Rows | None:
        [(data,)] = self.db.execute("SELECT total FROM series WHERE id=?", (self.id,))
        return None if data is None else Rows.decode(self.shape, verified(data))

    def take_tails(self, through: int, rows: list[Rows]) -> None:
        """Deletes the tails up to an id, and adds their rows to the total."""
        self.db.execute("DELETE FROM tails WHERE series=? AND rowid<=?", (self.id, through))
        if rows:
            try:
                before = self.total()
                sums = [summed(part, None) for part in ([before, *rows] if before else rows)]
                data = checked(summed(Rows.join(sums), None).encode())
            except Damaged:
                data = b""  # it stays damaged, rather than begin again too low
            values = (data, sum(map(len, rows)), self.id)
            self.db.execute("UPDATE series SET total=?,rows=rows+? WHERE id=?", values)

    # Chunks

    def _one(self, condition: str, *values: int) -> Chunk | None:
        query = f"{_CHUNK} WHERE series=? AND run=? AND tier=? {condition} LIMIT 1"
        found = self.db.execute(query, (self.id, *values)).fetchall()
        return Chunk(*found[0]) if found else None

    def oldest(self, run: int, tier: int, since: int = 0) -> Chunk | None:
        """The first that has a row at or after `since`."""
        return self._one("AND last>=? ORDER BY last", run, tier, since)

    def newest(self, run: int, tier: int) -> Chunk | None:
        return self._one("ORDER BY last DESC", run, tier)

    def load(self, chunk: Chunk) -> Rows | None:
        """None if it is damaged."""
        if chunk.blob is None or chunk.blob in self._unreadable:
            return None
        try:
            found = self.db.execute("SELECT data FROM blobs WHERE id=?", (chunk.blob,)).fetchall()
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
            self._unreadable.add(chunk.blob)
            return None
        return self._decode(chunk.run, chunk.extent, found[0][0]) if found else None

    def put(self, run: int, tier: int, rows: Rows | Extent, *, is_open: bool = False) -> None:
        """An extent alone stands for rows lost to damage."""
        extent, blob, size = rows if isinstance(rows, Extent) else Extent.of(rows), None, _OVERHEAD
        if isinstance(rows, Rows):
            data = checked(rows.encode(), self._seed(run, extent))
            blob = self.db.execute("INSERT INTO blobs VALUES(NULL,?)", (data,)).lastrowid
            size += len(data)
        first, last, start, stop = extent
        values = (self.id, run, tier, last, first, start, stop, is_open, size, blob)
        self.db.execute("INSERT INTO chunks VALUES(?,?,?,?,?,?,?,?,?,?)", values)
        self.db.execute("UPDATE series SET bytes=bytes+? WHERE id=?", (size, self.id))

    def mark_closed(self, chunk: Chunk) -> None:
        query = "UPDATE chunks SET open=0 WHERE series=? AND run=? AND tier=? AND last=?"
        self.db.execute(query, (self.id, chunk.run, chunk.tier, chunk.last))

    def delete(self, chunk: Chunk) -> None:
        delete_chunk(self.db, self.id, chunk, self._unreadable)

    # What is kept

    def floors(self, run: int) -> list[Extent | None]:
        """For each of `tiers`, the oldest chunk or tail in it or in any finer one."""
        floors, floor = [], None
        for tier in self.tiers:
            if chunk := self.oldest(run, tier):
                floor = min(floor or chunk.extent, chunk.extent)
            elif not tier:
                floor = self.tail_extent(run)
            floors.append(floor)
        return floors

    def head(self, run: int) -> Extent | None:
        """The newest chunk or tail."""
        newest = (chunk.extent for tier in self.tiers if (chunk := self.newest(run, tier)))
        return self.tail_extent(run) or next(newest, None)

    def describe(self) -> StoredSeries:
        spans: dict[int, tuple[int, int]] = {}
        for run in self.runs():
            if head := self.head(run):
                finer, stop = None, head.stop
                for tier, floor in zip(self.tiers, self.floors(run), strict=True):
                    if floor and (not finer or floor.first < finer.first):
                        first, last = spans.get(tier, (NEVER, 0))
                        spans[tier] = min(first, floor.start), max(last, stop)
                        finer, stop = floor, floor.start
        query = (
            "SELECT state,rows+n,bytes+size FROM series,(SELECT total(rows) n,"
            "total(length(data)) size FROM tails WHERE series=?1) WHERE id=?1"
        )
        [(state, rows, size)] = self.db.execute(query, (self.id,))
        kept = tuple(
            Kept(max(RESOLUTIONS[tier], self.series.interval_ns), *spans[tier])
            for tier in sorted(spans, reverse=True)
        )
        start = min((span.first for span in kept), default=None)
        end = max((span.last for span in kept), default=None)
        return StoredSeries(
            self.id, self.series, state == ENDED, start, end, int(rows), int(size), kept
        )


def spans_of(db: sqlite3.Connection, series_ids: Iterable[int]) -> dict[int, tuple[int, int]]:
    """From first row to last, of those that have any. This alone needs no description."""
    query = (
        "SELECT min(start),max(stop) FROM (SELECT start,stop FROM chunks WHERE series=?1"
        " UNION ALL SELECT start,stop FROM tails WHERE series=?1)"
    )
    spans = {series_id: db.execute(query, (series_id,)).fetchall()[0] for series_id in series_ids}
    return {series_id: span for series_id, span in spans.items() if span[0] is not None}


def any_chunks(db: sqlite3.Connection, series_id: int, limit: int) -> list[Chunk]:
    return [
        Chunk(*row) for row in db.execute(f"{_CHUNK} WHERE series=? LIMIT ?", (series_id, limit))
    ]


def delete_chunk(
    db: sqlite3.Connection, series_id: int, chunk: Chunk, unreadable: set[int]
) -> None:
    query = "DELETE FROM chunks WHERE series=? AND run=? AND tier=? AND last=?"
    db.execute(query, (series_id, chunk.run, chunk.tier, chunk.last))
    db.execute("UPDATE series SET bytes=bytes-? WHERE id=?", (chunk.bytes, series_id))
    if chunk.blob is not None and chunk.blob not in unreadable:
        try:
            db.execute("DELETE FROM blobs WHERE id=?", (chunk.blob,))
        except sqlite3.DatabaseError as error:
            if is_corruption(error):
                unreadable.add(chunk.blob)  # the next try leaves its pages where they are
            raise
