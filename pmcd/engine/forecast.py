"""How some events would share the counters if nothing else were counting, for `pmcctl explain`."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from pmcd.engine.claim import Claim
from pmcd.engine.lane import demands_on
from pmcd.engine.pool import USUAL_BREAKPOINTS, BreakpointPool, Pool
from pmcd.engine.pools import Pools
from pmcd.engine.wishes import Wishes
from pmcd.events import constraints
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Encoding, Event, Kind
from pmcd.events.machine import Machine
from pmcd.multiplex.planner import arrange, members, plan
from pmcd.perf.counter import Bundle, Counter
from pmcd.perf.kernel import Kernel
from pmcd.scope import Scope

_MOST_COMPARED = 64


class _ModelPool(Pool):
    """Goes by what is known of a CPU model, where there is no kernel to ask."""

    machine: Machine

    def defect(self) -> str:
        return ""

    def _open_until_refused(self, encodings: Sequence[Encoding]) -> tuple[int, int]:
        for count in range(len(encodings)):
            if not constraints.fits(self.machine, encodings[: count + 1]):
                return count, errno.EINVAL
        return len(encodings), 0


class _ModelPools(Pools):
    def _make(self, name: str, kind: Kind, generics: dict[str, Counter]) -> Pool:
        if kind is Kind.BREAKPOINT:
            return super()._make(name, kind, generics)
        pool = _ModelPool(name, kind, self._kernel, generics)
        pool.machine = self._catalogue.machine
        return pool


def forecast(
    catalogue: Catalogue, bundles: list[tuple[Event, ...]], related: Sequence[Sequence[int]] = ()
) -> dict[str, Any]:
    """`shares` and `refused` go by event; `plans` has one item for each PMU that is scarce."""
    machine, kernel = catalogue.machine, Kernel()
    if machine.native:
        kernel.learn_powers()
    pools = (Pools if kernel.counts_cpus else _ModelPools)(kernel, catalogue)
    cpus = frozenset().union(*(pmu.cpus or () for pmu in machine.core_pmus)) or frozenset([0])
    claim = Claim(0, "", Scope("machine", tuple(cpus)), bundles, patient=True, related=related)
    wishes = Wishes(claim, machine, kernel, pools, cpus)
    shares = {index: 1.0 for index in range(len(claim.events)) if index not in wishes.refused}
    plans: dict[Pool, dict[str, Any]] = {}
    for _, wants, counters in wishes.by_cpu():
        for pool in filter(None, wants.keys() - plans.keys()):
            if isinstance(pool, BreakpointPool):
                pool.counters = USUAL_BREAKPOINTS
                if kernel.counts_cpus:
                    pool.count_registers(0)
                    pool.counters = max(pool.counters, USUAL_BREAKPOINTS)
            demands = demands_on(pool, {claim: wants})
            made = plan(demands, pool.budget(demands, None, scoped=False))
            own = made.shares()
            for index, counter in counters:
                if counter in own or counter in members(made.unplaced):
                    shares[index] = min(shares[index], own.get(counter, 0.0))

            def names(bundle: Bundle, pool: Pool = pool) -> list[str]:
                return [wishes.name_of((counter,)) or _unasked(pool, counter) for counter in bundle]

            plans[pool] = {
                "pmu": pool.name,
                "counters": pool.counters,
                "always": names(members(made.resident)),
                "groups": [
                    {"events": names(members(t.bundles)), "share": t.share} for t in made.turns
                ],
                "conflicts": [
                    {"events": names(pair), "reason": why or "the kernel refuses them together"}
                    for pair, why in _conflicts(machine, pool, wants[pool] if made.turns else ())
                ],
            }
    ordered = sorted(plans.values(), key=lambda item: item["pmu"])
    return {"shares": shares, "refused": wishes.refused, "plans": ordered}


def _unasked(pool: Pool, counter: Counter) -> str:
    for name, reference in zip(
        ("cycles", "instructions"), pool.references_among([counter]), strict=True
    ):
        if reference:
            return f"({name}, to guide the estimates)"
    return f"(r{counter.encoding.config:x}, which the PMU demands)"


def _conflicts(machine: Machine, pool: Pool, bundles: Sequence[Bundle]) -> list[tuple[Bundle, str]]:
    """Pairs that cannot run together, although there are counters enough."""
    pairs = (members(pair) for pair in combinations(bundles[:_MOST_COMPARED], 2))
    return [
        (pair, constraints.conflict(machine, [counter.encoding for counter in pair]))
        for pair in pairs
        if pool.cost_of(pair) <= pool.counters and not arrange(pair, pool.opens)
    ]
