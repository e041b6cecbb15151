"""Keeps the kernel's rings at the periods that claims ask for, and clear of its throttle."""

from __future__ import annotations

import time
from collections.abc import Iterable

from pmcd.engine.claim import Claim
from pmcd.engine.lane import Lane
from pmcd.perf.kernel import Kernel

_CLOCK_MONOTONIC_COARSE = 6  # its resolution is the scheduler's tick
_LEAST_BUDGET, _MOST_BUDGET = 32, 400


class Pacer:
    def __init__(self, kernel: Kernel, lanes: Iterable[Lane], claims: Iterable[Claim]) -> None:
        self._kernel = kernel
        self._lanes = lanes
        self._claims = claims
        self._budget = 0

    def pace(self, changed: Iterable[Lane]) -> None:
        """All lanes, if the budget has changed: the kernel lowers it by itself."""
        hurried = any(claim.periods for claim in self._claims)
        if (budget := self._find_budget() if hurried else 0) != self._budget:
            self._budget, changed = budget, self._lanes
        for lane in changed:
            lane.pace(budget)

    def _find_budget(self) -> int:
        """The samples that the kernel allows between scheduler ticks; 0 if too few to rely on."""
        rate = self._kernel.sysctl("perf_event_max_sample_rate") or 0
        budget = int(rate * time.clock_getres(_CLOCK_MONOTONIC_COARSE))
        if budget < _LEAST_BUDGET or self._kernel.skews_ticks:
            return 0
        return min(budget, _MOST_BUDGET)
