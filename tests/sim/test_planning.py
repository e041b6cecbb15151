"""What shares the counters with what, and that no plan loses or invents a count."""

import random
import threading

import pytest

from pmcd.errors import SpecError
from tests.sim.events import (
    CYCLES,
    FAULTS,
    INSTRUCTIONS,
    KERNEL,
    RAW,
    SWITCHES,
    USER,
    Event,
    braced,
    raw,
    specs,
)
from tests.sim.rig import assert_near_truth, recovered, steady_span
from tests.support.daemon import eventually

SLOTS = Event("slots:uk", RAW, 0x400, USER | KERNEL)
TOPDOWN = [
    Event(f"topdown-{name}:uk", RAW, 0x8000 + (number << 8), USER | KERNEL)
    for number, name in enumerate(("retiring", "bad-spec", "fe-bound", "be-bound"))
]


def configs(events):
    return {event.config for event in events}


@pytest.mark.parametrize("counters", [2, 6])
def test_events_are_packed_into_the_fewest_groups(make_rig, counters):
    rig = make_rig(counters=counters)
    for count in (1, counters, counters + 1, 2 * counters, 3 * counters, 5 * counters + 1):
        with rig.root.start(specs(raw(count))) as measurement:
            groups = [g for g in rig.machine.groups(0) if g & configs(raw(count))]
            assert len(groups) == -(-count // counters)
            assert_near_truth(rig.machine, steady_span(measurement), raw(count))
        assert rig.machine.held() == 0


def test_fixed_counters_come_on_top_of_the_general_ones(make_rig):
    rig = make_rig("intel-skylake")
    tally = rig.count([*raw(4), CYCLES, INSTRUCTIONS])
    tally.wait(0.05)
    tally.assert_exact()
    more = rig.count(raw(8, first=4))
    assert_near_truth(rig.machine, steady_span(more.measurement, 0.1), more.events)
    assert tally.states()[4:] == ["exact", "exact"]


def test_what_fits_stays_exact_while_others_start_and_stop(rig):
    steady = rig.count([*raw(2), FAULTS])
    choices = [*raw(4), FAULTS, SWITCHES]
    chance, other = random.Random(1), rig.client()
    for _ in range(40):
        events = chance.sample(choices, chance.randint(1, 4))
        cpus = chance.choice([None, [0], [1]])
        with other.start(specs(events), cpus=cpus) as measurement:
            assert {count.state for count in measurement.snapshot().counts} == {"exact"}
    steady.assert_exact()


def test_software_events_are_never_rotated(rig):
    tally = rig.count([FAULTS, *raw(12), SWITCHES])
    steady_span(tally.measurement, 0.1)
    assert tally.states() == ["exact", *["estimated"] * 12, "exact"]


def test_replanning_loses_and_repeats_nothing(rig):
    """Work goes on only while the events are resident, so the raw counts must have all of it."""
    tally = rig.count(raw(3))
    for crowd in range(2, 12):
        tally.wait(0.005)
        with rig.machine.still(), rig.root.start(specs(raw(crowd, first=2))) as others:
            steady_span(others)
            tally.read()
    raws = [count.raw for count in tally.read().counts]
    assert raws == [sum(truth.values()) for truth in tally.truths]


def test_toplev_on_phased_work_the_truth_lies_within_the_error(make_rig):
    rig = make_rig("intel-skylake")
    tally, chance = rig.count(raw(12)), random.Random(3)
    steady_span(tally.measurement)
    for _ in range(20):
        rig.machine.set_speed(chance.choice([1, 2, 8]))
        tally.wait(0.01)
    for count, truth in zip(tally.read().counts, tally.truths, strict=True):
        assert abs(count.value - sum(truth.values())) <= count.error < count.value


def test_perf_utils_no_total_falls_under_random_duty_cycles(rig):
    tally, chance, others = rig.count(raw(5)), random.Random(2), []
    for _ in range(60):
        rig.machine.set_speed(chance.choice([0, 1, 1, 20]))
        rig.machine.hold(chance.choice([0, 0, 0, 1, 4]))
        if others and chance.random() < 0.5:
            others.pop(chance.randrange(len(others))).stop()
        else:
            others.append(rig.root.start(specs(chance.sample(raw(20), 3)), patient=True))
        tally.read()
    rig.machine.hold(0)
    rig.machine.set_speed(1)
    assert eventually(lambda: all(count.value for count in tally.read().counts))


def test_an_estimate_across_replanning_holds_the_truth(rig):
    measurement = rig.root.start(specs(raw(3)))
    first = measurement.snapshot()
    for crowd in [2, 9, 1, 5, 13] * 2:
        with rig.root.start(specs(raw(crowd, first=3))) as others:
            steady_span(others)
    assert_near_truth(rig.machine, measurement.snapshot() - first, raw(3))


def test_braces_stay_together(rig):
    events = raw(11)
    bundles = [events[:3], events[3:5], events[5:9]]
    tally = rig.count(events, words=[*map(braced, bundles), *specs(events[9:])])
    span = steady_span(tally.measurement, 0.1)
    assert_near_truth(rig.machine, span, events)
    running = dict(zip(events, (total.running for total in span.table.sums), strict=True))
    for bundle in bundles:
        assert any(configs(bundle) <= group for group in rig.machine.groups(0))
        assert len({running[event] for event in bundle}) == 1


def test_braces_that_share_an_event_do_not_count_it_twice(rig):
    a, b, c, d, e, f, g = raw(7)
    tally = rig.count([a, b, c, d, a, e, f, g], words=[braced([a, b, c, d]), braced([a, e, f, g])])
    assert_near_truth(rig.machine, steady_span(tally.measurement, 0.1), tally.events)
    assert "partial" not in tally.states()


def test_braces_that_cannot_fit_are_refused(rig):
    tally = rig.count(raw(2))
    with pytest.raises(SpecError, match="cannot stay together"):
        rig.root.start(braced(raw(5)))
    tally.assert_exact()


def test_topdown_events_stay_under_one_slots_leader(make_rig):
    rig = make_rig("intel-sapphirerapids")
    first = rig.count(TOPDOWN[:2])
    first.wait(0.01)
    first.assert_exact()
    with rig.machine.still():
        second = rig.count([SLOTS, *TOPDOWN[1:]])
    crowd = rig.root.start(specs(raw(12)))
    steady_span(crowd, 0.05)
    (led,) = [group for group in rig.machine.groups(0) if SLOTS.config in group]
    assert led == configs([SLOTS, *TOPDOWN])
    second.assert_exact()
    assert_near_truth(rig.machine, steady_span(first.measurement, 0.05), first.events)
    first.read()


def test_topdown_counts_stay_exact_while_others_ask_for_more_of_them(make_rig):
    rig = make_rig("intel-sapphirerapids")
    tally = rig.count(TOPDOWN[:2])
    for event in [*TOPDOWN, SLOTS]:
        rig.root.start(event.spec).stop()
    tally.assert_exact()


def test_machine_and_process_scopes_share_the_counters(rig, worker):
    machine = rig.machine
    machine.run(worker.pid, 0)
    wide = rig.count(raw(2))
    narrow = rig.count(raw(2, first=2), pid=worker.pid)
    narrow.wait(0.05)
    wide.assert_exact()
    narrow.assert_exact()

    wider = rig.count(raw(6, first=4))
    span = steady_span(narrow.measurement, 0.2)
    assert_near_truth(machine, span, narrow.events, [machine.task(worker.pid)])
    assert all(count.coverage > 0.4 for count in span.counts)
    assert_near_truth(machine, steady_span(wider.measurement, 0.1), wider.events)
    assert "partial" not in wide.states() + narrow.states() + wider.states()


def test_a_full_pmu_makes_room_for_a_process(rig, worker):
    machine = rig.machine
    machine.run(worker.pid, 1)
    wide = rig.count(raw(4))
    narrow = rig.count(raw(5, first=4), pid=worker.pid)
    span = steady_span(narrow.measurement, 0.1)
    assert_near_truth(machine, span, narrow.events, [machine.task(worker.pid)])
    narrow.measurement.stop()
    assert recovered(wide.measurement)
    wide.read()


def test_a_sleeping_process_is_not_scaled_up(rig, worker):
    machine, asleep = rig.machine, rig.count([FAULTS])
    tally = rig.count(raw(8), pid=worker.pid)
    asleep.wait(0.05)
    assert [count.value for count in tally.read().counts] == [0] * 8
    for cpu in (0, 1, 0):
        machine.run(worker.pid, cpu)
        steady_span(tally.measurement)
        machine.run(worker.pid, None)
        asleep.wait(0.15)
    for count, truth in zip(tally.read().counts, tally.truths, strict=True):
        assert count.state == "estimated"
        assert count.value == pytest.approx(sum(truth.values()), rel=0.1)


def test_a_command_is_counted_from_its_exec(rig, worker):
    machine = rig.machine
    machine.run(worker.pid, 0)
    measurement = rig.root.start(specs([*raw(3), FAULTS]), pid=worker.pid, at_exec=True)
    rig.count([SWITCHES]).wait(0.03)
    task = machine.task(worker.pid)
    machine.add(FAULTS, 1000, task)
    with machine.still():
        machine.exec(worker.pid)
        for number, event in enumerate([*raw(3), FAULTS], 1):
            machine.add(event, number, task)
        counts = measurement.stop().counts
    assert [(count.value, count.state) for count in counts] == [(n, "exact") for n in (1, 2, 3, 4)]


def test_a_short_measurement_has_its_own_estimate_or_none(rig):
    events, machine = raw(24), rig.machine
    machine.set_speed(1000)
    steady_span(rig.root.start(specs(events)), 0.1)
    machine.set_speed(1)
    seen = set()
    for _ in range(30):
        span = rig.root.start(specs(events)).stop()
        for count, total, event in zip(span.counts, span.table.sums, events, strict=True):
            seen.add(count.state)
            assert (count.value is None) == (count.state == "not-counted") == (not total.running)
            most = machine.rate(event, 1) * (1 + (total.running + total.off) / 1000)
            assert (count.value or 0) < 10 * most, count.as_dict()
    assert "not-counted" in seen


def test_others_are_answered_while_500_events_are_planned(rig):
    """The start is held up inside the kernel's first open, so the reads are known to overlap it."""
    tally, other = rig.count([FAULTS]), rig.client()
    started = []
    starting = threading.Thread(target=lambda: started.append(other.start(specs(raw(500)))))
    opens = rig.machine.calls("open")
    with rig.machine.stalled_opens():
        starting.start()
        eventually(lambda: rig.machine.world.stalled)
        for _ in range(20):
            tally.assert_exact()
        assert rig.machine.calls("open") == opens
    while starting.is_alive():
        tally.assert_exact()
    starting.join()
    assert rig.pmu()["turns"] == 125
    assert len(started[0].stop().counts) == 500
