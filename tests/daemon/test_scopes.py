"""Processes, threads and cgroups."""

import os
import secrets
import subprocess
import time
from pathlib import Path

import pytest

from pmcctl import NotFound, OverLimit, UsageError
from tests.support import needs
from tests.support.daemon import eventually

pytestmark = [needs.tasks, needs.breakpoints]


def test_a_process_covers_its_old_and_new_threads_and_children_once(client, words, make_worker):
    worker, neighbour = make_worker(), make_worker()
    worker.do("park 50", "churn 3")
    measurement = client.start([words.spec()], pid=worker.pid)
    neighbour.do("write 0 999")
    worker.do("park 10", "wake 10", "threads 5 10", "forks 5 10", "write 0 1")
    (count,) = measurement.stop().counts
    assert (count.state, count.value, count.per_cpu) == ("exact", 701, None)


def test_threads_that_start_during_the_opening_are_neither_missed_nor_doubled(
    client, words, worker
):
    for _ in range(5):
        worker.begin("park 150")
        measurement = client.start([words.spec(), "faults:u"], pid=worker.pid)
        worker.finish()
        worker.do("wake 1")
        threads = len(os.listdir(f"/proc/{worker.pid}/task")) - 1
        assert measurement.stop().events[words.spec()] == threads


def test_a_thread_is_counted_alone(client, words, worker):
    tid = worker.do("park 3")
    measurement = client.start([words.spec()], tid=tid)
    main = client.start([words.spec()], tid=worker.pid)
    worker.do("wake 40", "write 0 7", "threads 2 5")
    assert (measurement.stop().events[words.spec()], main.stop().events[words.spec()]) == (40, 7)
    with pytest.raises(UsageError, match=f"-t {tid}"):
        client.start([words.spec()], pid=tid)


@pytest.mark.parametrize("scope", ["pid", "tid"])
def test_it_ends_with_its_target_and_keeps_the_final_values(daemon, client, words, worker, scope):
    client.start([words.spec()], name="kept", **{scope: worker.pid})
    worker.do("write 0 64")
    worker.begin("exit 0")
    eventually(lambda: daemon.counters() == 0)
    final = client.read("kept")
    assert (final.running, final.events[words.spec()]) == (False, 64)
    assert "ended" in final.ended
    with pytest.raises(NotFound):
        client.start([words.spec()], pid=worker.pid)


def test_a_process_is_multiplexed_and_its_sleep_is_not_scaled_up(client, words, worker):
    measurement = client.start(words.specs(8), pid=worker.pid)
    time.sleep(0.3)
    assert {(c.state, c.value) for c in measurement.snapshot().counts} == {("exact", 0)}
    rounds = worker.do("steady 8 1500")
    worker.do("sleep 1000")
    for count in measurement.stop().counts:
        assert count.state == "estimated"
        assert abs(count.value - rounds) <= max(2 * count.error, 0.1 * rounds)


@needs.machine
def test_a_cgroup_that_was_busy_when_last_counted_is_still_exact(client, cgroup):
    """The kernel may then let the cgroup's clock run on, although no task of it does."""
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy:
        (cgroup / "cgroup.procs").write_text(str(busy.pid))
        for _ in range(3):
            with client.start(["page-faults"], cgroup=cgroup) as measurement:
                eventually(lambda own=measurement: own.snapshot().table.sums[0].running)
        busy.kill()
    with client.start(["page-faults"], cgroup=cgroup) as measurement:
        (count,) = measurement.snapshot().counts
    assert (count.state, count.value) == ("exact", 0)


@needs.machine
def test_a_cgroup_by_path_or_unit_name(daemon, client, words, make_worker, make_cgroup):
    folder, inside, outside = make_cgroup(), make_worker(), make_worker()
    (folder / "cgroup.procs").write_text(str(inside.pid))
    names = (f"/{folder.name}", folder, folder.name, folder.stem)
    measurements = [client.start([words.spec(), "cs"], cgroup=name) for name in names]
    inside.do(f"cpu {needs.CPUS[-1]}", "forks 2 100")
    outside.do("write 0 999")
    late = client.start([words.spec(1)], cgroup=folder)
    inside.do("write 1 5")
    assert late.stop().events[words.spec(1)] == 5
    for measurement in measurements:
        count = measurement.snapshot().counts[0]
        assert (count.state, count.value, count.per_cpu[needs.CPUS[-1]]) == ("exact", 200, 200)
    inside.close()
    folder.rmdir()
    assert measurements[0].snapshot().ended == "the cgroup ended"
    eventually(lambda: daemon.counters() == 0)
    with pytest.raises(NotFound, match="no cgroup"):
        client.start(["cs"], cgroup=folder)
    with pytest.raises(UsageError):
        client.start(["cs"], cgroup="../../etc")


@needs.machine
def test_a_cgroup_is_multiplexed_beside_the_machine(client, words, worker, make_cgroup):
    folder = make_cgroup()
    (folder / "cgroup.procs").write_text(str(worker.pid))
    worker.do(f"cpu {needs.CPUS[-1]}")
    scoped, whole = client.start(words.specs(5), cgroup=folder), client.start(words.specs(6))
    rounds = worker.do("steady 6 2000")
    for count in [*scoped.stop().counts, *whole.stop().counts]:
        assert count.state == "estimated"
        assert abs(count.value - rounds) <= max(2 * count.error, 0.15 * rounds)


@needs.machine
def test_after_a_thousand_cgroups_come_and_go_nothing_is_left(daemon, client, make_cgroup):
    parent = make_cgroup()
    client.status()
    baseline = daemon.descriptors()
    for batch in range(5):
        folders = [Path(parent, f"{batch}-{number}") for number in range(200)]
        for folder in folders:
            folder.mkdir()
            client.start(["cs"], cgroup=folder)
        for folder in folders:
            folder.rmdir()
        eventually(lambda: not any(about["running"] for about in client.status()["measurements"]))
    eventually(lambda: daemon.descriptors() == baseline)


@needs.machine
def test_a_cgroup_whose_path_is_not_text_can_be_kept(daemon, client, make_cgroup):
    parent = make_cgroup(f"pmc-test-{secrets.token_hex(4)}-\udcff")
    unit = make_cgroup(f"{parent.name}/pmc-test-{secrets.token_hex(4)}.service")
    measurement = client.start(["cs"], cgroup=unit.name, name="kept")
    daemon.restart()
    assert measurement.snapshot().running


@needs.machine
def test_the_number_of_counted_cgroups_is_capped(client, make_cgroup):
    parent = make_cgroup()
    *folders, extra = (make_cgroup(f"{parent.name}/{number}") for number in range(501))
    for folder in folders:
        client.start(["cs"], cgroup=folder)
    with pytest.raises(OverLimit, match="500 cgroups"):
        client.start(["cs"], cgroup=extra)
    assert client.start(["faults"], cgroup=folders[0]).snapshot().running
