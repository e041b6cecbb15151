"""What reaches perf_event_open when a user types a name."""

import pytest

from tests.machines import ARM_TYPE, ATOM_TYPE
from tests.sim.events import RAW
from tests.support import needs
from tests.support.users import ALICE

# The type and config on each of the two CPUs.
L2_ACCESS = {
    "amd-k8": [(RAW, 0x77D)] * 2,
    "amd-fam10h": [(RAW, 0x77D)] * 2,
    "amd-zen2": [(RAW, 0xFF64)] * 2,
    "amd-zen3": [(RAW, 0xFF64)] * 2,
    "amd-zen4": [(RAW, 0xFF64)] * 2,
    "amd-zen5": [(RAW, 0xFF64)] * 2,
    "intel-skylake": [(RAW, 0xFF24)] * 2,
    "intel-icelake": [(RAW, 0xE724)] * 2,
    "intel-icelakex": [(RAW, 0xE724)] * 2,
    "intel-sapphirerapids": [(RAW, 0xFF24)] * 2,
    "intel-alderlake": [(RAW, 0xFF24), (ATOM_TYPE, 0x24)],
    "arm-pmuv3": [(ARM_TYPE, 0x16)] * 2,
    "power8": [(RAW, 0x300F6)] * 2,
    "power9": [(RAW, 0x300F6)] * 2,
    "power10": [(RAW, 0x300F6)] * 2,
}


def counting(machine):
    return [event.attr for event in machine.events() if event.pmu]


@pytest.mark.parametrize("model", L2_ACCESS)
def test_l2cache_access_opens_the_native_event(make_rig, model):
    rig = make_rig(model)
    machine = rig.machine
    machine.set_speed(0)
    rig.run("start", "l2cache-access:u")
    found = [(a.cpu, a.type, a.config, a.config1, a.pid) for a in counting(machine)]
    assert sorted(found) == [(cpu, *code, 0, -1) for cpu, code in enumerate(L2_ACCESS[model])]
    assert all(a.exclude_kernel and not a.exclude_user for a in counting(machine))
    for cpu, (type_, config) in enumerate(L2_ACCESS[model]):
        with machine.locked() as world:
            machine.lib.sim_add(world, cpu, type_, config, 1000 + cpu)
    (count,) = rig.root.stop().counts
    assert (count.state, count.value, count.per_cpu) == ("exact", 2001, {0: 1000, 1: 1001})
    assert machine.held() == 0


@needs.root
def test_any_user_may_count_l2cache_access(rig):
    rig.run("start", "l2cache-access:u", user=ALICE)
    assert [(a.type, a.config, a.exclude_kernel) for a in counting(rig.machine)] == [
        (RAW, 0xFF64, True)
    ] * 2
    assert "group" in rig.refused("start", "l2cache-access:k", "--name=k", user=ALICE)


@pytest.mark.parametrize(
    ("model", "spec"),
    [
        ("xscale", "l2cache-access"),
        ("arm-qemu", "l2cache-access:u"),
        ("amd-zen4", "llc-miss:u"),
    ],
)
def test_an_alias_that_the_cpu_lacks_is_refused(make_rig, model, spec):
    rig = make_rig(model)
    assert spec.removesuffix(":u") in rig.refused("start", spec)
    assert rig.machine.held() == 0
    assert not rig.root.status()["measurements"]


def test_pfmons_mask_lists_reach_the_kernel(make_rig):
    rig = make_rig("amd-k8", 1)
    events = ["l2cache-access:u", "l2cache-miss:u", "instructions:u", "r41:u"]
    rig.run("start", *events, "--counter-mask=2,1,3", "--inv-mask=y,0,1", "--edge-mask=n,1")
    edge, inv = 1 << 18, 1 << 23
    assert {(a.type, a.config) for a in counting(rig.machine)} == {
        (RAW, 0x77D | 2 << 24 | inv),
        (RAW, 0x77E | 1 << 24 | edge),
        (RAW, 0xC0 | 3 << 24 | inv),
        (RAW, 0x41),
    }
    before = {(a.type, a.config) for a in counting(rig.machine)}
    rig.restart()
    assert {(a.type, a.config) for a in counting(rig.machine)} == before
    assert "3" in rig.refused("start", events[0], "--name=wide", "--counter-mask=4")
