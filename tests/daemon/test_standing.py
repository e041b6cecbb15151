"""A standing measurement follows its cgroup through restarts of the service in it."""

import signal
import time

import pytest

from tests.support import needs
from tests.support.daemon import eventually, values

pytestmark = [needs.machine, needs.breakpoints]


def standing(words, cgroup):
    return f"""
        [measurements.web]
        events = ["{words.spec()}"]
        cgroup = "{cgroup}"
        record = "100ms"
    """


def serve(daemon, folder, make_worker, writes):
    """One life of the service, once it is being counted."""
    eventually(lambda: daemon.json("read", "web")["running"])
    worker = make_worker()
    (folder / "cgroup.procs").write_text(str(worker.pid))
    worker.do(f"write 0 {writes}")
    worker.close()


@pytest.mark.parametrize("prefix", ["", "/"], ids=["unit", "path"])
@pytest.mark.parametrize("down", ["a moment", "seconds", "across a restart"])
def test_totals_go_on_after_a_gap(make_daemon, words, cgroup, make_worker, prefix, down):
    daemon = make_daemon(standing(words, prefix + cgroup.name))
    serve(daemon, cgroup, make_worker, 100)
    cgroup.rmdir()
    removed = time.time()
    if down != "a moment":
        eventually(lambda: cgroup.name in " ".join(daemon.json("status")["problems"]))
    if down == "across a restart":
        daemon.restart(signal.SIGKILL)
    cgroup.mkdir()
    remade = time.time()
    serve(daemon, cgroup, make_worker, 23)

    reading = daemon.json("stop", "web")
    assert (values(reading), reading["events"][0]["state"]) == ([123], "partial")
    for moment in (removed, remade):
        assert any(gap["from"] <= moment <= gap["to"] for gap in reading["gaps"]), reading["gaps"]
    (total,) = daemon.client().history("web", total=True)
    assert (total.counts[0].value, total.counts[0].state) == (123, "partial")
    assert not daemon.json("status")["problems"]


def test_a_cgroup_may_come_after_the_daemon(make_daemon, words, cgroup, make_worker):
    cgroup.rmdir()
    daemon = make_daemon(standing(words, cgroup.name))
    time.sleep(2.5)
    assert daemon.log().count("system/web is not running") == 1
    cgroup.mkdir()
    eventually(lambda: not daemon.json("status")["problems"])
    serve(daemon, cgroup, make_worker, 7)
    assert values(daemon.json("read", "web")) == [7]


def test_one_that_root_stopped_stays_stopped(make_daemon, words, cgroup):
    daemon = make_daemon(standing(words, cgroup.name))
    daemon.run("stop", "web")
    time.sleep(2.5)
    assert not daemon.json("read", "web")["running"]
