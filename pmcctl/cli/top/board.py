"""What `top` knows at one moment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from pmcctl.cli.chart.points import Point, event_point, metric_points
from pmcctl.snapshot import About, Gap, Snapshot

MOST_POINTS = 400
DOWN, SILENT = "the daemon was down", "the daemon did not answer"


class Row(NamedTuple):
    name: str
    event: int | None  # its place among the events; None for a metric
    points: tuple[Point, ...]  # one for each interval, oldest first


@dataclass(frozen=True, slots=True)
class Board:
    """It is replaced whole, so any thread may read it."""

    about: About
    interval: float
    rows: tuple[Row, ...] = ()
    last: Snapshot | None = None
    gap: Gap | None = None  # the latest
    trouble: str = ""  # why `last` is not the present
    resumed: bool = False  # the trouble is over, but no interval has come yet
    ended: bool = False

    def with_intervals(self, intervals: Iterable[Snapshot]) -> Board:
        board = self
        for interval in intervals:
            board = board._with(interval)
        return board

    def _with(self, interval: Snapshot) -> Board:
        names = interval.about.names
        now: list[tuple[str, int | None, Point]]
        now = [(name, index, event_point(interval, index)) for index, name in enumerate(names)]
        now += [(name, None, point) for name, point in metric_points(interval).items()]
        gap, missed = interval.gaps[-1] if interval.gaps else self.gap, 0
        if self.last and self.trouble:
            start = interval.time - interval.seconds
            missed = min(max(1, round((start - self.last.time) / self.interval)), MOST_POINTS)
            gap = {"from": self.last.time, "to": start, "reason": self.trouble}
        # Missed ticks make one long interval, which keeps its width.
        width = max(1, min(round(interval.seconds / self.interval), MOST_POINTS))
        before = {(row.name, row.event): row.points for row in self.rows}
        rows = (
            Row(
                name, event, (*before.get((name, event), ()), *[Point()] * missed, *[point] * width)
            )
            for name, event, point in now
        )
        kept = tuple(row._replace(points=row.points[-MOST_POINTS:]) for row in rows)
        return replace(self, about=interval.about, rows=kept, last=interval, gap=gap, trouble="")
