"""Follows a measurement and the daemon's status, in threads, through restarts."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pmcctl.cli.top.board import DOWN, MOST_POINTS, SILENT, Board
from pmcctl.client import Client
from pmcctl.measurement import Measurement
from pmcctl.watch import Watch
from pmcd.errors import DaemonGone, Error, NotFound

_RETRY_SECONDS, _STATUS_SECONDS = 0.5, 2.0
_LATE_SECONDS = 2.0  # beyond an interval, before the last values are no longer shown as current


class Follower:
    """`begin` gives the measurement, and is called again after a restart. The client must not wait
    for the daemon to come back, or an outage would go unseen meanwhile."""

    def __init__(self, client: Client, begin: Callable[[], Measurement], interval: float) -> None:
        """Raises what can be refused at once, while there is a terminal to say it on."""
        self._client, self._begin = client, begin
        self._watch = begin().watch(interval)
        self._board = Board(self._watch.measurement.about, interval)
        self._heard = time.monotonic()
        self._closed = threading.Event()
        self.status: dict[str, Any] = client.status()
        self.failure: Exception | None = None  # a bug, for the main thread to raise
        self.threads = [
            threading.Thread(target=self._guarded, args=[work], daemon=True)
            for work in (self._follow, self._inquire)
        ]
        for thread in self.threads:
            thread.start()

    @property
    def board(self) -> Board:
        board = self._board
        if not board.trouble and time.monotonic() - self._heard > board.interval + _LATE_SECONDS:
            return replace(board, trouble=SILENT, resumed=False)
        return board

    def close(self) -> None:
        """The threads end with the next interval. Exiting need not wait for that."""
        self._closed.set()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.failure = error

    def _inquire(self) -> None:
        while not self._closed.wait(_STATUS_SECONDS):
            with suppress(Error):
                self.status = self._client.status()

    def _follow(self) -> None:
        watch: Watch | None = self._watch
        while not (self._closed.is_set() or self._board.ended):
            try:
                watch = watch or self._begin().watch(self._board.interval)
                self._board = replace(self._board, resumed=True)
                self._take(watch)
            except DaemonGone:
                self._board = replace(self._board, trouble=DOWN)
            except NotFound as error:
                # From a stream, it is an attached one that ended with its daemon.
                trouble = DOWN if watch else str(error)
                self._board = replace(self._board, trouble=trouble, ended=not watch)
            except Error as error:
                self._board = replace(self._board, trouble=str(error))
            watch, self._board = None, replace(self._board, resumed=False)
            self._closed.wait(_RETRY_SECONDS)

    def _take(self, watch: Watch) -> None:
        with watch:
            for batch in watch.batches():
                if self._closed.is_set():
                    return
                batch.rows = batch.rows[-MOST_POINTS * batch.about.table_size :]
                self._heard = time.monotonic()
                self._board = self._board.with_intervals(batch)
        final = watch.measurement.read()
        if final.running:  # the stream ended with its daemon, and the next one is here already
            self._board = replace(self._board, trouble=DOWN)
        else:
            self._board = replace(self._board, trouble=final.ended or "it was stopped", ended=True)
