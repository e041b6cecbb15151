"""A Chart as a matplotlib figure."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from pmcctl.cli.chart.glyphs import short
from pmcctl.cli.plot.model import Chart, Panel, Step
from pmcctl.cli.plot.ticks import time_ticks

_BLUE, _GREY, _AMBER = "#1f6fb4", "#8a8a8a", "#d98200"
_LINE_LENGTH = 140
_SETTINGS: Any = {
    "text.parse_math": False,  # a name may hold $
    "text.usetex": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render(chart: Chart, format: str) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure(chart).savefig(picture, format=format, dpi=120)
    return picture.getvalue()


def figure(chart: Chart) -> Figure:
    notes = [line for note in chart.notes for line in textwrap.wrap(note, _LINE_LENGTH)]
    each = min(5, 1.5 + len(chart.places) / 40) if chart.place_kind else 1.5
    height = max(2.6, each * len(chart.panels)) + 1.1 + 0.16 * len(notes)
    result = Figure(figsize=(10, height), layout="constrained")
    result.suptitle(textwrap.fill(chart.title, 100), fontsize=11, fontweight="bold")
    column = result.subplots(len(chart.panels), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(column, chart.panels, strict=True):
        axes.set_title(panel.heading, loc="left", fontsize=9.5)
        _shade(axes, panel.gaps(chart.start, chart.end), "gap", _GREY, "///")
        if not panel.steps:
            axes.set_yticks([])
            axes.text(0.5, 0.5, panel.emptiness, transform=axes.transAxes, ha="center", wrap=True)
        elif chart.place_kind:
            _heat_map(result, axes, chart, panel)
        else:
            _curve(axes, panel)
    _time_axis(column[-1], chart)
    entries = {
        label: handle
        for axes in column
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        column[0].legend(
            entries.values(),
            entries,
            ncols=len(entries),
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
            frameon=False,
        )
    if notes:
        result.supxlabel("\n".join(notes), x=0.01, ha="left", fontsize=8, color="#555555")
    return result


def _stairs(steps: Sequence[Step]) -> tuple[Any, Any, Any]:
    """Times, values and errors: level over each step, and NaN between those that do not meet."""
    corners: list[tuple[float, float, float]] = []
    for step in steps:
        if corners and corners[-1][0] != step.start:
            corners.append((step.start, math.nan, math.nan))
        corners += [(step.start, step.value, step.error), (step.end, step.value, step.error)]
    times, values, errors = numpy.array(corners).reshape(-1, 3).T
    return times, values, errors


def _curve(axes: Axes, panel: Panel) -> None:
    times, values, _ = _stairs([step for step in panel.steps if step.state != "partial"])
    axes.plot(times, values, color=_BLUE, linewidth=1.1, gid="values", clip_on=False, zorder=3)
    if partial := [step for step in panel.steps if step.state == "partial"]:
        times, values, _ = _stairs(partial)
        axes.plot(times, values, color=_AMBER, linewidth=1.1, gid="partial", zorder=3)
        _shade(axes, [(step.start, step.end) for step in partial], "partly a gap", _AMBER, "")
    lowest = min(0, *(step.value for step in panel.steps))
    if uncertain := [step for step in panel.steps if step.error]:
        times, values, errors = _stairs(uncertain)
        low, high = numpy.maximum(values - errors, lowest), values + errors
        axes.fill_between(times, low, high, color=_BLUE, alpha=0.25, lw=0, label="95% interval")
    axes.set_ylim(lowest, 1.05 * max(0, *(s.value + s.error for s in panel.steps)) or 1)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: short(value))
    axes.grid(alpha=0.25)


def _heat_map(whole: Figure, axes: Axes, chart: Chart, panel: Panel) -> None:
    places = chart.ordered_places()
    edges, columns = [panel.steps[0].start], []
    for step in panel.steps:
        if step.start != edges[-1]:
            edges.append(step.start)
            columns.append(numpy.full(len(places), math.nan))
        edges.append(step.end)
        columns.append(numpy.array([step.at(index) for _, index in places], dtype=float))
    grid = numpy.ma.masked_invalid(numpy.array(columns).T)
    mesh = axes.pcolormesh(
        numpy.array(edges),
        numpy.arange(len(places) + 1) - 0.5,
        grid,
        vmin=0,
        vmax=grid.filled(0).max(initial=0) or 1,
        cmap="viridis",
        rasterized=True,  # an SVG would have a shape for each cell
    )
    whole.colorbar(mesh, ax=axes, pad=0.01, format=ticker.FuncFormatter(lambda v, _: short(v)))
    every = 1 << (max(len(places) - 1, 0) // 16).bit_length()
    axes.set_yticks(range(0, len(places), every), [name for name, _ in places[::every]])
    axes.set_ylim(len(places) - 0.5, -0.5)
    axes.set_ylabel(chart.place_name)
    # Colours have no error band, so strips along the top say which of them are not exact.
    for state, label, colour in (
        ("partial", "partly a gap", _AMBER),
        ("estimated", "estimate", "r"),
    ):
        if steps := [step for step in panel.steps if step.state == state]:
            times, values, _ = _stairs(steps)
            style: Any = {"lw": 3, "solid_capstyle": "butt", "clip_on": False, "color": colour}
            along_top = axes.get_xaxis_transform()
            axes.plot(times, values * 0 + 1, transform=along_top, label=label, **style)


def _shade(
    axes: Axes, spans: Iterable[tuple[float, float]], label: str, colour: str, hatch: str
) -> None:
    """Their outline keeps even the shortest visible."""
    boxes = [[(start, 0), (start, 1), (end, 1), (end, 0)] for start, end in spans]
    if boxes:
        shades = PolyCollection(
            boxes,
            facecolor=to_rgba(colour, 0.15),
            edgecolor=to_rgba(colour, 0.5),
            linewidth=0.6,
            hatch=hatch,
            label=label,
            transform=axes.get_xaxis_transform(),
            zorder=2,
        )
        axes.add_collection(shades, autolim=False)


def _time_axis(axes: Axes, chart: Chart) -> None:
    ticks = time_ticks(chart.start, chart.end, 9)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(chart.start, chart.end)
    axes.set_xlabel(chart.span_text())
