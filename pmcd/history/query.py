"""Streams an answer in pieces, each from a snapshot that has ended before it is handed over."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Iterator, Mapping

from pmcd.history.database import Damaged, Database
from pmcd.history.model import NEVER, SECOND, Gap, Piece, Series
from pmcd.history.rows import CHUNK_BYTES, Grid, Rows, Sums
from pmcd.history.shelf import Shelf
from pmcd.history.walk import Hole, Walk

_SNAPSHOT_BYTES = 16 * CHUNK_BYTES  # of tables decoded in one snapshot


def _kind(series: Series) -> object:
    """Equal for series whose rows may be added up."""
    shape = series.description.get("shape", object())
    return shape, series.events, series.cpus, series.levels


class Query:
    def __init__(
        self,
        database: Database,
        since: int,
        until: int,
        grid: Grid | None,
        unreadable: Mapping[int, list[Hole]],
        *,
        per_cpu: bool,
    ) -> None:
        """`unreadable` has spans that are told like the stored gaps of those series."""
        self._database = database
        self._unreadable = unreadable
        self._since, self._until = since, until
        self._grid = grid
        self._per_cpu = per_cpu
        # The neighbouring series that are being merged, and what is left to hand over of them.
        self._group: list[int] = []
        self._sums: Sums | None = None
        self._ready: list[Rows] = []
        self._ready_bytes = 0
        self._holes: list[Hole] = []
        self._told: int | None = None  # stored gaps that begin before this have been delivered

    def pieces(self, series_ids: Iterable[int]) -> Generator[Piece, None, None]:
        previous: object = None
        for series_id in series_ids if self._since < self._until else ():
            with self._database.reading() as db:
                try:
                    shelf = Shelf.find(db, series_id, set())
                except Damaged:
                    raise self._database.damage(f"the description of series {series_id}") from None
                runs = shelf.runs() if shelf else range(0)
            if not shelf:
                continue
            if not self._grid or _kind(shelf.series) != previous:
                yield from self._flush(final=True)
                self._group, self._holes, self._told = [], [], None
                self._sums = Sums(shelf.shape, self._grid) if self._grid else None
            else:
                yield from self._flush()
            previous = _kind(shelf.series)
            self._group.append(series_id)
            for run in runs:
                position = self._since
                while (position := self._advance(shelf, run, position)) < self._until:
                    yield from self._flush()
                if run != runs[-1]:
                    yield from self._flush()
        yield from self._flush(final=True)

    def _advance(self, shelf: Shelf, run: int, position: int) -> int:
        """Reads on for one snapshot, and returns where the next begins."""
        with self._database.reading() as shelf.db:
            walk = Walk(shelf, run, self._since, position, self._until, self._grid)
            for found in walk:
                if isinstance(found, Hole):
                    self._add_hole(found)
                elif found:
                    position = found.lasts[-1] + 1
                    self._add(found)
                    if self._ready_bytes > CHUNK_BYTES // 2 or walk.decoded > _SNAPSHOT_BYTES:
                        return position
        return NEVER

    def _add_hole(self, hole: Hole) -> None:
        last = self._holes[-1] if self._holes else None
        if last and last.reason == hole.reason and last.start <= hole.start <= last.stop:
            self._holes[-1] = last._replace(stop=max(last.stop, hole.stop))
        else:
            self._holes.append(hole)

    def _add(self, rows: Rows) -> None:
        if self._sums:
            rows = self._sums.add(rows)
        if self._sums or rows.firsts != rows.lasts:
            rows.finish()
        if rows:
            self._ready.append(rows)
            self._ready_bytes += len(rows.tables)

    def _flush(self, *, final: bool = False) -> Iterator[Piece]:
        if final and self._sums and self._sums.open:
            self._ready.append(self._sums.open.finish())
        ready, self._ready, self._ready_bytes = self._ready, [], 0
        if not ready:
            if final and self._group and (gaps := self._gaps(None, self._until)):
                yield Piece(self._group[-1], b"", gaps, ())
            return
        rows = Rows.join(ready)
        ready.clear()
        rows = rows if self._per_cpu else rows.without_cpus()
        most = max(CHUNK_BYTES // rows.shape.size, 1)
        while rows:
            part, rows = rows[:most], rows[most:]
            starts = part.starts.tolist()
            end = max(part.end(0), part.end(len(part) - 1))
            gaps = self._gaps(min(starts), max(end, self._until) if final and not rows else end)
            self._told = end
            yield Piece(self._group[-1], bytes(part.tables), gaps, starts)

    def _gaps(self, start: int | None, end: int) -> list[Gap]:
        """Those before `end` that reach past `start`, or that no earlier piece had."""
        until, since = end / SECOND, self._since / SECOND
        reach = (NEVER if start is None else start) / SECOND
        told = -math.inf if self._told is None else self._told / SECOND
        members = ",".join(map(str, self._group))
        query = (
            f"SELECT start,stop,reason FROM gaps WHERE series IN({members}) AND start<? AND stop>=?"
        )
        with self._database.reading() as db:
            stored = db.execute(query, (until, min(reach, max(since, told)))).fetchall()
        for series_id in self._group:
            for hole in self._unreadable.get(series_id, ()):
                if hole.start < end:
                    stored.append((hole.start / SECOND, hole.stop / SECOND, hole.reason))
        found = {gap for gap in stored if gap[1] > reach or (gap[1] > since and gap[0] >= told)}
        found |= {
            (h.start / SECOND, h.stop / SECOND, h.reason) for h in self._holes if h.start < end
        }
        self._holes = [hole for hole in self._holes if hole.stop > end]
        return [{"from": gap[0], "to": gap[1], "reason": gap[2]} for gap in sorted(found)]
