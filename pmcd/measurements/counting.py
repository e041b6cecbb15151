"""The engine, as trio's tasks use it: one call at a time, each in a worker thread."""

from __future__ import annotations

import select
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import trio

from pmcd.engine.claim import Claim
from pmcd.engine.engine import Engine, Raced
from pmcd.perf.view import MAX_RING_PERIOD, View
from pmcd.problems import Problems

T = TypeVar("T")

_ATTACH_TRIES = 30
_REPAIR_PAUSE = 0.1  # so that a fault that comes straight back cannot take a whole CPU


class Counting:
    def __init__(self, engine: Engine, problems: Problems) -> None:
        self.engine = engine
        self.problems = problems
        self._turn = trio.Lock()
        self._thread = trio.CapacityLimiter(1)  # its own, so that it never waits for one
        self._repairing = 0

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Runs to its end even if cancelled, so that nothing is left half done."""
        with trio.CancelScope(shield=True):
            try:
                async with self._turn:
                    return await trio.to_thread.run_sync(function, *arguments, limiter=self._thread)
            finally:
                if self.engine.kernel.lingering:
                    await trio.to_thread.run_sync(self.engine.kernel.close_lingering)
        raise AssertionError("a shielded scope is never cancelled")

    async def add(self, claim: Claim) -> tuple[View, dict[int, str]]:
        """As Engine.add, waiting for a pause in which a process makes no threads."""
        for tries in range(_ATTACH_TRIES - 1):
            with suppress(Raced):
                return await self.call(self.engine.add, claim)
            await trio.sleep(0.004 * tries)
        return await self.call(self.engine.add, claim)

    async def set_period(self, claim: Claim, period: int, *, on: bool) -> None:
        """Tells the engine that a ticker has come or gone, if it could have a ring."""
        if period <= MAX_RING_PERIOD and not claim.scope.target:
            periods = list(claim.periods)
            (periods.append if on else periods.remove)(period)
            claim.periods = tuple(periods)
            await self.call(self.engine.pace, claim)

    @asynccontextmanager
    async def paced(self, claim: Claim, period: int) -> AsyncIterator[None]:
        await self.set_period(claim, period, on=True)
        try:
            yield
        finally:
            await self.set_period(claim, period, on=False)

    async def tend(self) -> None:
        with self.problems.containing("tend", "the counters cannot be checked"):
            await self.call(self.engine.tend)

    async def caught_up(self) -> None:
        """Returns once every fault so far has its gap."""
        poll = select.poll()
        poll.register(self.engine.lanes.alarm, select.POLLIN)
        if self._repairing or poll.poll(0):
            self._repairing += 1
            try:
                await self.call(self.engine.repair)
            finally:
                self._repairing -= 1

    async def answer_alarms(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.engine.lanes.alarm)
            with self.problems.containing("repair", "failed counters cannot be reopened"):
                await self.caught_up()
            await trio.sleep(_REPAIR_PAUSE)
