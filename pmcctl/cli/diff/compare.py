"""Pairs two sides' quantities, and judges each difference."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from statistics import fmean, mean, stdev

from pmcctl.cli.diff.sides import Quantity, Side
from pmcctl.cli.diff.welch import margin
from pmcd.events.generic import find_generic

KINDS = ("count", "rate", "metric", "time")
_MODE = re.compile(r"(:|(?<=/))(uk|u|k)(?=:|$)")
_ONE_RUN = "one run does not show how much runs vary; repeat them with `pmcctl stat -r 5`"


@dataclass(frozen=True, slots=True)
class Summary:
    value: float | None  # the mean
    stddev: float | None
    error: float | None  # from multiplexing
    state: str
    runs: int

    @classmethod
    def of(cls, quantity: Quantity) -> Summary:
        values = quantity.values
        return cls(
            mean(values) if values else None,
            stdev(values) if len(values) > 1 else None,
            # Not shrunk by the number of runs: an estimate's bias is the same in each.
            fmean(quantity.errors) if values else None,
            quantity.state,
            len(values),
        )


@dataclass(slots=True)
class Row:
    """`verdict` is higher, lower or within-noise, of B against A; or None, with a `reason`."""

    kind: str
    name: str
    unit: str
    a: Summary | None
    b: Summary | None
    difference: float | None = None
    percent: float | None = None
    margin: float | None = None  # the half width of the difference's 95% interval
    verdict: str | None = None
    reason: str | None = None


def compare(a: Side, b: Side) -> list[Row]:
    by_key = [{_key(quantity): quantity for quantity in side.quantities} for side in (a, b)]
    shared = by_key[0].keys() & by_key[1].keys()
    left_out = {"rate"} if a.bounded and b.bounded else set()
    rows = []
    for key in by_key[0] | by_key[1]:
        first, second = by_key[0].get(key), by_key[1].get(key)
        if key[0] in left_out or (key[0] in ("rate", "time") and key not in shared):
            continue
        if key == ("time", "seconds") and ("time", "elapsed") in shared:
            continue
        if first and second:
            rows.append(_judged(first, second, _scope_objection(a, b)))
        elif first:
            rows.append(_alone(first, "A", b))
        elif second:
            rows.append(_alone(second, "B", a))
    return sorted(rows, key=lambda row: KINDS.index(row.kind))


def _key(quantity: Quantity) -> tuple[str, str]:
    """`cs:uk` and `Context-Switches:uk` are one."""
    head, colon, rest = quantity.name.lower().partition(":")
    known = find_generic(head) if quantity.kind in ("count", "rate") else None
    return quantity.kind, (known.name if known else head) + colon + rest


def _scope_objection(a: Side, b: Side) -> str | None:
    """Two processes or two cgroups are what one compares. A process and the machine are not."""
    kinds = a.scope["kind"], b.scope["kind"]
    if kinds[0] != kinds[1]:
        return f"the scopes differ: A is of kind {kinds[0]}, and B of kind {kinds[1]}"
    if kinds[0] == "cpus" and a.scope.get("cpus") != b.scope.get("cpus"):
        return "the scopes differ: they are of other CPUs"
    return None


def _alone(quantity: Quantity, letter: str, other: Side) -> Row:
    a, b = (Summary.of(quantity) if letter == side else None for side in "AB")
    bare = _MODE.sub("", _key(quantity)[1])
    namesakes = [
        found.name
        for found in other.quantities
        if found.kind == quantity.kind and _MODE.sub("", _key(found)[1]) == bare
    ]
    reason = f"only {letter} has it" + " in this mode" * bool(namesakes)
    return Row(quantity.kind, quantity.name, quantity.unit, a, b, reason=reason)


def _judged(first: Quantity, second: Quantity, objection: str | None) -> Row:
    a, b = Summary.of(first), Summary.of(second)
    row = Row(first.kind, first.name, first.unit, a, b)
    if a.value is None or b.value is None:
        letter, lacking = ("A", first) if a.value is None else ("B", second)
        why = (lacking.reason or "it was not counted").removeprefix(f"{lacking.name}: ")
        row.reason = f"{letter} has no value: {why}"
    elif first.unit != second.unit:
        row.reason = f"the units differ: {first.unit!r} in A, and {second.unit!r} in B"
    elif "partial" in (a.state, b.state):
        row.reason = f"{'A' if a.state == 'partial' else 'B'} has a gap, so it is not the whole"
    else:
        row.difference = b.value - a.value
        if a.value and math.isfinite(percent := 100 * row.difference / abs(a.value)):
            row.percent = percent
        row.reason = objection or (_ONE_RUN if min(a.runs, b.runs) < 2 else None)
    if row.difference is not None and not row.reason:
        row.margin = math.hypot(margin(first.values, second.values), a.error or 0, b.error or 0)
        beyond = "higher" if row.difference > 0 else "lower"
        row.verdict = beyond if abs(row.difference) > row.margin else "within-noise"
    return row
