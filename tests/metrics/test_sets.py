"""What sets give on each CPU and to each caller, and which metrics follow."""

import pytest

from pmcd.access import Caller, Policy, classes_of
from pmcd.errors import Denied, SpecError
from pmcd.events.catalogue import Catalogue
from pmcd.events.masks import Masks
from pmcd.metrics.folders import built_in, read_folder
from pmcd.metrics.setting import identity
from tests import machines
from tests.metrics.support import names, select, selector

SETS = ["@basic", "@branch", "@cache", "@memory", "@os", "@power", "@tlb", "@topdown"]
LEVEL_1 = ["frontend-bound", "bad-speculation", "backend-bound", "retiring"]


@pytest.fixture
def machine(tmp_path):
    return lambda model: machines.fake_machine(tmp_path, model)


def by_code(events, formulas, counts):
    values = [counts[event.encodings[0].code] for event in events]
    return [formulas[f"{name}:uk"].evaluate(values, 1.0) for name in LEVEL_1]


@pytest.mark.parametrize("model", machines.MODELS)
def test_every_set_on_every_model(machine, model):
    host = machine(model)
    machines.add_uncore(host.sysfs)
    machines.add_energy(host.sysfs)
    assert [f"@{name}" for name in built_in()] == SETS
    catalogue, counted = Catalogue(host), set()
    for column in ("root", "anyone"):
        chooser = selector(host, column)
        for name in SETS:
            try:
                bundles, metrics = chooser.select([name])
            except Denied as error:
                assert column == "anyone" and name in str(error)
                continue
            events = [event for (event,) in bundles]
            if events[0].unavailable:
                assert (names(events), metrics) == ([name], [])
                continue
            counted.add((column, name))
            assert len(set(map(identity, events))) == len(events)
            for event in events:
                assert Caller(1, 1, 1, "", column, Policy()).may_count(classes_of(event))
                ((again,),) = catalogue.resolve([event.unlabelled or event.name])
                assert again.encodings == event.encodings
    assert counted >= {("anyone", "@os"), ("anyone", "@basic"), ("root", "@power")}
    modern = model.startswith(("intel", "amd-zen4", "amd-zen5", "amd-zen6", "arm-neo"))
    modern &= model not in ("intel-p6", "intel-future")
    assert (("root", "@topdown") in counted) == modern
    assert (("root", "@cache") in counted) == (model not in ("no-pmu", "arm-qemu"))


@pytest.mark.parametrize(
    ("model", "smt", "counts"),
    [
        ("intel-skylake", 0, {0x3C: 250, 0x19C: 100, 0x10E: 560, 0x2C2: 400, 0x10D: 10}),
        ("intel-haswell", 0, {0x3C: 250, 0x19C: 100, 0x10E: 560, 0x2C2: 400, 0x100030D: 10}),
        (
            "intel-skylakex",
            1,
            {0x3C: 400, 0x23C: 5, 0x13C: 20, 0x19C: 100, 0x10E: 560, 0x2C2: 400, 0x20010D: 20},
        ),
        (
            "intel-icelake",
            0,
            {0x400: 1000, 0x8000: 400, 0x8100: 230, 0x8200: 120, 0x8300: 250}
            | {0x100D: 20, 0x104010D: 10},
        ),
        (
            "intel-sapphirerapids",
            1,
            {0x400: 1000, 0x8000: 400, 0x8100: 180, 0x8200: 120, 0x8300: 300, 0x10AD: 20},
        ),
        (
            "amd-zen4",
            1,
            {
                0x76: 500,
                0x1000001A0: 300,
                0x7AA: 1800,
                0xC1: 1200,
                0x100001EA0: 900,
                0x1000060A0: 0,
            },
        ),
        (
            "amd-zen5",
            1,
            {0x76: 125, 0x1000001A0: 100, 0x7AA: 600, 0xC1: 400, 0x100001EA0: 300, 0x1000060A0: 0},
        ),
    ],
)
def test_topdown_by_hand(machine, model, smt, counts):
    host = machine(model)
    machines.write(host.sysfs, {"devices/system/cpu/smt/active": smt})
    assert by_code(*select(host, "@topdown"), counts) == pytest.approx([10, 20, 30, 40])


@pytest.mark.parametrize(("midr", "extra"), [(0x410FD492, 200), (0x410FD493, 0)])
def test_topdown_on_neoverse_n2_minds_its_erratum(machine, midr, extra):
    host = machine("arm-neoverse-n1")
    codes = {"op_retired": 0x3A, "op_spec": 0x3B, "stall_slot_backend": 0x3D}
    codes |= {"stall_slot_frontend": 0x3E, "stall_slot": 0x3F}
    events = {name: f"event={code:#x}" for name, code in codes.items()}
    machines.add_pmu(host.sysfs, "armv8_pmuv3_0", 41, None, events, **{"caps/slots": "0x00000005"})
    machines.write(
        host.sysfs / "devices/system/cpu/cpu0/regs/identification", {"midr_el1": hex(midr)}
    )
    counts = {
        0x11: 200,
        0x10: 5,
        0x3A: 80,
        0x3B: 100,
        0x3D: 375,
        0x3E: 125 + extra,
        0x3F: 500 + extra,
    }
    assert by_code(*select(host, "@topdown"), counts) == pytest.approx([10, 20, 30, 40])


def test_bandwidth_and_power_by_hand(machine):
    host = machine("intel-sapphirerapids")
    machines.add_uncore(host.sysfs)
    machines.add_energy(host.sysfs)
    events, formulas = select(host, "imc/event=0x05,umask=0xcf/", "@memory", "power/energy-pkg/")
    assert [event.unit for event in events] == ["", "MiB", "Joules"]
    lines = [10**9 // 64 * 6, 10**9 / 2**20 * 2, 50]
    assert {name: formula.evaluate(lines, 2.0) for name, formula in formulas.items()} == (
        pytest.approx(
            {"memory-read": 3, "memory-write": 1, "memory-bandwidth": 4, "package-power": 25}
        )
    )


def test_bandwidth_on_zen(machine):
    host = machine("amd-zen4")
    formats = {"event": "config:0-7", "rdwrmask": "config:8-9"}
    for box in range(2):
        machines.add_pmu(host.sysfs, f"amd_umc_{box}", 50 + box, formats, cpumask="0")
    events, formulas = select(host, "@memory")
    assert [[e.config for e in event.encodings] for event in events] == [[0x10A] * 2, [0x20A] * 2]
    assert formulas["memory-bandwidth"].evaluate([10**9, 10**9], 4.0) == 32


def test_any_spelling_gives_the_metric_but_only_in_one_mode(machine):
    host = machine("amd-zen4")
    _, formulas = select(host, "cpu/event=0x76/u", "cycles:k", "rc0:u", "l2cache-miss:k")
    assert list(formulas) == ["ipc:u"]
    assert formulas["ipc:u"].evaluate([10, 99, 25, 99], 1.0) == 2.5
    assert not select(host, "cycles:u:c=1", "instructions:u")[1]


def test_cache_levels_never_mix(machine, tmp_path):
    zen = machine("amd-zen4")
    assert not select(zen, "l1cache-access", "cache-misses", "llc-miss")[1]
    assert list(select(zen, "cache-misses", "instructions")[1]) == ["l2-mpki:uk"]
    intel = machines.fake_machine(tmp_path / "intel", "intel-skylake")
    assert list(select(intel, "cache-misses", "cache-references")[1]) == ["llc-miss-ratio:uk"]
    power = machines.fake_machine(tmp_path / "power", "power9")
    assert not select(power, "llc-miss", "llc-access")[1]


def test_kinds_of_core_never_mix(machine):
    host = machine("intel-alderlake")
    assert not select(host, "cpu_core/instructions/", "cpu_atom/cycles/", "cycles")[1]
    specs = ["cpu_atom/instructions/u", "cpu_atom/cycles/u", "cpu_atom/cycles/uk", "task-clock"]
    assert list(select(host, *specs, scope="process")[1]) == ["cpu_atom/ipc/u", "cpus-utilised"]
    assert set(select(host, "@topdown:u")[1]) == {
        f"{pmu}/{name}/u" for pmu in ("cpu_core", "cpu_atom") for name in LEVEL_1
    }


def test_clocks_give_metrics_only_where_they_stop_for_idle_time(machine):
    host = machine("amd-zen4")
    assert not select(host, "task-clock", "cycles")[1]
    assert list(select(host, "task-clock", "cycles:u", scope="process")[1]) == ["cpus-utilised"]
    assert "frequency" in select(host, "task-clock", "cycles", scope="process")[1]


def test_events_stay_as_asked_and_sets_add_no_duplicates(machine):
    events, _ = select(machine("amd-zen4"), "cs", "@Branch:u", "cs", "@tlb:u", "rc0:u")
    expected = "cs:uk branches:u branch-misses:u cs:uk dtlb-miss:u itlb-miss:u rc0:u"
    assert names(events) == expected.split()


def test_modes(machine):
    host = machine("amd-zen4")
    machines.add_energy(host.sysfs)
    assert names(select(host, "@os:u")[0])[:2] == ["task-clock", "page-faults:u"]
    assert "ipc:u" in select(host, "@basic", column="anyone")[1]
    with pytest.raises(Denied, match=r"nothing of @cache:k.*kernel mode"):
        select(host, "@cache:k", column="anyone")
    with pytest.raises(SpecError, match="cannot tell the modes apart"):
        select(host, "@power:u")


def test_refusals(machine):
    host = machine("amd-zen4")
    with pytest.raises(SpecError, match="no set '@cach'; there are @basic"):
        select(host, "@cach")
    with pytest.raises(SpecError, match="outside the braces"):
        select(host, "{@os,cycles}")
    with pytest.raises(SpecError, match="no mask"):
        selector(host).select(["@branch"], Masks.parse("2", None, None))
    with pytest.raises(SpecError, match="the metric x: unknown event 'cycles-instructions'"):
        select(host, "x=cycles-instructions")
    with pytest.raises(Denied, match=r"the metric x.*one mode in common"):
        select(host, "x=cycles / cs", column="anyone")


def test_an_asked_metric_uses_the_events_that_are_there(machine):
    host = machine("amd-zen4")
    events, formulas = select(host, "r76:u", "cpi=cycles / instructions")
    assert (names(events), list(formulas)) == (["r76:u", "instructions:u"], ["cpi:u", "ipc:u"])
    events, formulas = select(host, "x=cycles:u / cycles")
    assert (names(events), list(formulas)) == (["cycles:u", "cycles:uk"], ["x"])


def test_files_replace_and_extend(machine, tmp_path):
    files = {
        "os.toml": 'events = "cs"',
        "Basic.toml": 'extends = true\nmetrics.ipc.formula = "2 * instructions / r1a8"',
        ".#os.toml": "an editor's",
    }
    machines.write(tmp_path / "sets", files)
    options = {"sets": read_folder(tmp_path / "sets")}
    host = machine("amd-zen4")
    assert names(select(host, "@os", **options)[0]) == ["cs:uk"]
    events, formulas = select(host, "@basic", **options)
    assert (len(events), events[-1].name) == (9, "r1a8:uk")
    assert formulas["ipc:uk"].evaluate(range(9), 1.0) == 2 * 5 / 8
