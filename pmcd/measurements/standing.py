"""Keeps the standing measurements as configured, and follows their cgroups through restarts."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import trio

from pmcd.access import Caller, Policy
from pmcd.history.model import SYSTEM
from pmcd.linux.cgroups import Cgroup
from pmcd.measurements.ledger import Ledger
from pmcd.measurements.resume import revive

_LEAST_PAUSE = 1.0  # seconds between two looks for a missing cgroup
_REST = 100  # times the work of the last look: finding a unit can mean reading every cgroup


class Standing:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger = ledger
        self._policy = policy
        self._requests: Mapping[str, dict[str, Any]] = {}
        self._turn = trio.Lock()
        self._stopped: set[int] = set()  # ids of those stopped before the last configuration
        self._work = 0.0  # CPU seconds spent on finding cgroups since the last pause

    async def configure(self, policy: Policy, requests: Mapping[str, dict[str, Any]]) -> None:
        """One that is unchanged runs on undisturbed."""
        ledger = self._ledger
        async with self._turn:
            for name in self._requests.keys() - requests.keys():
                ledger.problems.clear((SYSTEM, name))
            self._policy, self._requests = policy, requests
            for measurement in list(ledger.running.values()):
                if measurement.owner == SYSTEM:
                    if measurement.order["declared"] != requests.get(measurement.name):
                        await ledger.end(measurement, "the configuration changed")
            self._stopped = {m.about["id"] for m in ledger if m.owner == SYSTEM and m.stopped}
            for name in requests:
                await self._keep_running(name)
        ledger.announce()

    async def follow_cgroups(self) -> None:
        while True:
            while not self._awaited():
                await self._ledger.changed.wait()
            self._work = 0
            async with self._turn:
                for name in self._awaited():
                    await self._keep_running(name)
            await trio.sleep(max(_LEAST_PAUSE, _REST * self._work))

    def _awaited(self) -> list[str]:
        """Those of a cgroup that should be running. A stop holds until the next configuration."""
        names = []
        for name, request in self._requests.items():
            last = self._ledger.named(SYSTEM, name)
            stopped = last and last.stopped and last.about["id"] not in self._stopped
            if "cgroup" in request and not stopped and not (last and last.run):
                names.append(name)
        return names

    async def _keep_running(self, name: str) -> None:
        problems = self._ledger.problems
        with problems.containing((SYSTEM, name), f"system/{name} is not running"):
            await self._start(name, self._requests[name])

    async def _start(self, name: str, request: dict[str, Any]) -> None:
        ledger = self._ledger
        if last := ledger.named(SYSTEM, name):
            await ledger.settled(last)
            if last.run:
                return
        if "cgroup" in request:
            path = await trio.to_thread.run_sync(self._find, request["cgroup"])
            unchanged = last and last.order["declared"] == request and not last.stopped
            if last and unchanged and last.order["request"]["cgroup"] == path:
                await revive(ledger, self._policy, last)
                return
        await ledger.start(Caller(SYSTEM, 0, os.getpid(), "system", "root", self._policy), request)

    def _find(self, name: str) -> str:
        """Blocks."""
        began = time.thread_time()
        try:
            with closing(Cgroup(name)) as cgroup:
                return cgroup.path
        finally:
            self._work += time.thread_time() - began
