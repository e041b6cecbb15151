"""The store's interface. docs/storage.md describes what it keeps, and how."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pmcd.errors import Error
from pmcd.history.database import Damaged, Database, pack, unpack
from pmcd.history.model import NEVER, Batch, Document, Key, Piece, Retention, Series, StoredSeries
from pmcd.history.query import Query
from pmcd.history.rows import CHUNK_BYTES, Grid, Rows, Sums
from pmcd.history.shelf import ENDED, RECORDING, REMOVED, Shelf, spans_of
from pmcd.history.upkeep import TURN, Upkeep
from pmcd.history.walk import DAMAGED, Hole
from pmcd.problems import Problems
from pmcd.protocol.table import Table

__all__ = ["Batch", "Piece", "Retention", "Series", "Store", "StoredSeries"]

_TAILS = 16  # writes to a series between two packings
_GAP = (
    "INSERT INTO gaps SELECT id,?,?,? FROM series WHERE id=? AND state!=?"
    " ON CONFLICT DO UPDATE SET stop=excluded.stop"
)


@dataclass(slots=True)
class _Head:
    """Where a series' next row goes."""

    shelf: Shelf
    run: int
    last: int  # the newest midpoint
    backlog: float = 0  # its tails are packed when this reaches 1


class Store:
    """Every call blocks, and may come from any thread. Readers never hold up the writer.

    Times are Unix nanoseconds, but for gaps and `maintain`, where they are seconds.
    """

    def __init__(self, state_dir: Path, retention: Retention) -> None:
        self._database = Database(state_dir)
        try:
            self._upkeep = Upkeep(self._database, retention)
        except Error:
            self._database.close()
            raise
        self.damage = Problems()  # by a document's key or a series' id
        self._heads: dict[int, _Head] = {}
        self._writer = threading.Lock()

    @property
    def retention(self) -> Retention:
        return self._upkeep.keeper.retention

    @retention.setter
    def retention(self, retention: Retention) -> None:
        self._upkeep.keeper.retention = retention

    def close(self) -> None:
        with self._writer:
            self._upkeep.unsealed.update(self._heads)
            self._settle(0.5)
            self._database.close()

    def saved(self) -> dict[Key, Document]:
        """The documents. A damaged one is left out, and noted in `damage`."""
        documents = {}
        with self._database.reading() as db:
            for owner, name, data in db.execute("SELECT * FROM documents").fetchall():
                try:
                    documents[owner, name] = unpack(data)
                except Damaged:
                    self._note_damage((owner, name), f"measurement {name!r} of user {owner}")
        return documents

    def _note_damage(self, subject: Key | int, what: str) -> None:
        self.damage.note(subject, str(self._database.damage(what)))

    def begin(self, series: Series) -> int:
        """The new series' id. It is durable with the next durable write."""
        with self._writer, self._database.writing() as db:
            self._upkeep.expect(self._upkeep.keeper.ages(series)[0])
            return Shelf.create(db, series)

    def write(self, batch: Batch) -> None:
        """All of it, or none and an Error. Rows and gaps of a series that is gone are ignored."""
        with self._writer:
            try:
                with self._database.writing(durable=batch.durable) as db:
                    self._apply(db, batch)
            except BaseException:
                self._upkeep.unsealed.update(self._heads)
                self._heads.clear()  # they may be ahead of the database now
                raise
            if batch.ended or batch.remove:
                self._settle(5 * TURN)  # nothing may be recording now, so no `maintain` may come

    def _apply(self, db: sqlite3.Connection, batch: Batch) -> None:
        for key in batch.delete:
            db.execute("DELETE FROM documents WHERE owner=? AND name=?", key)
        for key, document in batch.save.items():
            db.execute("REPLACE INTO documents VALUES(?,?,?)", (*key, pack(document)))
            self.damage.clear(key)
        for series_id, tables in batch.rows.items():
            if head := self._heads.get(series_id) or self._find_head(series_id):
                self._append(head, tables)
        for series_id, gaps in batch.gaps.items():
            for gap in gaps:
                db.execute(_GAP, (gap["from"], gap["reason"], gap["to"], series_id, REMOVED))
        for series_id in batch.ended:
            values = (ENDED, series_id, RECORDING)
            db.execute("UPDATE series SET state=? WHERE id=? AND state=?", values)
            self._heads.pop(series_id, None)
            self._upkeep.unsealed.add(series_id)
        for key in batch.remove:
            self._remove(db, key)

    def _find_head(self, series_id: int) -> _Head | None:
        if not (shelf := self._upkeep.keeper.shelf(series_id)):
            return None
        run = shelf.runs()[-1]
        newest = shelf.head(run)
        head = self._heads[series_id] = _Head(shelf, run, newest.last if newest else -1)
        return head

    def _append(self, head: _Head, tables: bytes) -> None:
        shelf = head.shelf
        for rows in Rows.recorded(shelf.shape, tables):
            if rows.firsts[0] <= head.last:
                head.run += 1
                shelf.db.execute("UPDATE series SET run=? WHERE id=?", (head.run, shelf.id))
            shelf.add_tail(head.run, rows)
            head.last = rows.lasts[-1]
        head.backlog += max(1 / _TAILS, len(tables) / (2 * CHUNK_BYTES))
        if head.backlog >= 1:
            head.backlog = 0
            self._upkeep.unsealed.add(shelf.id)

    def _remove(self, db: sqlite3.Connection, key: Key) -> None:
        for (series_id,) in db.execute(
            "SELECT id FROM series WHERE owner=? AND name=?", key
        ).fetchall():
            Shelf.remove(db, series_id)
            self.damage.clear(series_id)
            self._heads.pop(series_id, None)
        self._upkeep.untidy = True

    def _settle(self, seconds: float) -> None:
        """What fails here is only put off: `maintain` tries again, and reports it."""
        with suppress(Error, sqlite3.Error):
            self._upkeep.turn(None, seconds)
            self._database.empty_log()

    def maintain(self, now: float) -> bool:
        """A short turn of packing and retention. True if there is more to do."""
        with self._writer:
            return self._upkeep.turn(now)

    def recorded(self, series_id: int) -> Table | None:
        """The sum of every row ever appended, unrounded, or None if there is none.

        Rows that were damaged before they were packed are left out. If the sum itself is
        damaged, this raises Error.
        """
        try:
            with self._database.reading() as db:
                if not (shelf := Shelf.find(db, series_id, set())):
                    return None
                sums = Sums(shelf.shape, Grid(None))
                for rows in chain([shelf.total()], (tail.rows for tail in shelf.tails())):
                    if rows:
                        sums.add(rows)
        except Damaged:
            raise self._database.damage(f"the total of series {series_id}") from None
        total = bytes(sums.open.finish().tables)
        return Table.unpack(total, shelf.series.events) if total else None

    def series(self, owner: int | None = None, name: str | None = None) -> list[StoredSeries]:
        """In the order begun. One whose description is damaged is noted in `damage` instead."""
        query = (
            "SELECT id,owner,name FROM series"
            " WHERE owner=coalesce(?,owner) AND name=coalesce(?,name) ORDER BY id"
        )
        found = []
        with self._database.reading() as db:
            for series_id, its_owner, its_name in db.execute(query, (owner, name)).fetchall():
                try:
                    if shelf := Shelf.find(db, series_id, set()):
                        found.append(shelf.describe())
                except Damaged:
                    what = f"the description of a recording of {its_name!r} of user {its_owner}"
                    self._note_damage(series_id, what)
        return found

    def _unreadable_spans(self, series_ids: list[int]) -> dict[int, list[Hole]]:
        """Where series of the same name have damaged descriptions, and these have no rows instead.

        Each span is listed under the next of these series, or under the last.
        """
        holes: dict[int, list[Hole]] = {}
        if not (series_ids and self.damage.all()):
            return holes
        query = (
            "SELECT id FROM series WHERE (owner,name)=(SELECT owner,name FROM series WHERE id=?)"
        )
        with self._database.reading() as db:
            kin = [series_id for (series_id,) in db.execute(query, series_ids[:1])]
            damaged = spans_of(db, filter(self.damage.has, kin))
            readable = spans_of(db, series_ids) if damaged else {}
        for series_id, span in damaged.items():
            middle = sum(span) // 2
            if not any(start <= middle < stop for start, stop in readable.values()):
                host = next((i for i in series_ids if i > series_id), series_ids[-1])
                holes.setdefault(host, []).append(Hole(*span, DAMAGED))
        return holes

    def query(
        self,
        series_ids: Iterable[int],
        since: int | None,
        until: int | None,
        step: int | None,
        *,
        total: bool = False,
        per_cpu: bool = True,
        boundaries: Iterable[int] | None = None,
    ) -> Generator[Piece, None, None]:
        """The rows whose midpoints are in [since, until): as kept, by `step`, or in `total`.

        A step begins at each of the `boundaries`, and at every `step` before the first and after
        the last. So one boundary is an offset, and the default is the epoch. Between two pieces
        the generator holds nothing of the database, and any thread may resume or close it.
        """
        if step is not None and step <= 0:
            raise ValueError(f"a step must be positive, not {step}")
        grid = Grid(None) if total else Grid(step, boundaries or ()) if step else None
        low = min(max(since or 0, 0), NEVER)
        high = NEVER if until is None else min(max(until, 0), NEVER)
        series_ids = list(series_ids)
        unreadable = self._unreadable_spans(series_ids)
        query = Query(self._database, low, high, grid, unreadable, per_cpu=per_cpu)
        return query.pieces(series_ids)
