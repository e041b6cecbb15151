"""The spans in which a measurement lacks data, and why."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

MAX_GAPS = 200
SUSPENDED = "the machine was suspended"
_SUSPEND_MARGIN = 3.0  # seconds in which the kernel takes CPUs offline for it, and we reopen them


def unix_time(monotonic_ns: int) -> float:
    return time.time() - (time.monotonic_ns() - monotonic_ns) / 1e9


@dataclass(slots=True)
class _Gap:
    start: float
    end: float | None
    reason: str
    causes: set[Hashable] = field(default_factory=set)


class GapLog:
    """A gap stays open while any of its causes does, so one outage of many CPUs is one gap.

    One thread sets causes. Any may add a gap, end the log or read it.
    """

    def __init__(self, saved: Iterable[dict[str, Any]] = ()) -> None:
        self._gaps = [_Gap(gap["from"], gap["to"], gap["reason"]) for gap in saved]
        self._open: dict[str, _Gap] = {}
        self._adding = threading.Lock()
        self._ended_at = math.inf
        self.changes = 0

    def add(self, start: float, end: float | None, reason: str) -> _Gap:
        gap = _Gap(start, end, reason)
        with self._adding:
            gaps = [*self._gaps, gap]
            closed = [old for old in gaps if old.end is not None]
            if len(gaps) > MAX_GAPS and len(closed) > 1:
                closed[1].start = min(closed[0].start, closed[1].start)
                closed[1].reason = "several earlier gaps, with counting in between"
                gaps.remove(closed[0])
            self.changes += 1
            self._gaps = gaps  # replaced whole, as another thread reads it
        return gap

    def set_causes(self, cause: Hashable, reasons: Iterable[str], since: float) -> None:
        """Makes `reasons` the open gaps of this cause, and ends its others."""
        reasons = set(reasons)
        for reason in reasons:
            if reason not in self._open:
                self._open[reason] = self.add(since, None, reason)
            self._open[reason].causes.add(cause)
        for reason in self._open.keys() - reasons:
            gap = self._open[reason]
            gap.causes.discard(cause)
            if not gap.causes:
                gap.end = time.time()
                del self._open[reason]
                self.changes += 1

    def end_now(self) -> None:
        """Until `close`, whatever is said of later times is left out."""
        self._ended_at = time.time()

    def close(self) -> None:
        """Ends the open gaps, once no other thread sets causes. The log can then be used again."""
        self._gaps = self._so_far()
        self._open.clear()
        self._ended_at = math.inf

    def _so_far(self) -> list[_Gap]:
        now = time.time()
        return [
            _Gap(gap.start, min(gap.end or now, self._ended_at), gap.reason)
            for gap in self._gaps
            if gap.start <= self._ended_at
        ]

    def all(self) -> list[dict[str, Any]]:
        """The gaps of the CPUs that went offline for a suspend are part of its gap."""
        gaps: list[dict[str, Any]] = [
            {"from": gap.start, "to": gap.end, "reason": gap.reason} for gap in self._so_far()
        ]
        for suspend in [gap for gap in gaps if gap["reason"] == SUSPENDED]:
            first, last = suspend["from"] - _SUSPEND_MARGIN, suspend["to"] + _SUSPEND_MARGIN
            for gap in [g for g in gaps if first < g["from"] and g["to"] < last]:
                if gap["reason"].endswith("was offline"):
                    gaps.remove(gap)
                    suspend["to"] = max(suspend["to"], gap["to"])
        return gaps
