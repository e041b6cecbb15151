"""Text charts and time axes, from made-up steps."""
# ruff: noqa: RUF001

import math
import time
from array import array

import pytest

from pmcctl.cli.chart.points import Point
from pmcctl.cli.plot.model import Chart, Panel
from pmcctl.cli.plot.picture import render
from pmcctl.cli.plot.terminal import MARGIN, lines
from pmcctl.cli.plot.ticks import time_ticks

START = 1_800_000_000


def chart_of(points, by_place=(), **fields):
    panel = Panel("e")
    for second, point in enumerate(points):
        panel.add(START + second, START + second + 1, point, array("d", by_place))
    return Chart("title", START, START + len(points), [panel], **fields)


def drawing(chart, columns=10):
    """The rows of the first panel, from the top to its axis."""
    rows = [line[MARGIN:] for line in lines(chart, MARGIN + columns, 12) if set(line) & set("┤│└")]
    return [row.ljust(columns) for row in rows]


def exact(value):
    return Point(value, 0, "exact")


def test_zero_small_partial_estimated_and_missing_all_differ():
    points = [exact(8), exact(4), exact(0), exact(1e-9), Point(), Point(2, 0, "partial")]
    points += [Point(4, 2, "estimated"), Point(4, 0.1, "estimated"), exact(1), exact(8)]
    assert drawing(chart_of(points)) == [
        "█        █",
        "█     ░  █",
        "██    ░█ █",
        "██ ▁ ███▄█",
        "────×*~~──",
    ]


def test_neither_a_short_gap_nor_a_spike_is_lost_among_many_steps():
    points = [exact(1)] * 1000
    points[250], points[777] = Point(), exact(100)
    rows = drawing(chart_of(points))
    assert (rows[0], rows[-1]) == ("       █  ", "──*───────")


def test_a_map_of_many_cpus_keeps_the_busy_one():
    values = [math.nan] * 8 + [0] * 248
    values[100] = 5
    places = {str(cpu): cpu for cpu in range(256)}
    rows = drawing(chart_of([exact(5)] * 10, values, place_kind="cpu", places=places))
    assert [row[0] for row in rows[:-1]] == ["×", *"·" * 11, "█", *"·" * 19]


@pytest.mark.parametrize("points", [[Point(reason="why")], [exact(0)], [exact(-2), exact(1)]])
def test_charts_with_little_to_show(points):
    chart = chart_of(points)
    assert list(lines(chart, 40, 5)) and render(chart, "svg")


def test_ticks_keep_to_midnight_when_the_clocks_change(monkeypatch, cleanup):
    cleanup.callback(time.tzset)
    cleanup.enter_context(monkeypatch.context()).setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    start = time.mktime((2027, 3, 26, 12, 0, 0, 0, 0, -1))
    ticks = time_ticks(start, start + 4 * 86400, 5)
    assert list(ticks.values()) == [f"2027-03-{day}" for day in (27, 28, 29, 30)]
    assert {time.localtime(moment).tm_hour for moment in ticks} == {0}
