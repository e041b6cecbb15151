"""Plans one pool for every lane. All scopes share its counters."""

from __future__ import annotations

from collections.abc import Sequence

from pmcd.engine.claim import Claim
from pmcd.engine.lane import Lane
from pmcd.engine.layout import PackedLayout
from pmcd.engine.pool import BreakpointPool, Pool
from pmcd.multiplex.planner import Demand, Plan, members, plan
from pmcd.multiplex.shares import allot
from pmcd.perf.counter import Counter

Demands = list[Demand[Counter]]


def make_plans(
    pool: Pool, lanes: Sequence[Lane], holder: Claim | None
) -> dict[Lane, Plan[Counter]]:
    """For each lane whose plan can change. With a `holder`, nobody else gets any time."""
    alike: dict[object, list[Lane]] = {}
    for lane in lanes:
        wishes = tuple((claim, id(w[pool])) for claim, w in lane.wants.items() if pool in w)
        alike.setdefault(lane if lane.cpu < 0 else wishes, []).append(lane)
    demands = {same[0]: same[0].demands(pool, holder) for same in alike.values()}
    if isinstance(pool, BreakpointPool):
        _count_registers(pool, lanes)
    widths = _widths(
        pool,
        [wanted for lane, wanted in demands.items() if wanted and not lane.scoped],
        [w for lane, w in demands.items() if w and lane.scoped and not _fixed(pool, lane)],
        max((lane.registers(pool) for lane in lanes if _fixed(pool, lane)), default=0),
    )
    plans: dict[Lane, Plan[Counter]] = {}
    for same in alike.values():
        lane = same[0]
        if not lane.settled(pool):
            wanted = demands[lane]
            made = plan(wanted, pool.budget(wanted, widths[lane.scoped], scoped=lane.scoped))
            if pool.vitals.defect or (holder and holder not in lane.wants):
                made = Plan(unplaced=tuple(d.bundle for d in lane.demands(pool)))
            plans |= dict.fromkeys(same, made)
    return plans


def prove(pool: Pool, lanes: Sequence[Lane]) -> bool:
    """Tries the shrunk lanes' new groups on the PMU. False if the pool learned that one fails.

    The kernel checks a group against an empty PMU, so one can open and never run.
    """
    tried = set()
    for lane in lanes:
        layout = lane.layouts.get(pool)
        if lane.offline or not isinstance(layout, PackedLayout) or layout.built:
            continue
        if id(layout.plan) in tried:
            continue
        tried.add(id(layout.plan))
        sizes = set()
        for together, new in layout.trials():
            size = (pool.free_codes(together), len(together))
            if new and size not in sizes and not pool.runs(new, lane.cpu):
                if pool.learn(together, lane.cpu):
                    return False
            sizes.add(size)
    return True


def has_room_again(pool: Pool, lanes: Sequence[Lane]) -> bool:
    """Whether a counter that someone else held has come free. It may pause one lane's rotation."""
    if isinstance(pool, BreakpointPool):
        before = pool.counters
        _count_registers(pool, lanes)
        return pool.counters > before
    lesson = pool.lessons[-1]
    lane = next((lane for lane in lanes if lane.cpu == lesson.cpu and not lane.scoped), None)
    if lane is None or lane.offline or pool not in lane.layouts:
        return True
    layout = lane.layouts[pool]
    layout.pause()
    on = layout.counted()
    new = tuple(counter for counter in lesson.counters if counter not in on)
    try:
        return not new or not pool.opens(new) or pool.runs(new, lane.cpu)
    finally:
        lane.grow()


def _fixed(pool: Pool, lane: Lane) -> bool:
    return isinstance(pool, BreakpointPool) and lane.settled(pool)


def _count_registers(pool: BreakpointPool, lanes: Sequence[Lane]) -> None:
    """The kernel charges each CPU its own breakpoints, and those of the task that has most."""
    cpu = pool.place.cpu
    held = {
        lane: lane.registers(pool) + lane.inherited(pool) for lane in lanes if lane.cpu in (cpu, -1)
    }
    ours = sum(count for lane, count in held.items() if lane.cpu >= 0)
    ours += max((count for lane, count in held.items() if lane.cpu < 0), default=0)
    pool.count_registers(ours if cpu >= 0 else 0)


def _widths(
    pool: Pool, machine: list[Demands], scoped: list[Demands], fixed: int
) -> tuple[int | None, int | None]:
    """Divides the counters between whole CPUs and the scope that is running on one.

    The kernel serves a CPU's own events first, so a PMU filled with them would starve a process's.
    `fixed` counters are a task's already, and cannot be taken back.
    """
    if not machine or not (scoped or fixed):
        return None, None

    def need(side: list[Demands], *, exact: bool = False, privileged: bool = False) -> int:
        sets = [
            members(d.bundle for d in w if d.exact >= exact and not (privileged and d.ordinary))
            for w in side
        ]
        # A counter of an event's own goes to the machine, if it is wanted twice.
        return max(map(pool.cost_of if side is machine else len, sets), default=0)

    widest = [max((members(d.bundle for d in w) for w in side), key=len, default=()) for side in
              (machine, scoped)]  # fmt: skip
    if not fixed and pool.fits(widest[0] + widest[1]):
        return None, None
    least = [need(machine, exact=True), max(fixed, need(scoped, exact=True))]
    for index, (side, other) in enumerate(((machine, scoped), (scoped, machine))):
        protected = need(side, privileged=True)
        if protected <= pool.usable and not need(other, privileged=True):
            least[index] = max(least[index], min(protected, pool.usable - least[1 - index]))
    given = allot(
        pool.usable,
        {"scoped": least[1], "machine": least[0]},
        {"scoped": max(fixed, need(scoped)), "machine": need(machine)},
    )
    return pool.usable - given["scoped"], pool.usable - given["machine"]
