"""Keeps the descriptors in line with the claims. One thread at a time may call it."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pmcd.engine.admission import admit, prove_pins
from pmcd.engine.claim import Claim
from pmcd.engine.holds import Holds, held_by
from pmcd.engine.lane import Lane
from pmcd.engine.lanes import Lanes
from pmcd.engine.pacer import Pacer
from pmcd.engine.planning import has_room_again, make_plans, prove
from pmcd.engine.pool import USUAL_BREAKPOINTS, Pool
from pmcd.engine.pools import OF_A_PACKAGE, Pools
from pmcd.engine.wishes import Wishes
from pmcd.errors import Busy, NotFound, Unavailable
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Kind
from pmcd.gaps import unix_time
from pmcd.linux.topology import Topology
from pmcd.multiplex.planner import Plan, members
from pmcd.native._loop import lib
from pmcd.perf.counter import Counter
from pmcd.perf.kernel import Kernel
from pmcd.perf.sentinel import Sentinel
from pmcd.perf.view import View

Plans = dict[Lane, Plan[Counter]]


class Raced(Busy):
    """A task made a thread or a child while its counters were being opened."""


class Engine:
    def __init__(self, kernel: Kernel, catalogue: Catalogue, topology: Topology) -> None:
        self.kernel = kernel
        self._machine = catalogue.machine
        self._topology = topology
        self._pools = Pools(kernel, catalogue)
        self.lanes = Lanes(kernel, topology)
        self._claims: dict[Claim, list[Lane]] = {}
        self._holds = Holds()
        self._stale: set[Pool] = set()  # some lane could not take its plan
        self._frozen: set[Pool] = set()  # those whose lanes have been told
        self._online = topology.online()
        self._looked_at = time.monotonic_ns()
        self._pacer = Pacer(kernel, self.lanes, self._claims)
        self.summary: list[dict[str, Any]] = []  # replaced whole, so any thread may read it
        self.holder: str | None = None
        self.calm = True  # nothing can starve, come free or come back, so `tend` can wait

    def add(self, claim: Claim) -> tuple[View, dict[int, str]]:
        """Counts all of a claim or raises. A patient one's events may be refused singly."""
        self._repair(self.lanes if not claim.scope.task else (), time.monotonic_ns())
        quiet = self._online - self._topology.isolated or self._online
        try:
            wishes = Wishes(claim, self._machine, self.kernel, self._pools, quiet)
        except OSError as error:
            raise self.kernel.explain(error, "these events") from None
        if claim.bundles and len(wishes.refused) == len(claim.events):
            raise Unavailable(next(iter(wishes.refused.values())))
        try:
            return self._add(claim, wishes), wishes.refused
        except BaseException as error:
            self.remove(claim)
            claim.threads = ()
            if not isinstance(error, OSError):
                raise
            names = (e.name for e in claim.events if getattr(error, "encoding", 0) in e.encodings)
            raise self.kernel.explain(error, next(names, "these events")) from None

    def remove(self, claim: Claim) -> None:
        if claim.sentinel:
            claim.sentinel.close()
        lanes = self._claims.pop(claim, [])
        pools = {pool for lane in lanes for pool in lane.wants.pop(claim) if pool}
        if self._holds.release(claim):
            pools.update(self._pools)
        self.lanes.prune()
        self._settle(pools, [lane for lane in lanes if lane.wants])

    def revise(self, claim: Claim) -> None:
        """Follows a claim that is no longer exact or exclusive."""
        self._holds.release(claim)
        self._settle(self._pools, [])

    def pace(self, claim: Claim) -> None:
        """Follows a change in a claim's periods."""
        self._pacer.pace(self._claims.get(claim, []))
        self.kernel.heirlooms.generation += 1  # anchors say whether a group is ticking

    def survey(self) -> list[dict[str, Any]]:
        return self._pools.survey(self._online - self._topology.isolated)

    def publish(self) -> None:
        """Takes the public tick. Unlike the rest, any thread may call it."""
        for worker in self.lanes.cpu_workers:
            lib.pmc_worker_publish(worker)

    def has_missed_hotplug(self, claim: Claim) -> bool:
        """Any thread may ask. A change in a CPU that is being counted shows as a fault instead."""
        possible = self._topology.possible
        if len(self._online) == len(possible):
            return False
        if not claim.pmu_cpus and not claim.scope.lacks_any(possible):
            return False
        return self._online != self._topology.online()

    def repair(self) -> None:
        """Answers the alarm."""
        self._repair((), 0)

    def tend(self) -> None:
        """Once a second: finds what has silently stopped, and takes back what has come free."""
        for worker in self.lanes.workers():
            lib.pmc_worker_rescue(worker)
        self._repair(self.lanes, time.monotonic_ns() - 500_000_000)
        pools = self._stale | {pool for pool in self._pools if self._defect_changed(pool)}
        why = f"other tools hold the counters{self._watchdog()}"
        for lane in self.lanes:
            for pool, together in lane.starving(why):
                if not lane.scoped and pool.kind is Kind.CORE and pool.learn(together, lane.cpu):
                    pools.add(pool)
        for pool in set(self._pools) - pools:
            lanes = self._lanes_of(pool)
            squeezed = pool.kind is Kind.BREAKPOINT and any(
                lane.layouts[pool].plan.turns or lane.layouts[pool].plan.unplaced for lane in lanes
            )
            with suppress(OSError):
                if (pool.lessons or squeezed) and not self._holds.holder(pool):
                    if has_room_again(pool, lanes):
                        pool.lessons.clear()
                        pools.add(pool)
        failing = [lane for lane in self.lanes if lane.errors and lane.cpu >= 0]
        if pools or failing:
            self._settle(pools.union(p for lane in failing for p in lane.layouts), failing)
        else:
            self._summarise()
        self._pacer.pace(())

    def _defect_changed(self, pool: Pool) -> bool:
        """Whether a core PMU has frozen or thawed since its lanes were planned."""
        lanes = [lane for lane in self.lanes if pool in lane.layouts]
        if pool.kind is not Kind.CORE or not lanes or self._pools.held:
            return False
        healths = [group.health() for lane in lanes for group in lane.layouts[pool].groups()]
        with suppress(OSError):  # the next look will do
            pool.vitals.look(sum(h.counted for h in healths), sum(h.running for h in healths))
        if bool(pool.vitals.defect) == (pool in self._frozen):
            return False
        self._frozen ^= {pool}
        for lane in lanes if pool.vitals.defect else ():
            lane.note_failure(pool.vitals.good_at)
        return True

    def _add(self, claim: Claim, wishes: Wishes) -> View:
        scope = claim.scope
        # Descriptors that are taken over already cover the threads made since.
        threads = scope.task.threads() if scope.task and not claim.threads else set()
        claim.threads = claim.threads or tuple(sorted(threads))
        if scope.task and not claim.threads:
            raise NotFound(f"{scope.kind} {scope.task.asked} has ended")
        lanes = self._claims[claim] = []
        if scope.task:
            claim.sentinel = Sentinel(self.kernel, scope.task.pid)
        counters = []
        for cpu, wants, events in wishes.by_cpu():
            lane = self.lanes.for_threads(claim) if scope.task else self.lanes.on_cpu(scope, cpu)
            if cpu >= 0 and cpu not in self._online:
                lane.offline = True
                claim.unborn.add(lane)
            lane.wants[claim] = wants
            lanes.append(lane)
            counters.append(events)
        pools = {pool for lane in lanes for pool in lane.wants[claim] if pool}
        self._holds.take(claim, pools, self._claims)

        def check(pool: Pool, plans: Plans) -> None:
            admit(claim, wishes, pool, plans, self._crowding(pool))

        # Whatever can fail does so before anyone's exact count is turned into an estimate.
        first_plans = {pool: self._plans(pool) for pool in pools}
        for pool, plans in first_plans.items():
            check(pool, plans)
            if not self.kernel.heirlooms.unclaimed:
                prove_pins(claim, pool, lanes, self._watchdog())
        if pools and not scope.task:
            self._check_descriptors(claim, lanes)
            for lane in lanes:
                lane.grow(pools=False)
                if error := lane.errors.get(None):
                    raise error
        self._settle(self._pools if claim.exclusive else pools, lanes, check, first_plans)
        errors = (lane.missing(claim) or self._dead_on_arrival(claim, lane) for lane in lanes)
        error = next(filter(None, errors), None)
        if scope.task and threads:
            now = scope.task.threads()
            reused = any(os.path.exists(f"/proc/{tid}") for tid in threads - now)
            if now - threads or reused or (error and error.errno == errno.ECHILD):
                raise Raced(
                    "the process kept making threads while its counters were opened; try again, "
                    "or count its cgroup with -G"
                )
        if error:
            raise error
        cpus = sorted({*scope.cpus, *claim.columns, *(lane.cpu for lane in lanes if lane.cpu >= 0)})
        column = {cpu: index for index, cpu in enumerate(cpus)}
        entries = [
            (lane.cells[counter], event, column.get(lane.cpu, 0))
            for lane, events in zip(lanes, counters, strict=True)
            for event, counter in events
        ]
        if scope.lacks_any(self._online):  # one was added since the scope was worked out
            claim.outdated = time.time()
        return View(entries, len(claim.events), cpus, public=claim.public)

    def _check_descriptors(self, claim: Claim, lanes: list[Lane]) -> None:
        needed = 0
        for lane in lanes:
            for pool, bundles in lane.wants[claim].items():
                if not (pool and pool.kind is Kind.BREAKPOINT):
                    needed += len(set(members(bundles)) - lane.cells.keys()) + 1
        if not self.kernel.has_room(needed):
            raise OSError(errno.EMFILE, "")

    def _dead_on_arrival(self, claim: Claim, lane: Lane) -> OSError | None:
        """A pinned group that finds no room fails only once it is enabled."""
        if not claim.exact:
            return None
        lib.pmc_worker_check(lane.worker, time.monotonic_ns())
        own = set(members(b for bundles in lane.wants[claim].values() for b in bundles))
        faults = (g.health().fault for _, g in lane.groups() if not own.isdisjoint(g.members))
        return next((OSError(fault, os.strerror(fault)) for fault in faults if fault), None)

    def _lanes_of(self, pool: Pool) -> list[Lane]:
        return [
            lane
            for lane in self.lanes
            if pool in lane.layouts or any(pool in wants for wants in lane.wants.values())
        ]

    def _plans(self, pool: Pool) -> Plans:
        lanes = self._lanes_of(pool)
        if not lanes:
            pool.lessons.clear()
            return {}
        if pool.place.cpu >= 0 and pool.place.cpu not in self._online:
            cpus = frozenset(lane.cpu for lane in lanes) & self._online
            pool.place = self.kernel.probe_place(cpus or self._online)
        return make_plans(pool, lanes, self._holds.holder(pool))

    def _settle(
        self,
        pools: Iterable[Pool],
        lanes: Iterable[Lane],
        check: Callable[[Pool, Plans], None] | None = None,
        first_plans: dict[Pool, Plans] | None = None,
    ) -> None:
        """Replans these pools, then opens what they and these lanes lack. With `check`, which may
        refuse a plan, failing to plan is an error; without, it is tried again later."""
        touched = dict.fromkeys(lanes)
        for pool in pools:
            try:
                self._replan(pool, (first_plans or {}).get(pool), touched, check)
            except OSError:
                self._stale.add(pool)
                if check:
                    raise
        for lane in touched:
            lane.grow()
        for lane in touched:
            lane.report()
            if self.kernel.heirlooms.storing:
                lane.bequeath()
        self._pacer.pace(touched)
        self._summarise()

    def _summarise(self) -> None:
        self.summary = [self._describe(pool) for pool in self._pools]
        self.holder = self._holds.describe()
        self._pools.held = self.holder is not None
        self.calm = not any(lane.layouts or lane.errors or lane.offline for lane in self.lanes)

    def _replan(
        self,
        pool: Pool,
        plans: Plans | None,
        touched: dict[Lane, None],
        check: Callable[[Pool, Plans], None] | None,
    ) -> None:
        while True:
            if plans is None:
                plans = self._plans(pool)
                if check:
                    check(pool, plans)
            holder = self._holds.holder(pool)
            why = held_by(holder) if holder else f"no counter was free{self._crowding(pool)}"
            why = pool.vitals.defect or why
            touched |= dict.fromkeys(plans)
            for lane, plan in plans.items():
                lane.shrink(pool, plan, why)
            # A trial would find the PMU taken by the very counters that are about to be adopted.
            if self.kernel.heirlooms.unclaimed or prove(pool, list(plans)):
                break
            plans = None
        self._stale.discard(pool)
        if pool.kind is not Kind.BREAKPOINT and len(plans) < len(self._lanes_of(pool)):
            self._stale.add(pool)

    def _repair(self, doubted: Iterable[Lane], since: int) -> None:
        """Reads the `doubted` lanes unless read `since`, then reopens whatever has failed."""
        for worker in {lane.worker for lane in doubted}:
            lib.pmc_worker_check(worker, since)
        looked_at, self._looked_at = self._looked_at, time.monotonic_ns()
        online = self._online
        with suppress(OSError):  # out of descriptors; the next look will do
            online = self._topology.online()
        for claim in self._claims if online != self._online else ():
            if claim.scope.lacks_any(online) or self._misses_cpus(claim):
                claim.outdated = claim.outdated or unix_time(looked_at)
        self._online = online  # only now, or a reader could miss both the change and its mark
        broken = [
            lane
            for lane in self.lanes
            if lane.cpu >= 0 and lane.follow_cpu(lane.cpu in self._online, looked_at)
        ]
        with suppress(BlockingIOError):
            os.eventfd_read(self.lanes.alarm)
            broken += [lane for lane in self.lanes if lane.clear_faults() or lane.offline]
        if broken:
            self._settle((), broken)

    def _misses_cpus(self, claim: Claim) -> bool:
        """A PMU lists only online CPUs. A package's counters follow its list, but do not rotate
        without the CPU that they were opened on."""
        for encoding in {e.pmu: e for e in claim.pmu_cpus}.values():
            then, now = (
                claim.pmu_cpus[encoding],
                self._machine.current_cpus(encoding) or frozenset(),
            )
            pool = next((pool for pool in self._pools if pool.name == encoding.pmu), None)
            if pool and pool.kind in OF_A_PACKAGE:
                stuck = (
                    lane.layouts[pool].plan.turns
                    for lane in self._lanes_of(pool)
                    if lane.cpu not in now
                )
                if claim.scope.kind == "machine" and (len(now) > len(then) or any(stuck)):
                    return True
            elif not (now - then).isdisjoint(claim.scope.cpus):
                return True
        return False

    def _watchdog(self) -> str:
        on = self.kernel.sysctl("nmi_watchdog")
        return " (the NMI watchdog takes one; see kernel.nmi_watchdog)" if on else ""

    def _crowding(self, pool: Pool) -> str:
        if pool.kind is Kind.BREAKPOINT and pool.counters < USUAL_BREAKPOINTS:
            return ", as other tools hold some"
        return f", as other tools hold some{self._watchdog()}" if pool.lessons else ""

    def _describe(self, pool: Pool) -> dict[str, Any]:
        lanes = self._lanes_of(pool)
        plans = [lane.layouts[pool].plan for lane in lanes if pool in lane.layouts]
        return {
            "pmu": pool.name,
            "class": "portable" if pool.kind is Kind.CORE else pool.kind.value,
            "counters": pool.counters,
            "usable": pool.usable if pool.lessons else pool.counters,
            "crowding": self._crowding(pool).removeprefix(", as "),
            "resident": max((len(members(plan.resident)) for plan in plans), default=0),
            "turns": max((len(plan.turns) for plan in plans), default=0),
            "starved": max((lane.starved(pool) for lane in lanes), default=0),
            "unplaced": max((len(members(plan.unplaced)) for plan in plans), default=0),
        }
