"""A lane: one scope on one CPU, or one process or thread, with all that counts there."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pmcd.engine.claim import Claim
from pmcd.engine.layout import Layout, PackedLayout, SlotLayout
from pmcd.engine.pool import Pool
from pmcd.engine.pools import OF_A_PACKAGE
from pmcd.events.event import Kind
from pmcd.gaps import unix_time
from pmcd.multiplex.planner import Demand, Plan, members
from pmcd.native._loop import ffi, lib
from pmcd.perf.counter import Bundle, Counter
from pmcd.perf.group import Ground, Group
from pmcd.perf.house import House
from pmcd.perf.kernel import DUMMY, Kernel, Place, checked
from pmcd.perf.view import MAX_RING_PERIOD

Wants = Mapping[Pool | None, tuple[Bundle, ...]]  # software events have no pool

# Times the counters that are off the PMU. As a member, it also shows when a group is dissolved.
CLOCK = Counter.of((DUMMY,))


def demands_on(pool: Pool, wanted: Mapping[Claim, Wants]) -> list[Demand[Counter]]:
    demands = []
    for claim, wants in wanted.items():
        ties = _ties(claim) if pool in wants else {}
        for bundle in wants.get(pool, ()):
            own = tuple(tie for counter in bundle for tie in ties.get(counter.encoding.key, ()))
            demands.append(Demand(bundle, claim.user, claim.ordinary, claim.exact, own))
    # A PMU runs one group under a leader that it demands, so all of those are one bundle.
    led: dict[Counter, Bundle] = {}
    for bundle in (demand.bundle for demand in demands if demand.bundle[-1].encoding.leader):
        merged = members([led.get(bundle[0], ()), bundle])
        led[bundle[0]] = tuple(sorted(merged, key=lambda counter: bool(counter.encoding.leader)))
    return [replace(d, bundle=led[d.bundle[0]]) if d.bundle[0] in led else d for d in demands]


def _ties(claim: Claim) -> dict[Hashable, list[Hashable]]:
    """By encoding, which of the claim's lists of related events it is in."""
    events = claim.events
    ties: dict[Hashable, list[Hashable]] = {}
    for number, places in enumerate(claim.related):
        for encoding in (encoding for place in places for encoding in events[place].encodings):
            ties.setdefault(encoding.key, []).append((claim, number))
    return ties


class Lane:
    def __init__(
        self,
        kernel: Kernel,
        worker: Any,
        places: Sequence[Place],
        online: Any,
        *,
        before_exec: bool = False,
    ) -> None:
        """`online` is the path of the list of online CPUs, as a C string."""
        self.worker = worker
        self.cpu = places[0].cpu
        self.scoped = places[0].pid != -1
        self.wants: dict[Claim, Wants] = {}
        self.layouts: dict[Pool, Layout] = {}
        self.errors: dict[Pool | None, OSError] = {}  # of the last `grow`
        self.offline = False
        handle = checked(lib.pmc_lane_create(worker, not self.scoped, self.cpu, online))
        self._ground = Ground(kernel, handle, places, before_exec)
        self._house = House(self._ground)
        self._why_unplaced: dict[Pool, str] = {}
        self._failed: dict[Counter, str] = {}
        self._failed_at: int | None = None
        self._starved: dict[Counter, str] = {}
        self._down: dict[Counter, str] = {}
        self._throttled = False

    @property
    def cells(self) -> dict[Counter, Any]:
        return self._ground.cells

    def close(self) -> None:
        self.wants.clear()
        for layout in self.layouts.values():
            layout.close()
        self.layouts.clear()
        self._house.keep_only(())
        self._drop_cells(set())
        lib.pmc_lane_destroy(self._ground.lane)

    def groups(self) -> Iterator[tuple[Pool | None, Group]]:
        for group in list(self._house.groups):
            yield None, group
        for pool, layout in self.layouts.items():
            for group in layout.groups():
                yield pool, group

    def demands(self, pool: Pool, holder: Claim | None = None) -> list[Demand[Counter]]:
        return demands_on(pool, {c: w for c, w in self.wants.items() if holder in (None, c)})

    def settled(self, pool: Pool) -> bool:
        """Whether its plan for a pool is past changing, for now or for good."""
        if self.cpu >= 0 or pool not in self.layouts:
            return False
        if self._ground.before_exec and self._house.groups:
            lib.pmc_worker_check(self.worker, time.monotonic_ns())
            self._ground.before_exec = not self._house.groups[0].health().enabled
        return self._ground.before_exec or pool.kind is Kind.BREAKPOINT

    def registers(self, pool: Pool) -> int:
        """The breakpoint registers that it holds now."""
        layout = self.layouts.get(pool)
        if not isinstance(layout, SlotLayout):
            return 0
        return len(self._house.members().intersection(layout.guests())) + layout.slots

    def inherited(self, pool: Pool) -> int:
        """How many of the counters that it wants of a pool the last daemon has left open."""
        heirlooms, place = self._ground.kernel.heirlooms, self._ground.places[0]
        wanted = members(d.bundle for d in self.demands(pool)) if heirlooms.unclaimed else ()
        return sum(heirlooms.has(place.digest(counter.encoding)) for counter in wanted)

    def shrink(self, pool: Pool, plan: Plan[Counter], why_unplaced: str) -> None:
        if pool not in self.layouts:
            kind: type[Layout] = Layout
            if pool.kind is Kind.BREAKPOINT:
                kind = SlotLayout
            elif pool.kind is Kind.CORE and not self.scoped:
                kind = PackedLayout
            self.layouts[pool] = kind(self._ground, pool)
        pins = pool.kind is not Kind.BREAKPOINT
        pinned = [demand.bundle for demand in self.demands(pool) if demand.exact and pins]
        self.layouts[pool].shrink(plan, pinned)
        self._why_unplaced[pool] = why_unplaced
        if pool.kind is Kind.BREAKPOINT:
            self._house.keep_only(set(self._housed()))

    def grow(self, *, pools: bool = True) -> None:
        """Opens what is missing, as far as it can, and notes the rest in `errors`."""
        for pool in [pool for pool in self.layouts if not self._wanted(pool)]:
            self.layouts.pop(pool).close()
        housed = self._housed()
        needed = {*housed, *members(b for w in self.wants.values() for p in w for b in w[p])}
        for plan in (layout.plan for layout in self.layouts.values()):  # it may be out of date
            needed.update(plan.shares(), *plan.unplaced)
        self._house.keep_only(set(housed))
        self._drop_cells(needed.union(*(group.members for _, group in self.groups())))
        self.errors = {}
        try:
            for counter in needed - self.cells.keys():
                self.cells[counter] = checked(
                    lib.pmc_cell_create(self._ground.lane, counter.estimated, counter.level)
                )
            lib.pmc_lane_set_clock(self._ground.lane, self.cells.get(CLOCK, ffi.NULL))
            if not self.offline:
                self._house.take_in(housed)
        except OSError as error:
            self.errors[None] = error
            if needed - self.cells.keys():
                return
        for pool, layout in self.layouts.items() if pools else ():
            try:
                if not self._stops_with_cpu(pool, self.offline):
                    layout.grow()
            except OSError as error:
                self.errors[pool] = error

    def report(self) -> None:
        """Tells each cell and claim what is not being counted, and why."""
        counted = self._house.members().union(*(lay.counted() for lay in self.layouts.values()))
        if self.cpu < 0:  # a task's failed groups stay open
            counted -= self._failed.keys()
        down = {
            counter: self._why_down(pool, counter)
            for wants in self.wants.values()
            for pool in wants
            for counter in members(wants[pool])
            if counter not in counted
        }
        for counter in down.keys() & self.cells.keys():
            idle = lib.PMC_OFFLINE if self.offline else lib.PMC_LOST
            lib.pmc_cell_set_idle(self.cells[counter], idle)
        self._failed = {c: reason for c, reason in self._failed.items() if c in down}
        self._down = self._starved | down
        self._note_gaps(self._down)

    def missing(self, claim: Claim) -> OSError | None:
        """Why some of a claim's counters could not be opened."""
        for pool, bundles in self.wants[claim].items():
            if not self._down.keys().isdisjoint(members(bundles)):
                if error := self.errors.get(pool) or self.errors.get(None):
                    return error
        return None

    def follow_cpu(self, online: bool, last_look: int) -> bool:
        """Returns whether anything changed. `last_look` is when the CPU was seen otherwise."""
        if online != self.offline:
            return False
        self.offline = not online
        if online:
            self._failed_at = last_look
            for counter in self._down.keys() & self.cells.keys():
                lib.pmc_cell_set_idle(self.cells[counter], lib.PMC_LOST)
            self._note_gaps(self._down, everyone=True)
        else:
            lib.pmc_worker_check(self.worker, time.monotonic_ns())
            self.clear_faults(dissolved=True)
        return True

    def clear_faults(self, *, dissolved: bool = False) -> bool:
        """Records the gaps of failed groups and closes them to be reopened, or retries a task's."""
        healths = [(pool, group, group.health()) for pool, group in self.groups()]
        dissolved |= any(health.fault == errno.ENODEV for _, _, health in healths)
        found = False
        for pool, group, health in healths:
            unplugged = self.cpu >= 0 and self._stops_with_cpu(pool, dissolved)
            if not (health.fault or unplugged) or group.members.keys() <= self._failed.keys():
                continue
            found = True
            self._throttled |= health.fault == errno.EOVERFLOW
            reason = self._fault_reason(errno.ENODEV if unplugged else health.fault)
            self._failed |= dict.fromkeys(group.members, reason)
            if health.fault:
                self._failed_at = min(self._failed_at or health.good_at, health.good_at)
        if found:
            self._note_gaps(self._down | self._failed)
        for pool, group, _ in healths if found and self.cpu >= 0 else ():
            if group.members.keys() & self._failed.keys():
                (self.layouts[pool] if pool else self._house).discard(group)
        for _, group, health in healths if self.cpu < 0 else ():
            if health.fault and group.retry():
                self._failed = {c: why for c, why in self._failed.items() if c not in group.members}
                found = True
        return found

    def starving(self, why: str) -> list[tuple[Pool, Bundle]]:
        """The sets that others keep off the PMU, each with the residents beside it."""
        starved = [(pool, g) for pool, g in self.groups() if pool and g.starved()]
        # A task's counter for one kind of core stands still whenever the task is on another.
        starved = [(pool, g) for pool, g in starved if all(c.estimated for c in g.members)]
        counters = dict.fromkeys((c for _, group in starved for c in group.members), why)
        if counters != self._starved:
            self._failed_at = time.monotonic_ns() - 1_000_000_000
            self._starved = counters
            self.report()
        return [
            (pool, members([*self.layouts[pool].plan.resident, tuple(group.members)]))
            for pool, group in starved
        ]

    def note_failure(self, good_at: int) -> None:
        """Has the next report's new gaps begin then."""
        self._failed_at = good_at

    def bequeath(self) -> None:
        if any(claim.lasting for claim in self.wants) and not self._ground.before_exec:
            for _, group in self.groups():
                group.bequeath()

    def abandon(self) -> None:
        """Leaves running what needs no tending."""
        for layout in self.layouts.values():
            layout.pause()
        self.pace(0)

    def starved(self, pool: Pool) -> int:
        return sum(counter.encoding.pmu == pool.name for counter in self._starved)

    def pace(self, budget: int) -> None:
        """Has the kernel tick each group at the shortest period asked of any of its members."""
        hurried = [
            (min(claim.periods), set(members(b for bundles in wants.values() for b in bundles)))
            for claim, wants in self.wants.items()
            if budget and not self._throttled and min(claim.periods or [2**63]) <= MAX_RING_PERIOD
        ]
        for _, group in self.groups():
            if group.ticks:
                periods = [p for p, counters in hurried if not counters.isdisjoint(group.members)]
                # A ring that cannot be mapped leaves the group to deadline reads.
                lib.pmc_group_set_ring(group.handle, min(periods, default=0), budget)

    def _wanted(self, pool: Pool) -> bool:
        return any(pool in wants for wants in self.wants.values())

    def _housed(self) -> Bundle:
        software = members(b for wants in self.wants.values() for b in wants.get(None, ()))
        timed = self._ground.places[0].cgroup or any(
            pool for wants in self.wants.values() for pool in wants
        )
        guests = (layout.guests() for layout in self.layouts.values())
        return members([(CLOCK,) if timed else (), software, *guests])

    def _drop_cells(self, needed: set[Counter]) -> None:
        if CLOCK not in needed:
            lib.pmc_lane_set_clock(self._ground.lane, ffi.NULL)
        for counter in self.cells.keys() - needed:
            lib.pmc_cell_destroy(self.cells.pop(counter))

    @staticmethod
    def _stops_with_cpu(pool: Pool | None, offline: bool) -> bool:
        """The kernel moves a package's counters to another of its CPUs."""
        return offline and not (pool and pool.kind in OF_A_PACKAGE)

    def _why_down(self, pool: Pool | None, counter: Counter) -> str:
        if self.offline:
            return self._fault_reason(errno.ENODEV)
        if error := self.errors.get(pool) or self.errors.get(None):
            return self._failed.get(counter) or self._fault_reason(error.errno or errno.EIO)
        return self._failed.get(counter) or (self._why_unplaced.get(pool, "") if pool else "")

    def _fault_reason(self, fault: int) -> str:
        where = f" on CPU {self.cpu}" if self.cpu >= 0 else ""
        if fault == errno.ENODEV and self.cpu >= 0:
            return f"CPU {self.cpu} was offline"
        if fault == errno.EOVERFLOW:
            return f"the kernel throttled the ticks{where}"
        if fault == errno.ERANGE:
            return f"a full counter{where} had to be reopened"
        if fault in (errno.ENODATA, errno.ENOSPC, errno.EBUSY):
            return f"another tool took the counters{where}"
        return f"the counters failed{where}: {os.strerror(fault)}"

    def _note_gaps(self, down: Mapping[Counter, str], *, everyone: bool = False) -> None:
        since = unix_time(self._failed_at or time.monotonic_ns())
        self._failed_at = None
        for claim, wants in self.wants.items():
            # A CPU that was offline before a claim began leaves it nothing to miss.
            if self.offline and self in claim.unborn and not everyone:
                continue
            claim.unborn.discard(self)
            counters = members(b for bundles in wants.values() for b in bundles) if down else ()
            if down and any(wants):  # its waiting counters go by the clock
                counters += (CLOCK,)
            claim.gaps.set_causes(self, (down[c] for c in counters if c in down), since)
