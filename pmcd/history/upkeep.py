"""Spreads packing, retention and the return of space over short turns."""

from __future__ import annotations

import math
import sqlite3
import time
from collections.abc import Iterator

from pmcd.errors import Error
from pmcd.history.database import Database
from pmcd.history.model import Retention
from pmcd.history.retention import Keeper

TURN = 0.02  # seconds; a turn ends with the first transaction to pass this
_REVIEW = 600.0  # seconds between looks at every series' age, at most


class Upkeep:
    def __init__(self, database: Database, retention: Retention) -> None:
        self.keeper = Keeper(database, retention)
        self.unsealed: set[int] = set()  # series whose tails are due to be packed
        self.untidy = False  # sizes have changed
        self._database = database
        self._job: Iterator[None] | None = None
        self._reviewed: Retention | None = None
        self._review_at, self._review_every = -math.inf, _REVIEW
        query = "SELECT DISTINCT series FROM tails"
        with database.reading() as db:
            self.unsealed.update(series_id for (series_id,) in db.execute(query))

    def expect(self, age: float) -> None:
        """Looks at ages often enough for something that is kept only this long."""
        self._review_every = min(self._review_every, max(age / 8, 1))

    def turn(self, now: float | None, length: float = TURN) -> bool:
        """True if there is more to do. Without `now`, no review of ages begins."""
        known = len(self.keeper.unreadable)
        try:
            try:
                self._seal(time.monotonic() + length)
            finally:  # when the disk is too full to pack, dropping is what helps
                self._work(now, time.monotonic() + length)
            if self._database.log_is_long():
                self._database.empty_log()
        except (Error, OSError, sqlite3.Error) as error:
            self.untidy = True
            if len(self.keeper.unreadable) > known:
                self._reviewed = None
                return True  # the next turn goes round the broken pages
            if isinstance(error, Error):
                raise
            raise self._database.failure("written", error) from error
        return bool(self.unsealed or self._job or self.untidy or self._review_is_due(now))

    def _seal(self, deadline: float) -> None:
        while self.unsealed and time.monotonic() < deadline:
            series_id = next(iter(self.unsealed))
            self.untidy = True
            with self._database.writing():
                shelf = self.keeper.shelf(series_id)
                more = shelf and self.keeper.packer(shelf).seal()
            if not more:
                self.unsealed.remove(series_id)

    def _review_is_due(self, now: float | None) -> bool:
        if now is None:
            return False
        recent = 0 <= now - self._review_at < self._review_every
        return not recent or self._reviewed is not self.keeper.retention

    def _work(self, now: float | None, deadline: float) -> None:
        if not self._job:
            if now is not None and self._review_is_due(now):
                self._job = self._review(now)
            elif self.untidy:
                self._job = self._tidy()
            else:
                return
        for _ in self._job:
            self._database.shrink()
            if time.monotonic() > deadline:
                return
        self._job = None

    def _review(self, now: float) -> Iterator[None]:
        self._reviewed, self._review_at, self._review_every = self.keeper.retention, now, _REVIEW
        for (series_id,) in self._database.writer.execute("SELECT id FROM series").fetchall():
            if shelf := self.keeper.shelf(series_id):
                self.expect(self.keeper.ages(shelf.series)[0])
                yield from self.keeper.expire(shelf, now)
            yield
        yield from self._tidy()

    def _tidy(self) -> Iterator[None]:
        self.untidy = False
        yield from self.keeper.sweep()
        yield from self.keeper.trim()
        while self._database.shrink():
            yield
