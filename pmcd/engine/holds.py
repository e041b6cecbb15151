"""Who has a PMU to themselves, by `--exclusive` or `pmcctl reserve`. There is one at most."""

from __future__ import annotations

from collections.abc import Mapping

from pmcd.engine.claim import Claim
from pmcd.engine.lane import Lane
from pmcd.engine.pool import Pool
from pmcd.errors import Busy
from pmcd.events.event import Kind


def held_by(holder: Claim) -> str:
    how = "with --exclusive" if holder.bundles else "for another tool, with `pmcctl reserve`"
    return f"{holder.owner} has reserved the PMU {how}"


class Holds:
    def __init__(self) -> None:
        self._claim: Claim | None = None
        self._pools: set[Pool] = set()

    def holder(self, pool: Pool) -> Claim | None:
        claim = self._claim
        held = claim and (pool in self._pools or pool.kind is Kind.CORE or not claim.bundles)
        return claim if held else None

    def describe(self) -> str | None:
        return held_by(self._claim) if self._claim else None

    def take(self, claim: Claim, pools: set[Pool], claims: Mapping[Claim, list[Lane]]) -> None:
        """Refuses a new claim on these pools that meets a hold, and notes one that makes it."""
        waits = claim.patient and not claim.exact
        if self._claim and (claim.exclusive or (not waits and any(map(self.holder, pools)))):
            raise Busy(f"{held_by(self._claim)}; see `pmcctl status`")
        if not claim.exclusive:
            return
        self._claim, self._pools = claim, pools
        for other, lanes in claims.items():
            theirs = (pool for lane in lanes for pool in lane.wants[other] if pool)
            if other.exact and any(map(self.holder, theirs)):
                raise Busy(f"{other.owner} holds counters with --exact; see `pmcctl status`")

    def release(self, claim: Claim) -> bool:
        """Whether it was the holder."""
        held = claim is self._claim
        self._claim = None if held else self._claim
        return held
