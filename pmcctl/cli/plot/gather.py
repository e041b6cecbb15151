"""Reads history into a Chart, of bounded size however long the history is."""

from __future__ import annotations

import math
import time
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pmcctl.cli.chart.points import event_point, metric_points, place_values
from pmcctl.cli.output.places import Places
from pmcctl.cli.plot.model import Chart, Panel
from pmcctl.cli.times import format_time, zone_name
from pmcctl.client import Client
from pmcctl.history import History
from pmcctl.snapshot import About, Gap, Intervals, Snapshot, index_of
from pmcctl.text import printable, scope_text
from pmcd.errors import NotFound, OverLimit, UsageError
from pmcd.units import format_duration

MOST_STEPS = 10_000
MOST_PANELS = 16
_MOST_CELLS = 4_000_000  # in all heat maps
_USUAL_PANELS, _USUAL_METRICS = 8, 3
_MOST_NOTES = 4  # of one kind
_NO_PLACES: array[float] = array("d")


@dataclass(frozen=True, slots=True)
class Wish:
    name: str | None = None
    since: float | None = None
    until: float | None = None
    step: float | None = None
    events: Sequence[str] = ()
    metrics: Sequence[str] = ()
    rate: bool = True
    per: str | None = None


def gather(client: Client, wish: Wish, fit: int) -> Chart:
    """Without a step, one is chosen that gives at most `fit`."""

    def history(step: float | None) -> History:
        return client.history(
            wish.name,
            since=wish.since,
            until=wish.until,
            step=step,
            fit=fit,
            per_cpu=bool(wish.per),
        )

    with history(wish.step) as first:
        try:
            return _Gatherer(client, wish, first).chart()
        except OverLimit:
            if first.step:
                raise
    with history(first.interval) as second:  # older recordings of the name are finer
        return _Gatherer(client, wish, second).chart()


class _Gatherer:
    def __init__(self, client: Client, wish: Wish, history: History) -> None:
        self._wish, self._history = wish, history
        self._places = Places.asked(wish.per, history.about, client)
        self._chart = Chart(place_kind=wish.per)
        events, metrics = wish.events, wish.metrics
        if not events and not metrics:
            events, metrics = self._usual(history.about)
        if len(events) + len(metrics) > MOST_PANELS:
            raise UsageError(f"at most {MOST_PANELS} events and metrics fit in one plot")
        # A panel has no name until a recording is found to have it.
        self._events = {spec: Panel("") for spec in events}
        self._metrics = {name: Panel("") for name in metrics}
        self._scopes: dict[str, None] = {}
        self._gaps: dict[str, Gap] = {}  # the latest of each reason
        self._steps = self._cells = 0

    def chart(self) -> Chart:
        chart, wish, history = self._chart, self._wish, self._history
        for batch in history.batches():
            self._take(batch)
        if not self._steps:
            raise NotFound(_nothing(history))
        for text, panel in [*self._events.items(), *self._metrics.items()]:
            if not panel.name:
                raise NotFound(_unknown(text, history.about))
            chart.panels.append(panel)
        # So that a window with nothing at its ends shows that. The present is not written yet.
        step = history.step or history.interval
        if wish.since is not None and wish.since < chart.start - step:
            chart.start = max(wish.since, 0)
        if wish.until is not None and (until := min(wish.until, time.time())) > chart.end + step:
            chart.end = until
        label = f"{history.about.owner}/{history.about.name}"
        scopes = ", then ".join(list(self._scopes)[-_MOST_NOTES:])
        chart.title = printable(f"{label}: {scopes}, in steps of {format_duration(step)}")
        chart.notes[:0] = [
            printable(f"gap, last at {format_time(gap['from'])}: {reason}")
            for reason, gap in list(self._gaps.items())[-_MOST_NOTES:]
        ]
        return chart

    def _usual(self, about: About) -> tuple[list[str], list[str]]:
        counted = (event["event"] for event in about.events if not event["reason"])
        events = list(dict.fromkeys(counted))
        metrics = [] if self._places else _metric_names(about)
        room = 1 if self._places else _USUAL_PANELS - min(len(metrics), _USUAL_METRICS)
        shown = events[:room], metrics[: _USUAL_PANELS - len(events[:room])]
        if rest := [*events[room:], *metrics[len(shown[1]) :]]:
            how = "-e" if self._places or not metrics else "-e and -m"
            self._chart.notes.append(printable(f"{how} can also show {_some(rest)}"))
        if absent := [event["event"] for event in about.events if event["reason"]]:
            self._chart.notes.append(printable(f"not counted: {_some(absent)}"))
        return shown

    def _take(self, batch: Intervals) -> None:
        self._steps += len(batch)
        if self._steps > MOST_STEPS:
            raise OverLimit(
                f"that makes over {MOST_STEPS:,} steps; choose a longer --step, or a shorter "
                "window with --since"
            )
        self._scopes[scope_text(batch.about)] = None
        self._gaps |= {gap["reason"]: gap for gap in batch.gaps}
        # A panel keeps to the first name that it meant, whatever later recordings have.
        about, names = batch.about, _metric_names(batch.about)
        events = [(_find(about, p.name or spec), p) for spec, p in self._events.items()]
        indexes = [index for index, _ in events if index is not None]
        panels = [panel for index, panel in events if index is not None]
        meant = [(_meant(names, p.name or text), p) for text, p in self._metrics.items()]
        metrics = [(name, panel) for name, panel in meant if name]
        for interval in batch:
            start, end = interval.time - interval.seconds, interval.time
            self._chart.start = min(self._chart.start, start)
            self._chart.end = max(self._chart.end, end)
            points = metric_points(interval) if metrics else {}
            for name, panel in metrics:
                panel.name = name
                panel.add(start, end, points[name], _NO_PLACES)
            chosen = interval.select(indexes)  # the others' values per CPU are never unpacked
            for index, panel in enumerate(panels):
                panel.name = chosen.about.names[index]
                point = event_point(chosen, index, rate=self._wish.rate)
                panel.add(start, end, point, self._by_place(chosen, index))

    def _by_place(self, interval: Snapshot, index: int) -> array[float]:
        if not self._places:
            return _NO_PLACES
        known = self._chart.places
        values = place_values(interval, index, self._places, rate=self._wish.rate)
        if not values.keys() <= known.keys():
            for name in self._places.names(interval.about):
                if name in values:
                    known.setdefault(name, len(known))
        self._cells += len(known)
        if self._cells > _MOST_CELLS:
            raise OverLimit(
                f"that makes over {_MOST_CELLS:,} cells; choose a longer --step or fewer events"
            )
        return array("d", [values.get(name, math.nan) for name in known])


def _find(about: About, spec: str) -> int | None:
    with suppress(KeyError):
        return index_of(about, spec)
    name = _meant(about.names, spec)
    return about.names.index(name) if name else None


def _meant(names: Sequence[str], text: str) -> str | None:
    """A name without a mode stands for the one that has it with a mode, if there is just one."""
    same = {name for name in names if name.lower() == text.lower()}
    same = same or {name for name in names if name.lower().rpartition(":")[0] == text.lower()}
    return same.pop() if len(same) == 1 else None


def _metric_names(about: About) -> list[str]:
    return [formula.name for formula in about.formulas]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)


def _unknown(text: str, about: About) -> str:
    metrics = _metric_names(about)
    choices = f"-e takes {_some(about.names)}" + f"; -m takes {_some(metrics)}" * bool(metrics)
    return f"{text!r} does not name one thing recorded in that window; {choices}"


def _nothing(history: History) -> str:
    if not history.kept:
        return "no interval has been recorded yet"
    first, last = history.kept
    kept = f"{format_time(first)} to {format_time(last)} {zone_name(last)}"
    return f"nothing was recorded in that window; there is history from {kept}"
