"""An interval's events and metrics, as values to draw."""

from __future__ import annotations

from typing import NamedTuple

from pmcctl import text
from pmcctl.cli.chart.glyphs import short
from pmcctl.cli.output.places import Places
from pmcctl.metrics import Metric
from pmcctl.snapshot import Count, Snapshot


class Point(NamedTuple):
    """With no value, it is a gap."""

    value: float | None = None
    error: float = 0
    state: str = "not-counted"
    unit: str = ""
    reason: str | None = None
    margin: str = ""  # the error, as text


def event_point(interval: Snapshot, index: int, *, rate: bool = True) -> Point:
    return _point(interval.counts[index], *_divisor(interval, index, rate))


def place_values(
    interval: Snapshot, index: int, places: Places, *, rate: bool = True
) -> dict[str, float]:
    """A place that was not counted is left out."""
    divisor, _ = _divisor(interval, index, rate)
    values = places.values(interval.counts[index]) if divisor else {}
    return {place: value / divisor for place, value in values.items()}


def metric_points(interval: Snapshot) -> dict[str, Point]:
    return {metric.name: _point(metric, 1, metric.unit) for metric in interval.metrics}


def _point(count: Count | Metric, divisor: float, unit: str) -> Point:
    if count.value is None or not divisor:
        return Point(unit=unit, reason=count.reason)
    value, error = count.value / divisor, (count.error or 0) / divisor
    margin = f"±{short(error)}" if error and error >= abs(value) else text.margin(count)
    return Point(value, error, count.state, unit, count.reason, margin)


def _divisor(interval: Snapshot, index: int, rate: bool) -> tuple[float, str]:
    """And the unit that results. A level has no rate."""
    unit = interval.counts[index].unit
    if rate and index not in interval.about.levels:
        return interval.seconds, f"{unit}/s"
    return 1, unit
