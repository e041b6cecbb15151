"""The rate of the CPU's constant-rate cycle counter."""

from __future__ import annotations

import time

from pmcd.native._loop import lib

_SHORTEST_NS = 50_000_000


class CycleRate:
    """Measured from its creation, so it grows more precise."""

    def __init__(self) -> None:
        self._since, self._cycles = time.monotonic_ns(), lib.pmc_cycles()

    def per_second(self) -> float:
        """It may wait for a moment."""
        time.sleep(max(0, self._since + _SHORTEST_NS - time.monotonic_ns()) / 1e9)
        return float((lib.pmc_cycles() - self._cycles) * 1e9 / (time.monotonic_ns() - self._since))

    def cycles_in(self, nanoseconds: int) -> int:
        """For a span in which nobody read the counter."""
        return round(nanoseconds * self.per_second() / 1e9)
