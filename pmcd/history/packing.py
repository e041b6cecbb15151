"""Moves rows from tails into chunks, and their sums up the tiers. shelf.py has the invariants."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from pmcd.history.model import SECOND
from pmcd.history.rows import CHUNK_BYTES, MIN_ROWS, Rows, summed
from pmcd.history.shelf import RESOLUTIONS, Chunk, Extent, Shelf, Tail


class Packer:
    """Works inside the caller's transaction. `ages` are how long each tier is kept, in seconds."""

    def __init__(self, shelf: Shelf, ages: Sequence[float]) -> None:
        self._shelf = shelf
        self._ages = ages

    def seal(self) -> bool:
        """Packs the oldest tails. True if it stopped before the newest."""
        tails: list[Tail] = []
        room = 2 * CHUNK_BYTES
        for tail in self._shelf.tails():
            tails.append(tail)
            if (room := room - (len(tail.rows.tables) if tail.rows else 0)) <= 0:
                break
        if not tails:
            return False
        self._shelf.take_tails(tails[-1].id, [tail.rows for tail in tails if tail.rows])
        for (run, whole), group in groupby(tails, lambda tail: (tail.run, bool(tail.rows))):
            if whole:
                self._append(run, 0, Rows.join([tail.rows for tail in group if tail.rows]).round())
            else:
                for tail in group:
                    self._lose(run, 0, tail.extent)
        return room <= 0

    def close(self, chunk: Chunk) -> None:
        self._shelf.mark_closed(chunk)
        if (coarser := self._shelf.coarser(chunk.tier)) is not None:
            if rows := self._shelf.load(chunk):
                self._append(chunk.run, coarser, summed(rows, RESOLUTIONS[coarser]))
            else:
                self._lose(chunk.run, coarser, chunk.extent)

    def drop_oldest(self, run: int, tier: int) -> int:
        """Drops the tier's oldest chunk, or first one that lies beneath it. Returns its bytes."""
        shelf = self._shelf
        if not (victim := shelf.oldest(run, tier)):
            return 0
        for finer in reversed(shelf.tiers[: shelf.tiers.index(tier)]):
            if (chunk := shelf.oldest(run, finer)) and chunk.first <= victim.last:
                victim = chunk
        if victim.open:
            self.close(victim)
        shelf.delete(victim)
        if victim.tier == shelf.tiers[-1]:
            values = (shelf.id, victim.stop / SECOND)
            shelf.db.execute("DELETE FROM gaps WHERE series=? AND stop<=?", values)
        return victim.bytes

    def _capacity(self, tier: int) -> int:
        """A chunk leaves whole, so it should span little of the age at which it does."""
        interval = max(RESOLUTIONS[tier], self._shelf.series.interval_ns, 1) / SECOND
        return int(min(max(self._ages[tier] / 8 / interval, MIN_ROWS), self._shelf.shape.capacity))

    def _append(self, run: int, tier: int, rows: Rows) -> None:
        shelf = self._shelf
        if (chunk := shelf.newest(run, tier)) and chunk.open:
            if before := shelf.load(chunk):
                shelf.delete(chunk)
                rows = Rows.join([before, rows])
            else:
                self.close(chunk)
        capacity, coarser = self._capacity(tier), shelf.coarser(tier)
        sums = []
        while len(rows) > capacity:
            cut = capacity
            if coarser is not None:
                # Between two of the next tier's steps if it can be, so that each is one sum.
                step, time = RESOLUTIONS[coarser], rows.firsts[capacity]
                cut = bisect_left(rows.firsts, time - time % step) or capacity
                sums.append(summed(rows[:cut], step))
            shelf.put(run, tier, rows[:cut])
            rows = rows[cut:]
        shelf.put(run, tier, rows, is_open=True)
        if sums and coarser is not None:
            self._append(run, coarser, Rows.join(sums))

    def _lose(self, run: int, tier: int, extent: Extent) -> None:
        if (chunk := self._shelf.newest(run, tier)) and chunk.open:
            self.close(chunk)
        self._shelf.put(run, tier, extent)
        if (coarser := self._shelf.coarser(tier)) is not None:
            self._lose(run, coarser, extent)
