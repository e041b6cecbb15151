"""Decides what leaves the store. Each job is a generator that rests between transactions."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import accumulate

from pmcd.history.database import Damaged, Database
from pmcd.history.model import SECOND, SYSTEM, Retention, Series
from pmcd.history.packing import Packer
from pmcd.history.shelf import ENDED, REMOVED, Shelf, any_chunks, delete_chunk

MAX_GAPS = 10_000  # in one series
_MERGED_GAPS = "several earlier gaps, with counting in between"
_SLACK = 0.95  # trimming goes down to this part of a limit, so that it is seldom needed
_ALLOWANCE = 32 << 20  # what the store may grow to even on a disk that is short of space


class Keeper:
    def __init__(self, database: Database, retention: Retention) -> None:
        self.retention = retention
        self.unreadable: set[int] = set()
        self._database = database
        self._db = database.writer
        self._ceiling: int | None = None  # the store's size when its disk ran short

    def ages(self, series: Series) -> list[float]:
        """For each tier, in seconds."""
        kept = self.retention
        ages = [kept.full_age, kept.second_age, kept.minute_age, kept.hour_age]
        return list(accumulate(ages, max)) if series.keep is None else [series.keep] * len(ages)

    def shelf(self, series_id: int) -> Shelf | None:
        try:
            return Shelf.find(self._db, series_id, self.unreadable)
        except Damaged:
            return None

    def packer(self, shelf: Shelf) -> Packer:
        return Packer(shelf, self.ages(shelf.series))

    def expire(self, shelf: Shelf, now: float) -> Iterator[None]:
        """Applies the age limits to one series."""
        packer, series_id = self.packer(shelf), shelf.id
        cutoffs = [(now - age) * SECOND for age in self.ages(shelf.series)]
        for run in shelf.runs():
            while (tails := shelf.tail_extent(run)) and tails.stop < cutoffs[0]:
                with self._database.writing():
                    packer.seal()
                yield
            for tier in shelf.tiers:
                while (chunk := shelf.oldest(run, tier)) and chunk.first < cutoffs[tier]:
                    expired = chunk.stop < cutoffs[tier]
                    if not expired and not chunk.open:
                        break
                    with self._database.writing():
                        if expired:
                            packer.drop_oldest(run, tier)
                        else:
                            packer.close(chunk)  # or new rows would keep its old ones here
                    yield
        with self._database.writing():
            values = (series_id, cutoffs[-1] / SECOND)
            self._db.execute("DELETE FROM gaps WHERE series=? AND stop<?", values)
            self._merge_gaps(series_id)
            self._forget_if_empty(series_id)

    def _merge_gaps(self, series_id: int) -> None:
        query = "SELECT start FROM gaps WHERE series=? ORDER BY start DESC LIMIT 1 OFFSET ?"
        for (start,) in self._db.execute(query, (series_id, MAX_GAPS)).fetchall():
            oldest, values = "FROM gaps WHERE series=? AND start<=?", (series_id, start)
            [span] = self._db.execute(f"SELECT min(start),max(stop) {oldest}", values)
            self._db.execute(f"DELETE {oldest}", values)
            merged = (series_id, span[0], _MERGED_GAPS, span[1])
            self._db.execute("INSERT INTO gaps VALUES(?,?,?,?)", merged)

    def _forget_if_empty(self, series_id: int) -> None:
        """A saved measurement's newest series stays, as its total may still be asked for."""
        self._db.execute(
            "DELETE FROM series AS s WHERE id=?1 AND state=?2"
            " AND NOT EXISTS(SELECT 1 FROM chunks WHERE series=?1)"
            " AND NOT EXISTS(SELECT 1 FROM tails WHERE series=?1)"
            " AND NOT EXISTS(SELECT 1 FROM gaps WHERE series=?1)"
            " AND (NOT EXISTS(SELECT 1 FROM documents WHERE owner=s.owner AND name=s.name)"
            " OR EXISTS(SELECT 1 FROM series WHERE id>?1 AND owner=s.owner AND name=s.name))",
            (series_id, ENDED),
        )

    def sweep(self) -> Iterator[None]:
        """Deletes the chunks of removed series, which can be too many for one transaction."""
        for (series_id,) in self._db.execute(
            "SELECT id FROM series WHERE state=?", (REMOVED,)
        ).fetchall():
            more = True
            while more:
                with self._database.writing():
                    chunks = any_chunks(self._db, series_id, 8)
                    for chunk in chunks:
                        delete_chunk(self._db, series_id, chunk, self.unreadable)
                    if not (more := len(chunks) == 8):
                        self._db.execute("DELETE FROM series WHERE id=?", (series_id,))
                yield

    def trim(self) -> Iterator[None]:
        """Applies the size limits: each user's first, so that the greedy pay before the rest."""
        limit = self.retention.user_bytes
        query = "SELECT owner FROM series WHERE owner!=? GROUP BY owner HAVING sum(bytes)>?"
        for (owner,) in self._db.execute(query, (SYSTEM, limit)).fetchall():
            yield from self._trim(owner, limit)
        if self._used(None) > (limit := self._total_limit()):
            yield from self._trim(None, limit)

    def _total_limit(self) -> int:
        disk = os.statvfs(self._database.path)
        free, used = disk.f_bavail * disk.f_frsize, self._used(None)
        if free >= self.retention.free_bytes:
            self._ceiling = None
            return self.retention.total_bytes
        # Whoever filled the disk, emptying the store would not cure it: new history replaces old.
        self._ceiling = self._ceiling or used
        allowance = min(_ALLOWANCE, (free + used) // 4)
        return min(self.retention.total_bytes, max(self._ceiling, allowance))

    def _used(self, owner: int | None) -> int:
        if owner is None:
            return self._database.used_bytes()
        query = "SELECT total(bytes) FROM series WHERE owner=? AND state!=?"
        return int(self._db.execute(query, (owner, REMOVED)).fetchall()[0][0])

    def _trim(self, owner: int | None, limit: int) -> Iterator[None]:
        theirs = (
            "FROM chunks WHERE series IN"
            f"(SELECT id FROM series WHERE owner=coalesce(?,owner) AND state!={REMOVED})"
        )
        freed = 1
        while freed and (excess := self._used(owner) - limit * _SLACK) > 0:
            sizes = dict(
                self._db.execute(f"SELECT tier,sum(bytes) {theirs} GROUP BY tier", (owner,))
            )
            # The finest that has its share, so that roll-ups never crowd out all the detail.
            tier = min((t for t in sizes if 4 * sizes[t] >= sum(sizes.values())), default=0)
            query = f"SELECT series,run {theirs} AND tier=? ORDER BY last LIMIT 256"
            freed = 0
            for series_id, run in self._db.execute(query, (owner, tier)).fetchall():
                with self._database.writing():
                    if shelf := self.shelf(series_id):
                        freed += self.packer(shelf).drop_oldest(run, tier)
                        self._forget_if_empty(series_id)
                    else:  # without its description, nothing in it can be read
                        Shelf.remove(self._db, series_id)
                yield
                if freed >= excess:
                    break
