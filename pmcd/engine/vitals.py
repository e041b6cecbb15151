"""Notices that a PMU has stopped counting, which its groups' readings alone do not show.

An event may simply not occur. So only when all of a PMU's counts stand still is it tested.
"""

from __future__ import annotations

import time
from collections.abc import Callable

_SECOND = 10**9
_LONGEST_PAUSE = 64 * _SECOND


class Vitals:
    """Times are the steady clock's, in nanoseconds."""

    def __init__(self, test: Callable[[], str]) -> None:
        """`test` counts a busy loop, and returns what is wrong with the PMU, or ""."""
        self._test = test
        self.defect = ""
        self.good_at = 0  # the last time at which it is known to have counted
        self._looked_at = 0
        self._counted = self._running = 0
        self._tested_at = 0
        self._pause = _SECOND  # between tests; it grows while the events are merely rare

    def check(self) -> str:
        """Tests it, unless it counted a moment ago. Returns the defect."""
        if self.defect or time.monotonic_ns() - self.good_at > 2 * _SECOND:
            self._run_test()
        return self.defect

    def look(self, counted: int, running: int) -> None:
        """Takes the sums of all its groups' counts and running times, about once a second."""
        now = time.monotonic_ns()
        if self.defect:
            self._run_test()
        elif counted != self._counted:
            self.good_at = max(self.good_at, self._looked_at)
            self._pause = max(_SECOND, self._pause // 2)
        elif running != self._running and now - self._tested_at >= self._pause:
            self._run_test()
            self._pause = min(_LONGEST_PAUSE, self._pause * 2)
        self._looked_at, self._counted, self._running = now, counted, running

    def _run_test(self) -> None:
        self.defect, self._tested_at = self._test(), time.monotonic_ns()
        if not self.defect:
            self.good_at = self._tested_at
