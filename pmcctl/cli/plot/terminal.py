"""A Chart as lines of text."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate

from pmcctl.cli.chart.glyphs import BARS, GAP, PARTIAL, SHADES, ZERO, highest, shade, short
from pmcctl.cli.plot.model import Chart, Panel, Step
from pmcctl.cli.plot.ticks import time_ticks
from pmcctl.text import wrapped

MARGIN = 9  # for the values' axis
_BAND = SHADES[0]
_MOST_ROWS, _LEAST_ROWS, _MOST_MAP_ROWS = 10, 3, 32
_TICK_ROOM = 13
_MEANINGS = {GAP: "gap", PARTIAL: "partly a gap", "~": "estimate", _BAND: "its 95% interval"}

Columns = list[list[Step]]


def lines(chart: Chart, width: int, height: int) -> Iterator[str]:
    kind = chart.place_kind
    margin = max([MARGIN, *(2 * len(name) + 3 for name in chart.places)])
    width = max(width - margin, 10)
    rows = (height - 6 - len(chart.notes)) // len(chart.panels) - 2
    yield from wrapped(chart.title)
    yield chart.span_text()
    marks, shared = set(), False
    for panel in chart.panels:
        if not panel.steps:
            yield from wrapped(f"{panel.heading}: {panel.emptiness}")
            continue
        columns = _columns(chart, panel, width)
        axis = _axis(chart, panel, columns)
        if kind:
            yield from _heat_map(chart, panel, columns, margin)
        else:
            bars = list(_bars(panel, columns, max(_LEAST_ROWS, min(rows, _MOST_ROWS))))
            marks |= {_BAND} & set("".join(bars[1:]))
            yield from bars
        yield f"{'' if kind else '0':>{margin - 2}} └{axis}"
        marks |= set(axis)
        shared |= len(panel.steps) > width
    yield " " * margin + _times(chart, width)
    legend = [f"{mark} {meaning}" for mark, meaning in _MEANINGS.items() if mark in marks]
    if legend := legend + ["a column shows the highest of its steps"] * shared:
        yield "   ".join(legend)
    for note in chart.notes:
        yield from wrapped(note)


def _column_at(chart: Chart, time: float, width: int) -> float:
    return (time - chart.start) / ((chart.end - chart.start) or 1) * width


def _covered(chart: Chart, start: float, end: float, width: int) -> range:
    """The columns whose middles a span holds, or else the one that it lies in."""
    left, right = _column_at(chart, start, width), _column_at(chart, end, width)
    middle = min(int((left + right) / 2), width - 1)
    return range(math.ceil(left - 0.5), math.ceil(right - 0.5)) or range(middle, middle + 1)


def _columns(chart: Chart, panel: Panel, width: int) -> Columns:
    columns: Columns = [[] for _ in range(width)]
    for step in panel.steps:
        for column in _covered(chart, step.start, step.end, width):
            columns[column].append(step)
    return columns


def _axis(chart: Chart, panel: Panel, columns: Columns) -> str:
    """It tells how far each column can be trusted. No gap is too short to show."""
    marks = []
    for steps in columns:
        states = {step.state for step in steps}
        mark = PARTIAL if "partial" in states else "~" if "estimated" in states else "─"
        marks.append(mark if steps else GAP)
    for start, end in panel.gaps(chart.start, chart.end):
        for column in _covered(chart, start, end, len(columns)):
            marks[column] = PARTIAL if columns[column] else GAP
    return "".join(marks)


def _bars(panel: Panel, columns: Columns, rows: int) -> Iterator[str]:
    values = [step.value for step in panel.steps]
    top = max(0, *(step.value + step.error for step in panel.steps))
    yield f"{panel.heading}   {short(min(values))} to {short(max(values))}"
    shown = [max(steps, key=lambda step: step.value, default=None) for steps in columns]
    for row in reversed(range(rows if top else 0)):
        label = f"{short(top):>{MARGIN - 2}} ┤" if row == rows - 1 else "│".rjust(MARGIN)
        yield (label + "".join(_cell(step, row, rows / top) for step in shown)).rstrip()


def _cell(step: Step | None, row: int, rows_per_unit: float) -> str:
    if not step:
        return " "
    filled, error = step.value * rows_per_unit - row, step.error * rows_per_unit
    if error >= 0.5 and abs(filled - 0.5) <= error:
        return _BAND
    eighths = min(8, round(8 * filled)) or int(not row and filled > 0)
    return BARS[eighths - 1] if eighths > 0 else " "


def _heat_map(chart: Chart, panel: Panel, columns: Columns, margin: int) -> Iterator[str]:
    places = chart.ordered_places()
    size = math.ceil(len(places) / _MOST_MAP_ROWS) or 1
    groups = [places[first : first + size] for first in range(0, len(places), size)]
    grid = [
        [highest(step.at(index) for step in steps for _, index in group) for steps in columns]
        for group in groups
    ]
    top = highest(value for row in grid for value in row) or 0
    limits = accumulate([top / len(SHADES)] * len(SHADES))
    scale = "  ".join(f"{s} to {short(limit)}" for s, limit in zip(SHADES, limits, strict=True))
    yield f"{panel.heading} by {chart.place_name}" + f", the highest of each {size}" * (size > 1)
    yield f"{'':{margin}}{ZERO} 0" + f"  {scale}" * bool(top)
    for group, row in zip(groups, grid, strict=True):
        label = "-".join(dict.fromkeys([group[0][0], group[-1][0]]))
        yield f"{label:>{margin - 2}} │{''.join(shade(value, top) for value in row)}"


def _times(chart: Chart, width: int) -> str:
    line = ""
    for time, label in time_ticks(chart.start, chart.end, width // _TICK_ROOM).items():
        column = int(_column_at(chart, time, width))
        if len(line) <= column < width - len(label):
            line = f"{line:{column}}╵{label}"
    return line
