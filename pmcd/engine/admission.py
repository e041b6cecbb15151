"""Refuses a claim that the plans cannot honour, before anything is changed for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pmcd.engine.claim import Claim
from pmcd.engine.lane import Lane
from pmcd.engine.pool import Pool
from pmcd.engine.wishes import Wishes
from pmcd.errors import Busy, Denied
from pmcd.events.event import Kind
from pmcd.multiplex.planner import Plan, members
from pmcd.perf.counter import Counter

# Ten slices a second are a tenth of the time; the margin is for their random lengths.
LEAST_ORDINARY_SHARE = 1 / 8
_FEWER = "Ask for fewer events, or leave out --exact to get estimates"


def prove_pins(claim: Claim, pool: Pool, lanes: Sequence[Lane], watchdog: str) -> None:
    """Only other pinned counters can keep --exact off the PMU, and only a trial shows those."""
    lane = next((lane for lane in lanes if pool in lane.wants[claim] and not lane.offline), None)
    if not (claim.exact and lane and pool.kind is Kind.CORE and pool.place.cpu >= 0):
        return
    others = members(d.bundle for d in lane.demands(pool) if d.exact and d.bundle[0] in lane.cells)
    new = tuple(c for c in members(lane.wants[claim][pool]) if c not in others)
    cpu = lane.cpu if lane.cpu >= 0 else pool.place.cpu
    if new and pool.opens(new) and not pool.runs(new, cpu, pinned=True):
        raise Busy(
            f"--exact needs more of the {pool.counters} counters of {pool.name} than are free, as "
            f"other tools hold some{watchdog}. {_FEWER}"
        )


def admit(
    claim: Claim, wishes: Wishes, pool: Pool, plans: Mapping[Lane, Plan[Counter]], crowding: str
) -> None:
    """`crowding` says who else holds counters."""
    for lane, plan in {id(plan): (lane, plan) for lane, plan in plans.items()}.values():
        shares = plan.shares()
        if claim.exact and any(
            shares.get(counter) != 1 for d in lane.demands(pool) if d.exact for counter in d.bundle
        ):
            raise Busy(
                f"--exact needs more of the {pool.counters} counters of {pool.name} than are free"
                f"{crowding}. {_FEWER}"
            )
        bundles = lane.wants.get(claim, {}).get(pool, ())
        asked = members(bundles)
        if claim.ordinary and not lane.scoped:
            if thin := tuple(c for c in asked if shares.get(c, 0) < LEAST_ORDINARY_SHARE):
                raise Denied(
                    f"there is too little room for {wishes.name_of(thin[:3])}: users outside group "
                    f"pmc share at most half of the {pool.counters} general counters, of those "
                    "that others leave free, and need ten slices a second for each event. Ask "
                    "for fewer events or smaller {groups}, or ask to join group pmc"
                )
        for bundle in () if claim.patient else bundles:
            if not shares.keys() >= set(bundle):
                together = "all at once " * (len(bundle) > 1)
                raise Busy(
                    f"{pool.name} has no room for {wishes.name_of(bundle)} {together}on its "
                    f"{pool.counters} counters{crowding}. "
                    + ("Leave out the braces" if together else "See `pmcctl status`")
                )
