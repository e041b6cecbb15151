"""Uncore and energy PMUs. Names begin with the tool that had the fault."""

import pytest

from tests.machines import ENERGY_TYPE, UNCORE_TYPE
from tests.sim.events import FAULTS, KERNEL, USER, Event
from tests.sim.rig import assert_near_truth, recovered, steady_span
from tests.support.daemon import eventually

READS = [Event("uncore_imc/cas_count_read/", UNCORE_TYPE + box, 0xCF05) for box in (0, 1)]
PACKAGE = Event("power/energy-pkg/", ENERGY_TYPE, 2, USER | KERNEL)
RAM = Event("power/energy-ram/", ENERGY_TYPE, 3, USER | KERNEL)


@pytest.fixture
def server(make_rig):
    rig = make_rig("intel-sapphirerapids", 4, sockets=2, uncore=True)
    rig.machine.set_speed(0)
    return rig


def test_perfspect_an_uncore_event_in_two_measurements_is_not_inflated(server):
    machine = server.machine
    alone = server.root.start(READS[0].spec)
    together = server.root.start(f"{{{READS[0].spec},uncore_imc/cas_count_write/}}")
    again = server.root.start([READS[0].spec, READS[0].spec.upper()])
    for socket in (0, 1):
        for box in READS:
            machine.add(box, 16384, machine.package(socket))
    for measurement in (alone, together, again):
        count = measurement.stop().counts[0]
        assert (count.state, count.raw, count.value, count.unit) == ("exact", 65536, 4.0, "MiB")


def test_codecarbon_each_package_counts_once_as_its_cpumask_moves(server):
    machine = server.machine
    packages = [machine.package(0), machine.package(1)]
    first = server.count([PACKAGE], contexts=packages)
    assert sorted(event.attr.cpu for event in machine.events() if event.pmu) == [0, 2]
    machine.set_speed(1)
    first.wait(0.01)
    first.assert_exact()
    machine.set_online(2, False)
    machine.publish("bus/event_source/devices/power/cpumask", "0,3")
    second = server.count([PACKAGE], contexts=packages)
    second.wait(0.03)
    second.assert_exact()
    first.assert_exact()
    machine.set_online(2, True)
    server.root.start(FAULTS.spec).stop()
    first.assert_exact()


def test_perfspect_uncore_events_that_take_turns_are_not_inflated(server):
    machine = server.machine
    packages = [machine.package(0), machine.package(1)]
    events = [
        Event(f"uncore_imc_0/event={n}/", UNCORE_TYPE, n, USER | KERNEL) for n in range(2, 12)
    ]
    first = server.count(events[:6], contexts=packages)
    second = server.count(events[3:], contexts=packages)
    machine.set_speed(1)
    for tally in (first, second):
        assert_near_truth(machine, steady_span(tally.measurement, 0.1), tally.events, packages)
        tally.read()
    machine.set_online(2, False)
    machine.publish("bus/event_source/devices/uncore_imc_0/cpumask", "0,3")
    first.wait(0.3)
    first.read()
    assert recovered(first.measurement, exact=False)


def test_a_package_is_still_counted_after_a_restart_with_another_cpumask(server):
    machine = server.machine
    measurement = server.root.start(PACKAGE.spec, name="energy")
    machine.add(PACKAGE, 5, machine.package(1))
    machine.set_online(2, False)
    machine.publish("bus/event_source/devices/power/cpumask", "0,3")
    server.restart()
    machine.add(PACKAGE, 7, machine.package(1))
    assert measurement.snapshot().counts[0].raw == 12


def test_likwid_scale_and_unit_come_from_sysfs_for_each_event(make_rig):
    def prepare(machine):
        machine.publish("bus/event_source/devices/power/events/energy-ram.scale", 2**-30)

    rig = make_rig("intel-sapphirerapids", uncore=True, prepare=prepare)
    rig.machine.set_speed(0)
    rig.run("start", PACKAGE.spec, RAM.spec)
    for event in (PACKAGE, RAM):
        rig.machine.add(event, 3 << 32, rig.machine.package(0))
    shown = [(event["value"], event["unit"]) for event in rig.json("read")["events"]]
    assert shown == [(3.0, "Joules"), (12.0, "Joules")]


def test_codecarbon_a_package_that_comes_online_later_is_not_left_out_silently(make_rig):
    def prepare(machine):
        machine.set_online(1, False)
        machine.publish("bus/event_source/devices/power/cpumask", "0")

    rig = make_rig("intel-sapphirerapids", 2, sockets=2, uncore=True, prepare=prepare)
    measurement = rig.root.start([PACKAGE.spec, FAULTS.spec])
    rig.machine.publish("bus/event_source/devices/power/cpumask", "0,1")
    rig.machine.set_online(1, True)
    eventually(lambda: 1 in measurement.snapshot().counts[1].per_cpu)
    assert measurement.snapshot().counts[0].state == "partial"
