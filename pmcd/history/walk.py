"""Finds the fewest stored rows that answer a query exactly, within one snapshot of one run."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from pmcd.history.model import NEVER
from pmcd.history.rows import Grid, Rows
from pmcd.history.shelf import RESOLUTIONS, Chunk, Shelf

DAMAGED = "the stored data is damaged"
OVERTAKEN = "the data was rolled up while it was being read"


class Hole(NamedTuple):
    start: int
    stop: int
    reason: str


class Walk:
    """Yields, in order, what stands for the rows whose midpoints are in [position, until).

    It can be left at any point, and a new one begun just after the last midpoint it gave.
    """

    def __init__(
        self, shelf: Shelf, run: int, since: int, position: int, until: int, grid: Grid | None
    ) -> None:
        self.decoded = 0  # bytes of tables
        self._shelf = shelf
        self._run = run
        self._since, self._position, self._until = since, position, until
        self._grid = grid
        self._floors = shelf.floors(run)
        self._loaded: dict[int, tuple[Chunk, Rows | None]] = {}

    def __iter__(self) -> Iterator[Rows | Hole]:
        return self._tier(len(self._shelf.tiers) - 1, self._position, self._until)

    def _chunks(self, tier: int, since: int, until: int) -> Iterator[tuple[Chunk, Rows | None]]:
        while since < until:
            found = self._loaded.get(tier)
            if not found or not found[0].first <= since <= found[0].last:
                chunk = self._shelf.oldest(self._run, tier, since)
                if not chunk or chunk.first >= until:
                    return
                found = self._loaded[tier] = chunk, self._count(self._shelf.load(chunk))
            yield found
            since = found[0].last + 1

    def _count(self, rows: Rows | None) -> Rows | None:
        self.decoded += len(rows.tables) if rows else 0
        return rows

    def _finest(self, since: int, until: int) -> Iterator[Rows | Hole]:
        for chunk, rows in self._chunks(0, since, until):
            if rows:
                yield rows.touching(since, until)
            else:
                yield Hole(chunk.start, chunk.stop, DAMAGED)
            since = chunk.last + 1
        if since < until:
            for tail in self._shelf.tails(self._run, since, until):
                if rows := self._count(tail.rows):
                    yield rows.touching(since, until).round()
                else:
                    yield Hole(tail.extent.start, tail.extent.stop, DAMAGED)

    def _tier(self, index: int, since: int, until: int) -> Iterator[Rows | Hole]:
        if not index:
            yield from self._finest(since, until)
            return
        tier, finer = self._shelf.tiers[index], self._floors[index - 1]
        floor = finer.first if finer else NEVER  # from here on there is a finer tier to turn to
        grid = self._grid if self._grid and self._grid.step >= RESOLUTIONS[tier] else None
        limit = until if grid else min(until, floor)
        for chunk, rows in self._chunks(tier, since, limit):
            end = min(chunk.last + 1, limit)
            if rows:
                rows = rows.touching(since, end)
                alone = bisect_left(rows.lasts, floor)
                yield from self._without_finer(rows[:alone])
                if grid:
                    yield from self._where_exact(index, rows[alone:], since, end, grid)
            else:
                if max(chunk.first, since) < floor:
                    stop = min(chunk.stop, finer.start) if finer else chunk.stop
                    yield Hole(chunk.start, stop, DAMAGED)
                yield from self._tier(index - 1, max(since, floor), end)
            since = end
        if (since := max(since, floor)) < until:
            yield from self._tier(index - 1, since, until)

    def _without_finer(self, rows: Rows) -> Iterator[Rows | Hole]:
        """A sum that cannot be divided goes wholly where the middle of its rows is."""
        if rows and self._position > max(self._since, rows.firsts[0]):
            yield Hole(self._position, rows.end(0), OVERTAKEN)
            rows = rows[1:]
        if rows and (rows.firsts[0] + rows.lasts[0]) // 2 < self._since:
            rows = rows[1:]
        if rows and (rows.firsts[-1] + rows.lasts[-1]) // 2 >= self._until:
            rows = rows[:-1]
        yield rows

    def _where_exact(
        self, index: int, rows: Rows, since: int, until: int, grid: Grid
    ) -> Iterator[Rows | Hole]:
        """Uses the sums that lie within the window and one step, and finer rows for the rest."""
        while rows:
            inside = rows[: bisect_left(rows.lasts, until)] if rows.firsts[0] >= since else rows[:0]
            if count := inside.leading(grid, whole=True):
                yield rows[:count]
            else:
                count = inside.leading(grid, whole=False) or 1
                span = max(since, rows.firsts[0]), min(until, rows.lasts[count - 1] + 1)
                yield from self._tier(index - 1, *span)
            rows = rows[count:]
