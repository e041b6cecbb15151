"""Hybrid and Arm cores, uncore boxes, energy and levels."""

import errno

import pytest

from pmcd.errors import SpecError
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Kind
from pmcd.events.machine import Machine
from tests import machines
from tests.events.support import encoding, mode_of, one

FORMAT = {"event": "config:0-7"}


def test_a_hybrid_event_is_opened_on_each_kind_of_core(on):
    catalogue = on("intel-alderlake")

    def opened(spec):
        return [(e.pmu, e.type, e.config, e.cpus) for e in one(catalogue, spec).encodings]

    assert opened("instructions") == [
        ("cpu_core", 0, 4 << 32 | 1, {0, 1}),
        ("cpu_atom", 0, 40 << 32 | 1, {2, 3}),
    ]
    assert opened("rc0") == [("cpu_core", 4, 0xC0, {0, 1}), ("cpu_atom", 40, 0xC0, {2, 3})]
    assert opened("cpu_atom/l2cache-miss/") == [("cpu_atom", 40, 0x124, {2, 3})]
    with pytest.raises(SpecError, match="it has cpu_core, cpu_atom"):
        one(catalogue, "cpu/event=0x3c/")


def test_a_count_of_some_cores_never_passes_for_the_whole(on):
    catalogue = on("intel-alderlake")
    assert "cpu_atom/icache-access/" in one(catalogue, "icache-access").unavailable
    event = one(catalogue, "CYCLE_ACTIVITY:STALLS_TOTAL:u")
    assert event.name == "cpu_core/CYCLE_ACTIVITY:STALLS_TOTAL/u"
    assert event.spec == "CYCLE_ACTIVITY:STALLS_TOTAL:u"
    assert one(catalogue, event.name).encodings == event.encodings


def test_cpu_may_name_one_kind_of_core_of_a_hybrid_tree(on):
    sysfs = on("intel-alderlake").machine.sysfs
    small, big = (Catalogue(Machine.described(f"intel-alderlake-{k}", sysfs)) for k in "ep")
    assert [e.config for e in one(small, "l2cache-access").encodings] == [0xFF24, 0x24]
    assert one(small, "icache-access").name == "cpu_atom/icache-access/uk"
    assert one(big, "icache-access").unavailable


def test_big_little_uses_codes_that_every_kernel_routes(on):
    catalogue = on("arm-big-little")
    found = one(catalogue, "cycles:u").encodings
    assert [(e.type, e.config, e.cpus) for e in found] == [(41, 0x11, {0, 1}), (42, 0x11, {2, 3})]
    assert one(catalogue, "l3d_cache").name == "armv8_cortex_a76/l3d_cache/uk"


@pytest.mark.parametrize(
    "spec",
    [
        "l2cache-access",
        "branches",
        "cache-misses",
        "L2D_CACHE",
        "r16",
        "armv8_pmuv3_0/event=0x16/",
        "armv8_pmuv3_0/l2d_cache/",
        "L1-dcache-stores",
        "r40",
        "r0",
        "r1e",
    ],
)
def test_an_arm_event_that_would_read_zero_is_unavailable(on, spec):
    catalogue = on("arm-qemu")
    assert one(catalogue, spec).unavailable
    assert encoding(catalogue, "instructions:u").code == 0x08


def test_arm_codes_outside_the_common_range_cannot_be_checked(on):
    catalogue = on("arm-pmuv3")
    assert encoding(catalogue, "r40").config == 0x40
    assert "events/ folder" in one(catalogue, "L3D_CACHE").unavailable


def test_an_older_arm_driver_gets_the_code_of_an_event_that_it_does_not_map(on):
    catalogue = on("arm-pmuv3", probe=lambda e: errno.ENOENT * ((e.type, e.config) == (0, 4)))
    found = encoding(catalogue, "branches")
    assert (found.type, found.config) == (machines.ARM_TYPE, 0x21)


def test_arm_branches_share_no_counter_while_kernels_differ_on_them(on):
    catalogue = on("arm-pmuv3")
    events = {"pc_write_retired": "event=0x000c"}
    machines.add_pmu(catalogue.machine.sysfs, "armv8_pmuv3_0", machines.ARM_TYPE, {}, events)
    keys = {encoding(catalogue, spec).key for spec in ("branches", "r21", "rc")}
    assert len(keys) == 3
    assert one(catalogue, "r21").portable


def test_topdown_events_name_their_leader(on):
    catalogue = on("intel-icelake")
    for spec in ("topdown-retiring:u", "r8300:u"):
        leader = encoding(catalogue, spec).leader
        assert (leader.key, mode_of(leader)) == (encoding(catalogue, "slots:u").key, "u")
    assert encoding(catalogue, "slots").leader is None
    assert one(catalogue, "topdown-be-bound").user_only.encodings[0].leader.exclude_kernel


def test_uncore_boxes_are_summed_on_their_cpumask(zen):
    machines.add_pmu(zen.machine.sysfs, "uncore_imc_free_running_0", 70, FORMAT, cpumask="0")
    for spec in ("cas_count_read", "imc/cas_count_read/", "uncore_imc_?/cas_count_read/"):
        event = one(zen, spec)
        assert [e.type for e in event.encodings] == [100, 101, 102]
        assert (event.name, event.unit, event.scale) == (spec, "MiB", 2**-14)
    box = encoding(zen, "uncore_imc_1/event=5,umask=0xc817fe01/c=3")
    assert (box.config, box.cpus) == (0xC817FE03000105, {0, 2})
    assert not (box.exclude_user or box.exclude_kernel or box.exclude_hv)
    with pytest.raises(SpecError, match="unlike PMUs"):
        one(zen, "uncore_imc*/event=1/")


def test_a_name_in_two_units_is_not_summed(zen):
    events = {"clockticks": "event=0"}
    machines.add_pmu(zen.machine.sysfs, "uncore_cha_0", 70, FORMAT, events, cpumask="0")
    with pytest.raises(SpecError, match="uncore_cha/clockticks/ or uncore_imc/clockticks/"):
        one(zen, "clockticks")


def test_the_cpumask_is_read_again_after_hotplug(zen):
    found = encoding(zen, "energy-pkg")
    machines.add_energy(zen.machine.sysfs, cpumask="1-2")
    assert (found.cpus, zen.machine.current_cpus(found)) == ({0, 2}, {1, 2})
    assert zen.machine.current_cpus(encoding(zen, "cycles")) is None


def test_scale_unit_and_level_come_from_sysfs_for_each_event(zen):
    machines.add_pmu(zen.machine.sysfs, "power", 44, {}, {"energy-ram.scale": "1.53e-5"})
    assert (one(zen, "energy-pkg").scale, one(zen, "energy-pkg").unit) == (2**-32, "Joules")
    assert one(zen, "power/event=3/").scale == 1.53e-5
    for spec in ("msr/cpu_thermal_margin/", "msr/event=7/"):
        assert (one(zen, spec).level, one(zen, spec).unit) == (True, "C")
    assert not one(zen, "msr/cpu_thermal_margin,event=1/").level
    assert one(zen, "power/energy-pkg,event=3/").scale == 1.53e-5


def test_odd_event_files(zen):
    events = {
        "shared": "event=1",
        "shared.per-pkg": "1",
        "draw": "event=2",
        "draw.unit": "mWatts",
        "blank": "event=3,core=?",
        "broken": "event=4",
        "broken.scale": "nan",
        "alien": "event=5,unheard=1",
    }
    machines.add_pmu(zen.machine.sysfs, "dev", 70, FORMAT | {"core": "config1:0-7"}, events)
    shared = encoding(zen, "dev/event=1/")
    assert shared.cpus == {0, 2}
    machines.write(zen.machine.sysfs / "devices/system/cpu", {"cpu2/online": 0})
    assert zen.machine.current_cpus(shared) == {0, 3}
    assert one(zen, "dev/event=2/").kind is Kind.ENERGY
    assert encoding(zen, "dev/blank,core=7/").config1 == 7
    with pytest.raises(SpecError, match="needs a value for core"):
        one(zen, "dev/blank/")
    assert one(zen, "dev/broken/").unavailable
    assert one(zen, "dev/alien/").unavailable


def test_a_power_partition_in_compatibility_mode_gets_no_model_codes(on):
    catalogue = on("power10")
    machines.add_pmu(catalogue.machine.sysfs, "cpu", 4, **{"caps/pmu_name": "ISAv3"})
    assert one(catalogue, "l2cache-access").unavailable
