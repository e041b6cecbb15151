"""Users against each other: fair shares, the first column's limits, and reservations."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pmcd.errors import Busy, Denied
from tests.sim.events import FAULTS, PORTABLE, raw, specs
from tests.sim.rig import assert_near_truth, recovered, steady_span, without_capabilities
from tests.support import needs
from tests.support.daemon import eventually
from tests.support.users import ALICE, BOB, MEMBER

WAIT_FOR_INPUT = [sys.executable, "-Sc", "print(flush=True); input()"]


def reasons(snapshot):
    return " ".join(gap["reason"] for gap in snapshot.gaps)


@needs.root
@pytest.mark.parametrize("few_first", [True, False])
def test_200_events_do_not_starve_another_users_two(rig, few_first):
    member = rig.client_of(MEMBER)
    few = rig.count(raw(2), client=member) if few_first else None
    many = rig.root.start(specs(raw(200, first=2)))
    few = few or rig.count(raw(2), client=member)
    few.wait(0.1)
    few.assert_exact()
    assert any(count.value for count in many.snapshot().counts)


@needs.root
def test_two_greedy_users_get_equal_time(rig):
    eight = rig.client_of(MEMBER).start(specs(raw(8)))
    many = rig.root.start(specs(raw(32, first=8)))
    firsts = eight.snapshot(), many.snapshot()

    def fair():
        spans = (m.snapshot() - first for m, first in zip((eight, many), firsts, strict=True))
        held = [sum(count.coverage for count in span.counts) for span in spans]
        return all(1.6 < counters < 2.4 for counters in held)

    steady_span(many, 0.3)
    assert eventually(fair)


@needs.root
def test_ordinary_users_share_half_and_see_no_raw_counts(make_rig):
    rig = make_rig(cpus=1)
    machine = rig.machine
    alice = rig.client_of(ALICE).start(specs(PORTABLE[:3]), name="a")
    machine.world.contexts[0].peak = 0
    rig.client_of(BOB).start(specs(PORTABLE[3:5]))
    snapshot = alice.snapshot()
    assert machine.world.contexts[0].peak <= 2
    for count in snapshot.counts:
        assert (count.raw, count.per_cpu) == (None, None)
    assert [total.raw for total in snapshot.table.sums] == [t.value for t in snapshot.table.sums]
    assert all("raw" not in event for event in rig.json("read", "a", user=ALICE)["events"])
    assert_near_truth(machine, snapshot, PORTABLE[:3])


@needs.root
def test_ordinary_users_never_displace_others(rig):
    alice = rig.client_of(ALICE)
    three = rig.count(raw(3))
    theirs = alice.start(specs(PORTABLE[:3]))
    three.assert_exact()
    fourth = rig.count(raw(1, first=3))
    with pytest.raises(Denied, match="group pmc"):
        alice.start(PORTABLE[4].spec)
    fourth.wait(0.05)
    three.assert_exact()
    fourth.assert_exact()
    assert "exact" not in {count.state for count in theirs.snapshot().counts}


@needs.root
def test_an_ordinary_users_process_does_not_displace_others(rig, make_worker):
    worker = make_worker(prefix=without_capabilities(ALICE))
    rig.machine.run(worker.pid, 0)
    three = rig.count(raw(3))
    theirs = rig.client_of(ALICE).start(specs(PORTABLE[:4]), pid=worker.pid)
    span = steady_span(theirs, 0.1)
    assert_near_truth(rig.machine, span, PORTABLE[:4], [rig.machine.task(worker.pid)])
    three.assert_exact()


@needs.root
def test_ordinary_users_get_nothing_from_under_ten_slices_a_second(rig):
    alice = rig.client_of(ALICE)
    theirs = rig.root.start([*specs(PORTABLE[:2]), *specs(raw(118))], name="thin")
    seen = alice.measurement("root/thin")

    def withheld():
        """On a loaded machine a slice can run on for long enough to be shown."""
        first = seen.read()
        span = seen.snapshot() - first
        assert all(count.value is None or count.coverage >= 0.1 for count in span.counts)
        return span.seconds and not any(count.value for count in span.counts) and span

    snapshot = eventually(withheld)
    assert [(count.value, count.state) for count in snapshot.counts] == [(None, "not-counted")] * 2
    assert not any(total.value or total.raw for total in snapshot.table.sums)
    assert "ten slices" in snapshot.counts[0].reason
    assert any(count.value for count in theirs.snapshot().counts)


@needs.root
def test_ordinary_users_cannot_reserve(rig):
    alice = rig.client_of(ALICE)
    for option in ("exact", "exclusive"):
        with pytest.raises(Denied, match="group"):
            alice.start(PORTABLE[0].spec, **{option: True})
    with pytest.raises(Denied, match="group"):
        alice.reserve()
    assert rig.machine.held() == 0


def test_exact_keeps_its_counters_or_is_refused_at_once(rig):
    crowd = rig.count(raw(10))
    pinned = rig.count(raw(2), exact=True)
    rig.root.start(specs(raw(30, first=10))).stop()
    with pytest.raises(Busy, match="--exact"):
        rig.root.start(specs(raw(3, first=2)), exact=True)
    assert_near_truth(rig.machine, steady_span(crowd.measurement, 0.1), crowd.events)
    crowd.read()
    pinned.assert_exact()


def test_a_refused_exact_leaves_others_exact(rig):
    rig.machine.never_rotate()
    rig.machine.hold(1)
    tally = rig.count(raw(2))
    with pytest.raises(Busy):
        rig.root.start(specs(raw(4, first=2)), exact=True)
    tally.assert_exact()


def test_exact_of_an_event_that_is_counted_already_leaves_it_exact(rig):
    tally = rig.count(raw(2))
    pinned = rig.count(raw(2), exact=True)
    pinned.wait(0.02)
    pinned.assert_exact()
    pinned.measurement.stop()
    tally.assert_exact()


def test_exact_reports_a_gap_when_its_counters_are_taken_and_recovers(rig):
    pinned = rig.count(raw(3), exact=True)
    pinned.wait(0.01)
    pinned.assert_exact()
    rig.machine.hold(2)
    pinned.wait(0.01)
    assert "partial" in pinned.states()
    assert "tool" in reasons(pinned.last)
    rig.machine.hold(0)
    assert recovered(pinned.measurement)
    assert set(pinned.states()) == {"exact", "partial"}


def test_exclusive_takes_the_whole_pmu_and_gives_it_back(rig):
    others = rig.count([*raw(2), FAULTS])
    others.wait(0.01)
    mine = rig.count(raw(4, first=1), exclusive=True)
    mine.wait(0.02)
    mine.assert_exact()
    assert "exclusive" in rig.root.status()["holder"]
    with pytest.raises(Busy, match="reserved"):
        rig.root.start(raw(1)[0].spec)
    mine.measurement.stop()
    states = others.states()
    assert (states[0], states[2]) == ("partial", "exact")
    assert "exclusive" in reasons(others.last)
    assert recovered(others.measurement)


@pytest.mark.parametrize("killed", [False, True])
def test_reserve_empties_the_pmu_before_its_command_and_takes_it_back(rig, worker, killed):
    rig.machine.run(worker.pid, 0)
    tallies = [rig.count([FAULTS, *raw(6)]), rig.count([FAULTS, *raw(1)], pid=worker.pid)]
    steady_span(tallies[0].measurement)
    with rig.popen("reserve", "--", *WAIT_FOR_INPUT, stdin=-1) as process:
        assert process.stdout.readline() == "\n"
        assert not [event for event in rig.machine.events() if event.pmu and event.active]
        assert "reserve" in rig.root.status()["holder"]
        tallies[0].wait(0.02)
        if killed:
            process.send_signal(signal.SIGKILL)
            eventually(lambda: not rig.root.status()["holder"])
        process.communicate("\n")
    assert process.returncode == (-signal.SIGKILL if killed else 0)
    for tally in tallies:
        assert all(not total.lost for total in steady_span(tally.measurement).table.sums)
        assert tally.states() == ["exact"] + ["partial"] * (len(tally.events) - 1)
        assert "reserve" in reasons(tally.last)


def test_gaps_end_with_a_measurement_that_is_stopped_during_a_reservation(rig):
    clients = [rig.client() for _ in range(8)]
    with ThreadPoolExecutor(len(clients) + 1) as threads:
        for _ in range(10):
            running = [c.start(specs(raw(2)), name=f"m{n}") for n, c in enumerate(clients)]
            reserving = threads.submit(rig.root.reserve)
            list(threads.map(lambda measurement: measurement.stop(), running))
            stopped = time.time()
            for measurement in running:
                assert all(gap["to"] <= stopped for gap in measurement.read().gaps)
            reserving.result().close()
            eventually(lambda: not rig.root.status()["holder"])


def test_reserve_is_refused_while_someone_holds_exact_counters(rig):
    pinned = rig.count(raw(1), exact=True)
    assert "--exact" in rig.refused("reserve", "--", "true", status=125)
    pinned.assert_exact()


@needs.root
def test_a_members_hold_lapses(make_rig):
    rig = make_rig(config='access.group.reserve = "300ms"')
    member, others = rig.client_of(MEMBER), rig.count(raw(2))
    hold = member.reserve()
    assert hold.receive()["expired"]
    hold.close()
    assert recovered(others.measurement)

    with member.start(specs(raw(2, first=2)), exclusive=True):
        assert recovered(others.measurement)
        assert not rig.root.status()["holder"]

    pinned = rig.count(raw(4, first=4), client=member, exact=True)
    eventually(lambda: not any(event.attr.pinned for event in rig.machine.events()))
    for tally in (others, pinned):
        assert_near_truth(rig.machine, steady_span(tally.measurement, 0.05), tally.events)
        tally.read()
