"""Recording, from `start --record` to what `pmcctl history` prints."""

import csv
import io
import time

import pytest

from tests.support import needs
from tests.support.daemon import eventually, states, values
from tests.support.users import ALICE, MEMBER

pytestmark = [needs.machine, needs.breakpoints]


def total(rows, event=0):
    return sum(values(row)[event] or 0 for row in rows)


@pytest.mark.parametrize("interval", ["1ms", "70ms", "1s", "1h"])
def test_the_intervals_sum_exactly_to_the_total(daemon, words, worker, interval):
    daemon.run("start", "page-faults", "cs", "--record", interval, "--name", "soft")
    daemon.run("start", words.spec(), "--record", interval)
    rounds = worker.do("steady 1 1300")
    assert values(daemon.json("stop")) == [rounds]
    assert total(daemon.lines("history")) == rounds
    final = daemon.json("stop", "soft")
    for how in ([], ["--total"], ["--step", "1s"]):
        rows = daemon.lines("history", "soft", *how)
        assert [total(rows, 0), total(rows, 1)] == values(final)
        assert sum(row["seconds"] for row in rows) == pytest.approx(final["seconds"])
        for cpu, value in final["events"][0]["per_cpu"].items():
            assert sum(row["events"][0]["per_cpu"][cpu] for row in rows) == value
        assert {state for row in rows for state in states(row)} == {"exact"}


def test_windows_steps_and_formats(daemon, words, worker, tmp_path):
    daemon.run("start", words.spec(), "--record", "10ms")
    worker.do("write 0 100", "sleep 100")
    middle = time.time()
    worker.do("sleep 100", "write 0 23", "sleep 50")
    assert total(daemon.lines("history")) == 123  # it has the newest ticks
    assert total(daemon.lines("history", "--until", middle)) == 100
    assert total(daemon.lines("history", "--since", middle, "--until", "now")) == 23
    assert total(daemon.lines("history", "--since", "-2h")) == 123
    assert "nothing was recorded" in daemon.run("history", "--until", "yesterday").stderr
    assert "--since" in daemon.refused("history", "--since", "01/02/2027", status=2)
    daemon.run("stop")

    for row in daemon.lines("history", "--step", "100ms")[:-1]:
        assert row["time"] % 0.1 < 0.05 or row["time"] % 0.1 > 0.09 or row["skipped"]
    table = daemon.run("history", env={"LINES": "20", "TZ": "EST5"}).stdout.splitlines()
    assert len(table) <= 20
    assert "EST" in table[0]
    rows = csv.DictReader(io.StringIO(daemon.run("history", "--csv", "--per", "cpu").stdout))
    assert sum(int(row["value"]) for row in rows) == 123
    parquet = pytest.importorskip("pyarrow.parquet")
    daemon.run("history", "--format", "parquet", "-o", tmp_path / "out")
    assert sum(parquet.read_table(tmp_path / "out")["value"].to_pylist()) == 123


def test_reusing_a_name_keeps_its_history_and_rm_deletes_it(daemon, words, worker):
    for specs in ([words.spec()], [words.spec(), "cs"]):
        daemon.run("start", *specs, "--record", "50ms")
        worker.do("write 0 10")
        daemon.run("stop")
    assert total(daemon.lines("history")) == 20
    assert "default" in daemon.run("status").stdout.partition("history")[2]
    daemon.run("rm", "default")
    assert "--record" in daemon.refused("history")


def test_a_process_can_be_recorded(daemon, words, worker):
    daemon.run("start", words.spec(), "-p", worker.pid, "--record", "10ms")
    worker.do("threads 4 100", "sleep 30")
    worker.begin("exit 0")
    eventually(lambda: not daemon.json("read")["running"])
    assert total(daemon.lines("history")) == 400


def test_a_bare_history_shows_the_baseline(make_daemon):
    daemon = make_daemon('measurements.baseline.record = "1s"', options=["--baseline"])
    (row, *_) = eventually(lambda: daemon.lines("history"))
    assert row["name"] == "baseline"
    assert daemon.json("read", "baseline")["owner"] == "system"


@needs.root
@pytest.mark.parametrize("interval", ["10ms", "1s"])
def test_the_first_column_sees_history_only_at_public_ticks(daemon, words, interval):
    daemon.run("start", "page-faults:u", "cs", "--record", interval, "--name", "r")
    daemon.run("start", "cs", "--record", interval, "--name", "secret", "--private")
    time.sleep(3.2)
    daemon.run("stop", "r")
    rows = daemon.lines("history", "root/r", user=ALICE)
    assert len(rows) >= 2
    assert all(row["seconds"] > 0.5 and "per_cpu" not in row["events"][0] for row in rows)
    assert total(rows) == values(daemon.json("read", "root/r", user=ALICE))[0]
    assert "group 61000" in daemon.refused("history", "root/r", "--step", "100ms", user=ALICE)
    assert "group 61000" in daemon.refused("history", "root/r", "--per", "cpu", user=ALICE)
    assert "no history" in daemon.refused("history", "root/secret", user=MEMBER)
    assert "secret" not in daemon.run("status", user=ALICE).stdout
    assert (
        total(daemon.lines("history", "root/r", user=MEMBER)) == values(daemon.json("read", "r"))[0]
    )
    assert "whole seconds" in daemon.refused("start", "cs", "--record", "10ms", user=ALICE)
