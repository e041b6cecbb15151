"""What each alias should count in the workloads, and whether it does."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from pmcctl.cli.verify.workloads import Caches, Workload, workloads
from pmcctl.client import Client
from pmcctl.measurement import Measurement
from pmcd.errors import Error

OK, UNEXPECTED, UNTESTED = "ok", "UNEXPECTED", "untested"

_RARE = (0.0, 0.1)
_MOST = (0.4, math.inf)
# The least and the most for each step of a workload. They leave room for prefetchers, for
# speculation, and for CPUs that count stalls in slots.
EXPECTED: Mapping[str, Mapping[str, tuple[float, float]]] = {
    "cycles": {"loop": (0.2, 8), "walk in memory": (25, math.inf)},
    "instructions": {"loop": (1.98, 2.02)},
    "branches": {"loop": (0.98, 1.02)},
    "branch-misses": {"loop": (0, 0.01), "random branches": (0.3, 1.5)},
    "l1cache-access": {"loop": _RARE, "walk in L1": (0.8, 3)},
    "l1cache-miss": {"walk in L1": _RARE, "walk in L2": _MOST},
    "l2cache-access": {"walk in L1": _RARE, "walk in L2": _MOST},
    "l2cache-miss": {"walk in L2": (0, 0.35), "walk in memory": _MOST},
    "llc-access": {"walk in L1": _RARE, "walk in memory": _MOST},
    "llc-miss": {"walk in L2": _RARE, "walk in memory": (0.25, math.inf)},
    "icache-access": {"calls over many lines": _MOST},
    "icache-miss": {"loop": _RARE, "calls over many lines": _MOST},
    "itlb-miss": {"loop": _RARE, "calls over many pages": (0.1, math.inf)},
    "dtlb-miss": {"walk in L1": _RARE, "walk in memory": _MOST},
    "stalls-frontend": {"walk in L1": (0, 4), "calls over many pages": (5, math.inf)},
    "stalls-backend": {"loop": (0, 4), "walk in memory": (15, math.inf)},
}


@dataclass(frozen=True, slots=True)
class Result:
    workload: str
    per_step: float
    least: float
    most: float | None

    @property
    def expected(self) -> bool:
        return self.least <= self.per_step <= (self.most or math.inf)


@dataclass(slots=True)
class Check:
    alias: str
    pmu: str
    native: str = ""
    verdict: str = UNTESTED
    reason: str = ""  # why it is untested
    results: list[Result] = field(default_factory=list)


def check_aliases(client: Client, pmu: str, cpu: int, *, hybrid: bool) -> Iterator[Check]:
    """On one kind of core, of which `cpu` is one. This thread stays there meanwhile."""
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cpu])
        available = workloads(Caches.of(cpu), stack)
        for alias in EXPECTED:
            check = Check(alias, pmu)
            try:
                spec = f"{pmu}/{alias}/u" if hybrid else f"{alias}:u"
                with client.start([spec], tid=threading.get_native_id()) as measurement:
                    _run(check, measurement, available)
            except Error as error:
                check.reason = str(error).removeprefix(f"{spec}: ")
            yield check


def _run(check: Check, measurement: Measurement, available: Mapping[str, Workload]) -> None:
    check.native = measurement.about.events[0]["native"]
    for name, (least, most) in EXPECTED[check.alias].items():
        if (workload := available.get(name)) is None:
            check.reason = f"the workload '{name}' cannot run here"
            return
        workload.run(workload.steps // 10)  # fills the caches
        before = measurement.snapshot()
        workload.run(workload.steps)
        (count,) = (measurement.snapshot() - before).counts
        if count.state != "exact" or count.value is None:
            check.reason = f"its count was {count.state}; try again when fewer events are counted"
            return
        bounds = (least, None if math.isinf(most) else most)
        check.results.append(Result(name, count.value / workload.steps, *bounds))
    check.verdict = OK if all(result.expected for result in check.results) else UNEXPECTED
