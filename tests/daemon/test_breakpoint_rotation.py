"""The multiplexer on real silicon: more breakpoints than there are registers."""

import os
import platform
import subprocess
import time

import pytest

from pmcctl import Busy, OverLimit
from tests.support import needs
from tests.support.daemon import PMCD, eventually

pytestmark = [
    needs.machine,
    needs.breakpoints,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it assumes four registers"),
]


def states(snapshot):
    return [count.state for count in snapshot.counts]


def test_twelve_breakpoints_come_close_and_never_fall(client, words, worker):
    worker.do(f"cpu {needs.CPUS[-1]}")
    measurement = client.start([*words.specs(12), words.spec(99), "page-faults"])
    worker.begin("steady 12 4000")
    before = [0] * 14
    for _ in range(300):
        time.sleep(0.01)
        now = [count.value or 0 for count in measurement.snapshot().counts]
        assert all(later >= earlier for earlier, later in zip(before, now, strict=True))
        before = now
    rounds = worker.finish()
    *watched, unwritten, software = measurement.stop().counts
    for count in watched:
        assert (count.state, count.raw < count.value) == ("estimated", True)
        assert 0.15 < count.coverage < 0.4
        assert abs(count.value - rounds) <= max(2 * count.error, 0.05 * rounds)
    assert (unwritten.raw, unwritten.value) == (0, 0)
    assert software.state == "exact"


def test_what_fits_is_exact_before_and_after_an_overcommit(client, words, worker):
    mine = client.start(words.specs(4))
    worker.do("rounds 4 100")
    assert list(mine.snapshot().events.values()) == [100] * 4
    with client.start(words.specs(9)):
        time.sleep(0.2)
        assert set(states(mine.snapshot())) == {"estimated"}
    time.sleep(1.1)  # the estimate of the last hole settles
    before = mine.snapshot()
    worker.do("rounds 4 50")
    spent = mine.snapshot() - before
    assert (states(spent), list(spent.events.values())) == (["exact"] * 4, [50] * 4)


def test_a_short_measurement_goes_by_its_own_slices(client, words, worker):
    client.start(words.specs(12))
    worker.do("steady 12 300")
    for pause in (0, 0.005, 0.05):
        short = client.start(words.specs(12))
        time.sleep(pause)
        for count in short.stop().counts:
            assert count.value == 0 or (count.state == "not-counted" and count.reason)


def test_modes_and_braces(client, words, worker):
    specs = [*(words.spec(word, "uk") for word in range(3)), "{" + ",".join(words.specs(2)) + "}"]
    measurement = client.start([*specs, words.spec(3), words.spec(4)])
    rounds = worker.do("steady 5 1000")
    counts = measurement.stop().counts
    assert all(abs(count.value - rounds) <= max(2 * count.error, 0.2 * rounds) for count in counts)
    assert counts[3].coverage == pytest.approx(counts[4].coverage, abs=0.01)
    with pytest.raises(Exception, match="braces"):
        client.start(["{" + ",".join(words.specs(5)) + "}"])


def test_exact_keeps_its_registers_or_is_refused(client, words, worker):
    exact = client.start(words.specs(3), exact=True)
    crowd = client.start(words.specs(8))
    with pytest.raises(Busy, match="--exact"):
        client.start([words.spec(20), words.spec(21)], exact=True)
    with pytest.raises(Busy, match="--exact"):
        client.reserve()
    rounds = worker.do("steady 8 300")
    assert states(crowd.stop()) == ["exact"] * 3 + ["estimated"] * 5
    assert list(exact.stop().events.values()) == [rounds] * 3


@needs.tool("perf")
def test_reserve_hands_the_registers_over_and_takes_them_back(daemon, client, words, worker):
    mine = client.start([*words.specs(4), "cs"])
    worker.do("rounds 4 10")
    four = ",".join(words.specs(4)).replace("/8", "")
    perf = ["perf", "stat", "-a", "-x,", "-e", four, *words.command("rounds 4 500")]
    assert daemon.run("reserve", "--", *perf).stderr.count("500,") == 4
    worker.do("rounds 4 10")
    reading = mine.snapshot()
    assert states(reading) == ["partial"] * 4 + ["exact"]
    assert list(reading.events.values())[:4] == [20] * 4
    assert ["reserve" in gap["reason"] for gap in reading.gaps] == [True]
    daemon.run("reserve", "sh", "-c", "exit 3", status=3)

    with daemon.popen("reserve", "sh", "-c", "echo; read x", stdin=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "root has reserved" in daemon.run("status").stdout
        assert "reserved" in daemon.refused("start", words.spec(9))
        holder.kill()
        eventually(lambda: not client.status()["holder"])
    before = mine.snapshot()
    worker.do("rounds 4 7")
    assert list((mine.snapshot() - before).events.values())[:4] == [7] * 4


def test_exclusive_gives_others_a_gap(client, words, worker):
    mine = client.start([words.spec(9)])
    with client.start(words.specs(4), exclusive=True) as alone:
        worker.do("rounds 4 30")
        assert list(alone.snapshot().events.values()) == [30] * 4
    assert "--exclusive" in mine.stop().gaps[0]["reason"]


@needs.tool("perf")
def test_registers_that_another_tool_frees_are_taken_back(client, words):
    two = ",".join(words.specs(2)).replace("/8", "")
    command = ["perf", "stat", "-a", "-o", os.devnull, "-e", two, "sh", "-c", "echo; read x"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        client.start(words.specs(4))
        assert client.status()["pmus"][0]["turns"] == 2
    eventually(lambda: client.status()["pmus"][0]["resident"] == 4)


@needs.root
@needs.two_cpus
def test_a_cpu_held_by_a_real_time_task_stalls_nothing(client, words, make_worker):
    first, held = needs.CPUS[0], needs.CPUS[-1]
    if subprocess.run(["chrt", "-f", "1", "true"], capture_output=True).returncode:
        pytest.skip("real-time priority is not allowed here")
    hog, other = make_worker(prefix=["chrt", "-f", "50"]), make_worker()
    hog.do(f"cpu {held}")
    other.do(f"cpu {first}")
    measurement = client.start(words.specs(12))
    for worker in (hog, other):
        worker.begin("steady 12 1500")
    rounds = {held: hog.finish(), first: other.finish()}
    for count in measurement.stop().counts:
        assert count.state == "estimated"
        for cpu, truth in rounds.items():
            assert abs(count.per_cpu[cpu] - truth) <= max(2 * count.error, 0.2 * truth)


def test_a_stop_that_finds_no_descriptor_to_replan_with_harms_nothing(make_daemon, words, worker):
    limit = 200 + 20 * len(needs.CPUS)
    checking = ["env", "MALLOC_PERTURB_=165", "prlimit", f"--nofile={limit}:{limit}"]
    daemon = make_daemon(program=[*checking, *PMCD])
    client, fillers = daemon.client(), []
    first, second = client.start(words.specs(6)), client.start(words.specs(12)[6:])
    with pytest.raises(OverLimit):
        while True:
            fillers.append(client.start(["cs"], tid=worker.pid))
    second.stop()
    time.sleep(0.3)
    for filler in fillers:
        filler.stop()
    eventually(lambda: client.status()["pmus"][0]["turns"] == 2)
    assert set(states(first.stop())) == {"estimated"}
