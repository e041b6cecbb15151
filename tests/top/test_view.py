"""The screen, from made-up intervals."""

import re

import pytest

from pmcctl.cli.chart.glyphs import short
from pmcctl.cli.top.board import Board
from pmcctl.cli.top.heat import heat_map
from pmcctl.cli.top.view import screen
from pmcctl.snapshot import Snapshot
from pmcd.protocol.table import ABSENT, Sum, Table
from tests.export.made_up import about_of, event_of

STATUS = {"holder": None, "no_pmu": None, "pmus": [], "measurements": [], "caller": {}}
HALF = 0.5e9  # the intervals' length


def text_of(about, *sums, per_cpu=(), size=(80, 24)):
    tables = (Table(10**18, int(HALF), total, per_cpu) for total in sums)
    board = Board(about, 0.5).with_intervals(Snapshot(about, table.pack()) for table in tables)
    lines = screen(board, STATUS, 0, "", *size)
    assert len(lines) == size[1] and max(line.cell_len for line in lines) <= size[0]
    return "\n".join(line.plain for line in lines)


def exact(value):
    return Sum(value, value, HALF, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("total", "shown"),
    [
        (exact(6150), r" 12\.3k +12\.3k +█"),
        (exact(0), r" 0 +0 +·"),
        (Sum(1000, 1000, HALF / 2, HALF / 2, 0, 0, 50**2), r" ~2k +±5\.0% +~2k +█"),
        (Sum(10, 5, HALF / 2, HALF / 2, 0, 0, 20**2), r" ~20 +±42 +~20 +█"),
        (Sum(1000, 1000, HALF / 2, 0, HALF / 2, 0, 0), r" >2k +>2k +\*"),
        (Sum(0, 0, 0, 0, HALF, 0, 0), r" - +- +×"),  # noqa: RUF001
    ],
)
def test_each_state_looks_different_without_colour(total, shown):
    assert re.search(f"▶ e /s +{shown}\n", text_of(about_of([event_of("e")]), [total]))


def test_a_level_has_no_rate():
    about = about_of([event_of("margin", unit="C", level=True)])
    assert re.search("margin C +40 ", text_of(about, [exact(40)]))


def test_names_stay_text():
    scope = {"kind": "process", "pid": 1, "command": "[red]\x1b[2J"}
    shown = text_of(about_of([event_of("[/b]x")], scope=scope), [exact(1)])
    assert "[red]\\x1b[2J" in shown and "[/b]x" in shown


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (40, 12), (1, 1)])
@pytest.mark.parametrize("cpus", [1, 16, 256, 4096])
def test_it_fits(cpus, size):
    about = about_of([event_of(f"event-{n}") for n in range(12)], range(cpus))
    per_cpu = [ABSENT, *[1] * (12 * cpus - 1)]
    shown = text_of(about, [exact(cpus)] * 12, per_cpu=per_cpu, size=size)
    assert size[0] < 80 or ("q quit" in shown and "by CPU" in shown)


def test_the_map_puts_each_cpu_in_its_place():
    values = dict.fromkeys(range(256), 0) | {70: 100, 255: 1}
    del values[3]
    *grid, legend = (line.plain for line in heat_map(range(256), values, "", 80, 5))
    cells = "".join(line[4:] for line in grid).replace(" ", "")
    assert {cpu: cell for cpu, cell in enumerate(cells) if cell != "·"} == {
        3: "×",  # noqa: RUF001
        70: "█",
        255: "░",
    }
    assert "most: CPU 70, 100" in legend


def test_short_numbers():
    numbers = [0, 0.01234, 999.4, 999.6, 999_600, -1500, 2**64]
    assert list(map(short, numbers)) == ["0", "0.0123", "999", "1k", "1M", "-1.5k", "18.4E"]
