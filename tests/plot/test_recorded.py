"""Plots of what real daemons recorded."""

import math
import time
from xml.etree import ElementTree

import numpy
import pytest

from pmcctl import OverLimit
from pmcctl.cli.plot import gather as gathering
from pmcctl.cli.plot.gather import Wish, gather
from pmcctl.cli.plot.picture import figure
from tests.sim.events import CYCLES, INSTRUCTIONS, PORTABLE, specs
from tests.support import needs
from tests.support.daemon import eventually
from tests.support.users import ALICE


def await_rows(client, name, rows=2):
    since = time.time()
    eventually(lambda: sum(row.time > since for row in client.history(name)) >= rows)


def drawn(axes):
    """The start, end and height of each level piece of the curves, and the area under them."""
    pieces = []
    for line in axes.lines:
        corners = [corner for corner in line.get_xydata() if not math.isnan(corner[1])]
        pieces += [(a[0], b[0], a[1]) for a, b in zip(corners[::2], corners[1::2], strict=True)]
    return pieces, sum((end - start) * height for start, end, height in pieces)


def shaded(axes, label):
    paths = [path for c in axes.collections if c.get_label() == label for path in c.get_paths()]
    return [path.get_extents() for path in paths]


@needs.machine
@needs.breakpoints
def test_a_known_workload_with_a_restart(daemon, words, worker, tmp_path):
    client, cpu = daemon.client(), needs.CPUS[-1]
    client.start([words.spec(), "page-faults:u"], name="web", record=0.05)
    worker.do(f"cpu {cpu}", "write 0 1000")
    await_rows(client, "web")
    daemon.stop()
    down = time.time()
    worker.do("write 0 77")
    daemon.start()
    worker.do("write 0 234")
    await_rows(client, "web")
    client.stop("web")

    axes = figure(gather(client, Wish("web"), 10_000)).axes[0]
    pieces, area = drawn(axes)
    assert area == pytest.approx(1234, rel=0.02)
    assert not any(start < down < end for start, end, _ in pieces)
    assert any(box.x0 < down < box.x1 for box in shaded(axes, "gap"))
    assert numpy.isnan(axes.lines[0].get_ydata()).any()

    for step in None, 0.2, 3600:
        chart = gather(client, Wish("web", step=step, rate=False), 600)
        assert sum(height for *_, height in drawn(figure(chart).axes[0])[0]) == 1234
        # A step with the outage in it must not pass for a whole one.
        assert {s.state for s in chart.panels[0].steps if s.start < down < s.end} <= {"partial"}

    chart = gather(client, Wish("web", rate=False, per="cpu"), 600)
    grid = figure(chart).axes[0].collections[-1].get_array().reshape(len(chart.places), -1)
    assert grid[list(chart.places).index(str(cpu))].sum() == grid.sum() == 1234

    text = daemon.run("plot", "web", "--since", "-1min", "-e", "PAGE-FAULTS").stdout
    assert "page-faults:u (/s)" in text and "mem:" not in text
    assert "the daemon was not running" in text and "× gap" in text  # noqa: RUF001
    assert daemon.run("plot", "web", env={"PYTHONIOENCODING": "ascii"}).stdout.isascii()
    daemon.run("plot", "web", "--per", "cpu", "-o", tmp_path / "web.PNG")
    assert (tmp_path / "web.PNG").read_bytes().startswith(b"\x89PNG")

    assert "-e takes mem:" in daemon.refused("plot", "web", "-e", "cycles")
    assert "there is history from" in daemon.refused("plot", "web", "--until", "-1d")
    assert ".png" in daemon.refused("plot", "web", "-o", tmp_path / "web.jpg", status=2)


def test_estimates_have_bands_that_hold_the_truth(make_rig):
    rig = make_rig(counters=2)
    rig.root.start(specs([CYCLES, INSTRUCTIONS, *PORTABLE[:2]]), name="web", record=0.2)
    await_rows(rig.root, "web", 4)
    rig.root.stop("web")
    chart = gather(rig.root, Wish("web", events=["cycles"], metrics=["ipc"]), 600)
    assert [panel.name for panel in chart.panels] == ["cycles:u", "ipc:u"]
    cycles, instructions = (
        sum(rig.machine.rate(event, cpu) for cpu in rig.machine.cpus)
        for event in (CYCLES, INSTRUCTIONS)
    )
    bands = shaded(figure(chart).axes[1], "95% interval")
    assert min(box.y0 for box in bands) < instructions / cycles < max(box.y1 for box in bands)


@needs.root
def test_another_user_gets_totals_by_the_second(daemon, client):
    client.start("page-faults:u", name="web", record=0.1)
    client.start("page-faults:u", name="secret", record=0.1, private=True)
    text = eventually(lambda: daemon.run("plot", "root/web", user=ALICE, status=None).stdout)
    assert "in steps of 1 s" in text and "page-faults:u (/s)" in text
    assert "group" in daemon.refused("plot", "root/web", "--per", "cpu", user=ALICE)
    assert "no history" in daemon.refused("plot", "root/secret", user=ALICE)


@needs.tasks
def test_names_stay_text(daemon, client, make_worker, words, tmp_path):
    odd = tmp_path / "$x^{$<b>\x1b"
    odd.symlink_to(words.command()[0])
    worker = make_worker(prefix=["sh", "-c", 'shift; exec "$0" "$@"', str(odd)])
    client.start("page-faults:u", name="default", pid=worker.pid, record=0.05)
    await_rows(client, "default")
    daemon.run("plot", "-o", tmp_path / "plot.svg")
    drawing = "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    for text in drawing, daemon.run("plot").stdout:
        assert "($x^{$<b>\\x1b)" in text


@needs.tasks
def test_the_size_is_bounded(client, worker, monkeypatch):
    monkeypatch.setattr(gathering, "MOST_STEPS", 30)
    with client.start("page-faults:u", name="web", pid=worker.pid, record=0.002):
        await_rows(client, "web", 40)
    assert len(gather(client, Wish("web"), 20).panels[0].steps) <= 21
    with pytest.raises(OverLimit, match="--step"):
        gather(client, Wish("web", step=0.002), 20)
    # The newest recording's interval is no guide to how many rows an older one has.
    with client.start("task-clock page-faults:u", name="web", pid=worker.pid, record=60):
        pass
    assert len(gather(client, Wish("web"), 20).panels[1].steps) <= 4
