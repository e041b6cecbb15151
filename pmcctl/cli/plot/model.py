"""What is drawn, however it is drawn. Times are Unix seconds."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pmcctl.cli.chart.points import Point
from pmcctl.cli.times import format_time, zone_name
from pmcctl.text import printable


class Step(NamedTuple):
    """A span with a value."""

    start: float
    end: float
    value: float
    error: float
    state: str
    by_place: array[float]  # by the indexes in the chart's `places`

    def at(self, place: int) -> float | None:
        known = place < len(self.by_place) and not math.isnan(self.by_place[place])
        return self.by_place[place] if known else None


@dataclass(slots=True)
class Panel:
    """Whatever lies between its steps is a gap."""

    name: str
    unit: str = ""
    steps: list[Step] = field(default_factory=list)
    reason: str | None = None  # why it last had no value
    _broken: bool = False

    def add(self, start: float, end: float, point: Point, by_place: array[float]) -> None:
        self.unit = point.unit
        if point.value is None:
            self.reason, self._broken = point.reason, True
            return
        # An interval's length is by the steady clock and its end by the wall's, so they never
        # meet exactly.
        if self.steps and not self._broken and abs(start - self.steps[-1].end) < (end - start) / 50:
            start = self.steps[-1].end
        self.steps.append(Step(start, end, point.value, point.error, point.state, by_place))
        self._broken = False

    @property
    def heading(self) -> str:
        return printable(f"{self.name} ({self.unit})" if self.unit else self.name)

    @property
    def emptiness(self) -> str:
        """What to show in place of no steps."""
        return printable(f"no value: {self.reason or 'it was not recorded'}")

    def gaps(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        for step in sorted(self.steps):  # the wall clock may have been set back
            if step.start > start:
                yield start, step.start
            start = max(start, step.end)
        if end > start:
            yield start, end


@dataclass(slots=True)
class Chart:
    title: str = ""
    start: float = math.inf
    end: float = -math.inf
    panels: list[Panel] = field(default_factory=list)
    place_kind: str | None = None  # if set, the panels are heat maps
    places: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def place_name(self) -> str:
        return "CPU" if self.place_kind == "cpu" else self.place_kind or ""

    def ordered_places(self) -> list[tuple[str, int]]:
        """Each one's name, and its index in a step. A CPU may have come online late."""

        def numbers(pair: tuple[str, int]) -> list[int]:
            return [int(digits) for digits in re.findall(r"\d+", pair[0])]

        return sorted(self.places.items(), key=numbers)

    def span_text(self) -> str:
        digits = 3 * (self.end - self.start < 10)
        first, last = format_time(self.start, digits), format_time(self.end, digits)
        day = first[: first.index(" ") + 1]
        return f"{first} to {last.removeprefix(day)} {zone_name(self.end)}"
