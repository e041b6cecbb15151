"""Metrics: what a measurement's formulas make of its counts, and how far that can be trusted."""

from __future__ import annotations

import math

from pmcctl.metrics.arithmetic import error_of, evaluator
from pmcd.metrics.program import SECONDS, inputs_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pmcctl.snapshot import Count, Snapshot
    from pmcd.protocol.table import Sum

# Counters are opened one after another, so one gap is not of quite one length for all of them.
_GAP_TOLERANCE = 1e-3
_STATES = ("exact", "estimated", "partial")


class Formula:
    """One item of a description's `metrics`. `inputs` are places among its events.

    One that cannot be counted here has a `reason`, and no program.
    """

    __slots__ = ("evaluate", "inputs", "name", "program", "reason", "unit")

    def __init__(self, fields: dict[str, Any]) -> None:
        self.name: str = fields["name"]
        self.unit: str = fields["unit"]
        self.program: list[Any] = fields["program"]
        self.inputs = inputs_of(self.program)
        self.reason: str | None = fields.get("reason")
        self.evaluate = evaluator(self.program or [math.nan])


class Metric:
    """One derived value over one span. `state` is exact, estimated, partial or not-counted.

    `error` is how far it could be off, with each input anywhere in its 95% interval. A partial
    one is of the time that was counted, and the whole span's may be higher or lower.
    """

    __slots__ = ("error", "formula", "name", "reason", "state", "unit", "value")

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.name = formula.name
        self.unit = formula.unit
        self.value: float | None = None
        self.error: float | None = None
        self.state = "not-counted"
        self.reason: str | None = None

    @classmethod
    def of_exact(cls, formula: Formula, value: float | None) -> Metric:
        """What exact counts give: `value` is the formula's result."""
        metric = cls(formula)
        if value is None:
            metric.reason = formula.reason or "it would divide by zero"
        else:
            metric.value, metric.error, metric.state = value, 0.0, "exact"
        return metric

    def __repr__(self) -> str:
        return f"<Metric {self.name} {self.value} {self.state}>"

    def as_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("name", "value", "unit", "state", "error")}
        return fields | {"reason": self.reason} if self.reason else fields


def derive(formula: Formula, snapshot: Snapshot, sums: Sequence[Sum]) -> Metric:
    metric = Metric(formula)
    counts = {place: snapshot.counts[place] for place in formula.inputs}
    metric.reason = _objection(formula, counts, sums)
    if metric.reason:
        return metric
    values = {place: count.value or 0 for place, count in counts.items()}
    value = formula.evaluate(values, snapshot.seconds)
    if value is None:
        return Metric.of_exact(formula, None)
    error = 0.0
    if any(count.error for count in counts.values()):
        events = snapshot.about.events
        ranges = {place: _range(count, events[place]["scale"]) for place, count in counts.items()}
        error = error_of(formula.program, ranges, snapshot.seconds, value)
    if not math.isfinite(error):
        metric.reason = "its divisor is an estimate that may be zero"
        return metric
    metric.value, metric.error = value, error
    metric.state = max((count.state for count in counts.values()), key=_STATES.index)
    metric.reason = next((count.reason for count in counts.values() if count.reason), None)
    return metric


def average(runs: Sequence[Metric]) -> Metric:
    """Of one metric, over the runs in which it had a value."""
    known = [run for run in runs if run.value is not None]
    if not known:
        return runs[-1]
    metric = Metric(known[0].formula)
    metric.value = sum(run.value or 0 for run in known) / len(known)
    metric.error = sum(run.error or 0 for run in known) / len(known)
    worst = max(known, key=lambda run: _STATES.index(run.state))
    metric.state, metric.reason = worst.state, worst.reason
    return metric


def _objection(formula: Formula, counts: dict[int, Count], sums: Sequence[Sum]) -> str | None:
    for place, count in counts.items():
        if count.value is None:
            return f"{count.event} was not counted"
        if sums[place].unseen:
            return f"{count.event} has not been counted on every CPU yet"
    own = [sums[place] for place in counts]
    if not any(total.lost for total in own):
        return None
    if SECONDS in formula.program:
        return "its events have a gap, and the seconds do not"
    shares = [total.lost and total.lost / (total.running + total.off + total.lost) for total in own]
    if not min(shares) or max(shares) - min(shares) > _GAP_TOLERANCE * (1 - max(shares)):
        return "its events have different gaps"
    return None


def _range(count: Count, scale: float) -> tuple[float, float]:
    """The truth is never less than what was really counted."""
    value, error = count.value or 0, count.error or 0
    return min(value, max(value - error, (count.raw or 0) * scale)), value + error
