"""Each call at the seam fails in turn. `Tally.read` holds every number against the truth."""

import errno
import itertools
from contextlib import suppress

import pytest

from pmcd.errors import Error
from tests.sim.events import FAULTS, SWITCHES, raw, specs
from tests.sim.rig import recovered, steady_span
from tests.support import needs
from tests.support.daemon import eventually

ERRORS = {
    "open": [errno.EMFILE, errno.ENOMEM, errno.EBUSY, errno.EACCES, errno.ENODEV],
    "close": [errno.EIO, errno.EINTR],
    "read": [errno.EIO, errno.ENOMEM, errno.ENOSPC],
    "ioctl": [errno.EIO, errno.EINVAL],
    "map": [errno.EPERM],
}
MOST_CALLS = 150  # rotation makes calls for as long as it runs


def assert_moves(tally):
    """It is counting again."""
    recovered(tally.measurement, exact=False)
    before = [count.raw or 0 for count in tally.read().counts]
    eventually(
        lambda: all((c.raw or 0) > n for c, n in zip(tally.read().counts, before, strict=True))
    )


def live_through(rig, call, error, after, events, **options):
    """Returns whether the failure came."""
    machine = rig.machine
    bystander = rig.count([FAULTS, *raw(1)])
    held = machine.held()
    machine.fail(call, error, after=after)
    try:
        tally = rig.count(events, **options)
    except Error:
        assert not machine.mend()
        assert len([m for m in rig.root.status()["measurements"] if m["running"]]) == 1
        assert_moves(bystander)
        assert machine.held() == held
    else:
        tally.read()
        assert len(list(tally.measurement.watch(0.002, count=2, latency=0.002))) == 2
        tally.read()
        if not machine.pending() and "pid" not in options:
            assert_moves(tally)
        with machine.still():
            tally.measurement.stop()
            tally.read()
    missed = machine.mend()
    assert_moves(bystander)
    bystander.measurement.stop()
    eventually(lambda: machine.held() == 0)
    return not missed


@pytest.mark.parametrize("scope", ["resident", "rotating", "exact", "process"])
def test_every_call_fails_in_turn(make_rig, worker, scope):
    rig = make_rig(cpus=needs.CPUS[:1] if scope == "rotating" else 2)
    rig.machine.run(worker.pid, rig.machine.cpus[0])
    events = [SWITCHES, *raw(6 if scope == "rotating" else 2)]
    options = {"exact": {"exact": True}, "process": {"pid": worker.pid}}.get(scope, {})
    rig.root.start(specs(events), **options).stop()
    failures = 0
    for call, errors in ERRORS.items():
        for after, error in zip(range(MOST_CALLS), itertools.cycle(errors)):
            print(call, errno.errorcode[error], "after", after)
            if not live_through(rig, call, error, after, events, **options):
                break
            failures += 1
    assert failures > 20
    assert rig.counters() == 0


@pytest.mark.parametrize("after", range(2, 20, 3))
def test_a_failure_while_the_pmu_is_first_measured_is_not_remembered(rig, after):
    rig.machine.fail("open", errno.ENOMEM, after=after, times=12)
    with suppress(Error):
        rig.root.start(specs(raw(4))).stop()
    rig.machine.mend()
    rig.count(raw(4)).assert_exact()
    assert rig.pmu()["counters"] == 4


@pytest.mark.parametrize("call", ["read", "ioctl"])
def test_a_lasting_failure_is_a_gap_and_never_a_frozen_number(rig, call):
    tally = rig.count([*raw(6), FAULTS])
    steady_span(tally.measurement)
    rig.machine.fail(call, errno.EIO, times=2**60)
    eventually(lambda: set(tally.states()[:6]) == {"partial"})
    first = tally.read()
    tally.wait(0.05)
    span = tally.read() - first
    assert [count.value for count in span.counts[:6]] == [None] * 6
    assert "Input/output error" in span.counts[0].reason
    rig.machine.mend()
    assert_moves(tally)


def test_a_failed_group_of_a_process_is_a_gap(rig, worker):
    rig.machine.run(worker.pid, 0)
    tally = rig.count([FAULTS, *raw(2)], pid=worker.pid)
    tally.wait(0.01)
    tally.assert_exact()
    rig.machine.fail("read", errno.EIO, times=3)
    first = tally.read()
    tally.wait(0.01)
    for count in (tally.read() - first).counts:
        assert count.value or (count.state, bool(count.reason)) == ("not-counted", True)
    assert not rig.machine.mend()


def test_no_time_goes_missing_after_the_clock_of_rotating_events_fails(make_rig):
    rig = make_rig(cpus=1)
    machine, software = rig.machine, rig.count([FAULTS])
    tally = rig.count(raw(8))
    steady_span(tally.measurement)

    def clock_failed():
        machine.fail("open", errno.ENOMEM, times=2**60)
        machine.fail("read", errno.EIO)
        if software.states() == ["exact"]:  # the rotation's read took the failure
            machine.mend()
            assert_moves(tally)
        return software.states() == ["partial"]

    eventually(clock_failed)
    tally.wait(0.5)
    machine.mend()
    assert_moves(software)
    tally.wait(0.5)
    snapshot = tally.read()
    for total in snapshot.table.sums:
        assert total.running + total.off + total.lost == pytest.approx(
            snapshot.seconds * 1e9, rel=0.1
        )


@pytest.mark.parametrize("failures", [150, 250, 1000])
def test_a_task_is_counted_again_once_its_children_have_exited(rig, worker, failures):
    """While a child's copy of a group is half gone, the group cannot be read."""
    rig.machine.run(worker.pid, 0)
    tally = rig.count([FAULTS, SWITCHES, *raw(1)], pid=worker.pid)
    rig.machine.fail("read", errno.ECHILD, times=failures)
    eventually(lambda: tally.read() and not rig.machine.pending())
    assert recovered(tally.measurement)
    assert_moves(tally)
    gaps = tally.read().gaps
    assert bool(gaps) == (failures > 200)
    assert tally.read().gaps == gaps
