"""The application, driven by Textual's pilot, with real daemons."""

import asyncio
import re
import signal
import time
from contextlib import closing

import pytest

from pmcctl.cli.chart.points import event_point
from pmcctl.cli.commands import top
from pmcctl.cli.top.app import Top
from pmcctl.cli.top.follower import Follower
from tests.sim.events import CYCLES, INSTRUCTIONS
from tests.support import needs
from tests.support.daemon import PATIENCE
from tests.support.users import ALICE


class Screen:
    def __init__(self, pilot, follower):
        self.pilot, self.follower = pilot, follower

    @property
    def text(self):
        return "\n".join(line.plain for line in self.pilot.app.lines)

    async def shows(self, pattern):
        until = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.text)):
            assert time.monotonic() < until, f"no {pattern!r} in\n{self.text}"
            await asyncio.sleep(0.02)
        return found


def drive(client, *words):
    """Runs the decorated function on `pmcctl top WORDS`, in 80x24."""

    async def run(script):
        options = top.parser().parse(list(map(str, words)))
        begin, remark = top.subject(client, options)
        follower = Follower(client, begin, options.interval)
        try:
            async with Top(follower, remark).run_test(size=(80, 24)) as pilot:
                await script(Screen(pilot, follower))
        finally:
            follower.close()
            for thread in follower.threads:
                thread.join()

    return lambda script: asyncio.run(run(script))


@needs.breakpoints
def test_a_known_workload_until_its_process_ends(daemon, words, worker, monkeypatch):
    counted = []

    def noting(interval, index):
        point = event_point(interval, index)
        counted.append(point.value * interval.seconds)
        return point

    monkeypatch.setattr("pmcctl.cli.top.board.event_point", noting)

    @drive(daemon.client(reconnect=0), "-e", words.spec(), "-p", worker.pid, "-I", "100")
    async def _(screen):
        await screen.shows(r"▶ mem:\S+ /s +0 +0 +·")
        await screen.shows("No CPU map: a process")
        worker.do("write 0 500")
        await screen.shows(r"█[▁-█]*·")
        (row,) = screen.follower.board.rows
        assert {point.state for point in row.points} == {"exact"}
        worker.close()
        await screen.shows("ended: the process ended")
        await screen.shows(r"▶ mem:\S+ /s +- ")
        assert sum(counted) == pytest.approx(500)


@needs.machine
def test_an_outage_is_a_gap_and_counting_goes_on(daemon):
    @drive(daemon.client(reconnect=0), "-I", "100")
    async def _(screen):
        await screen.shows(r"page-faults:uk /s +\d")
        daemon.stop(signal.SIGKILL)
        await screen.shows("no values since .*: the daemon was down")
        assert re.search(r"page-faults:uk /s +- ", screen.text) and "by CPU" not in screen.text
        daemon.start()
        await screen.shows(r"page-faults:uk /s +\d.*×[·▁-█]")  # noqa: RUF001
        await screen.shows("gap of .*: the daemon was down")


def test_256_cpus_metrics_and_the_holder(make_rig):
    rig = make_rig(cpus=256)
    rig.machine.set_speed(0)
    client = rig.client(reconnect=0)

    @drive(client, "-I", "200")
    async def _(screen):
        await screen.shows(r"▶ cycles:uk /s +0 ")
        await screen.pilot.press("down")
        await screen.shows("instructions:uk /s, by CPU")
        lines = re.findall(r"(?m)^ *\d+ ((?:[·░▒▓█]{8} ?)+)$", screen.text)
        assert "".join(lines).replace(" ", "") == "·" * 256
        rig.machine.set_speed(1)
        truth = [
            sum(rig.machine.rate(event._replace(modes=3), cpu) for cpu in rig.machine.cpus)
            for event in (INSTRUCTIONS, CYCLES)
        ]
        await screen.shows(rf"ipc\S* insn per cycle +{truth[0] / truth[1]:.3g} ")
        await screen.shows(r"most: CPU \d+")
        await screen.shows("cpu: 4 counters")
        with closing(rig.root.reserve()):
            screen.follower.status = client.status()
            await screen.shows(r"\w+ has reserved the PMU")
            await screen.shows(r"instructions:uk /s +- ")
        await screen.pilot.resize_terminal(20, 5)
        await screen.pilot.press("pagedown", "pagedown", "pageup")


@needs.root
def test_an_ordinary_user_gets_totals_and_is_told_why(make_rig):
    rig = make_rig()
    rig.root.start("page-faults:u", name="secret", private=True)
    rig.root.start("page-faults:u", name="open")

    @drive(rig.client_of(ALICE))
    async def _(screen):
        await screen.shows(r"cycles:u /s +~\S+ +±")  # four events on half of four counters
        assert "No CPU map: only root and group" in screen.text
        assert "root/open" in screen.text and "secret" not in screen.text


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 1, "needs a terminal; `pmcctl watch`"),
        (["web", "-e", "cs"], 2, "NAME"),
        (["-I", "1"], 2, "10ms"),
    ],
)
def test_refusals(words, status, message, make_daemon):
    assert message in make_daemon(start=False).refused("top", *words, status=status)
