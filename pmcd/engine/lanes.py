"""All lanes, and the workers that serve them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from pmcd.engine.claim import Claim
from pmcd.engine.lane import Lane
from pmcd.errors import OverLimit
from pmcd.linux.topology import Topology
from pmcd.native._loop import ffi, lib
from pmcd.perf.kernel import Kernel, Place, checked
from pmcd.scope import Scope

# Each counted cgroup adds to the cost of a context switch into or out of it.
MAX_CGROUPS = 500


class Lanes:
    def __init__(self, kernel: Kernel, topology: Topology) -> None:
        self._kernel = kernel
        self.alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)  # readable after a fault
        self._isolated = topology.isolated
        self._workers: dict[int, Any] = {}
        self.cpu_workers: tuple[Any, ...] = ()  # replaced whole, so any thread may read it
        self._add_workers(topology.present())
        self._online = ffi.new("char[]", bytes(topology.online_list))
        self._lanes: dict[object, Lane] = {}
        self._cgroups: dict[int, int] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._lanes.values()))

    def _add_workers(self, cpus: Iterable[int]) -> None:
        """They stand in a ring, in which each guards the next."""
        for cpu in sorted(cpus):
            home = -1 if cpu in self._isolated else cpu
            self._workers[cpu] = checked(lib.pmc_worker_create(home, self.alarm))
        self.cpu_workers = tuple(self._workers.values())
        for index, worker in enumerate(self.cpu_workers):
            lib.pmc_worker_guard(self.cpu_workers[index - 1], worker)

    def close(self) -> None:
        if self._kernel.heirlooms.storing:
            for lane in self:
                lane.abandon()
            return
        for lane in self:
            lane.wants.clear()
        self.prune()
        for worker in self.cpu_workers:
            lib.pmc_worker_guard(worker, ffi.NULL)
        for worker in self.cpu_workers:
            lib.pmc_worker_destroy(worker)
        os.close(self.alarm)

    def workers(self) -> set[Any]:
        return {lane.worker for lane in self}

    def on_cpu(self, scope: Scope, cpu: int) -> Lane:
        """Everyone who counts this scope on this CPU shares it."""
        if cpu not in self._workers:
            self._add_workers([cpu])
        cgroup = scope.cgroup.birth if scope.cgroup else None
        if (cgroup, cpu) not in self._lanes:
            place = Place(cpu)
            if scope.cgroup:
                if scope.cgroup.birth not in self._cgroups:
                    if len(self._cgroups) >= MAX_CGROUPS:
                        raise OverLimit(f"the daemon counts at most {MAX_CGROUPS} cgroups at once")
                    self._cgroups[scope.cgroup.birth] = os.dup(scope.cgroup.fd)
                place = Place(
                    cpu, self._cgroups[scope.cgroup.birth], cgroup=True, owner=scope.cgroup.birth
                )
            self._lanes[cgroup, cpu] = Lane(self._kernel, self._workers[cpu], [place], self._online)
        return self._lanes[cgroup, cpu]

    def for_threads(self, claim: Claim) -> Lane:
        """It is not shared: which children it covers depends on when it was opened."""
        scope = claim.scope
        places = [
            Place(pid=t, inherit=scope.kind == "process", owner=claim.id) for t in claim.threads
        ]
        worker = checked(lib.pmc_worker_create(-1, self.alarm))
        lane = self._lanes[worker] = Lane(
            self._kernel, worker, places, self._online, before_exec=scope.before_exec
        )
        return lane

    def prune(self) -> None:
        """Closes the lanes that nobody wants."""
        for key in [key for key, lane in self._lanes.items() if not lane.wants]:
            lane = self._lanes.pop(key)
            lane.close()
            if lane.cpu < 0:
                lib.pmc_worker_destroy(lane.worker)
        used = {key[0] for key in self._lanes if isinstance(key, tuple)}
        for cgroup in self._cgroups.keys() - used:
            os.close(self._cgroups.pop(cgroup))
