"""Modes, keys, kinds, refusals and the list."""

import errno
import json
import subprocess
import sys

import pytest

from pmcd.errors import Denied, SpecError, UsageError
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Kind
from pmcd.events.explain import explain
from pmcd.events.machine import Machine
from tests import machines
from tests.events.support import described, encoding, mode_of, one


def names(catalogue, *specs, **options):
    return [[event.name for event in group] for group in catalogue.resolve(specs, **options)]


def test_order_groups_and_globs(zen):
    assert names(zen, "cs,{cycles, r76}:u sched:sched_*", "{faults,nfs4:*}") == [
        ["cs:uk"],
        ["cycles:u", "r76:u"],
        ["sched:sched_switch"],
        ["sched:sched_wakeup"],
        ["faults:uk", "nfs4:nfs4_Open"],
    ]


def test_no_mode_counts_both_and_offers_user_mode(zen):
    for spec, wide, narrow in (
        ("cycles", "cycles:uk", "cycles:u"),
        ("page-faults", "page-faults:uk", "page-faults:u"),
        ("cpu/event=0x76/", "cpu/event=0x76/uk", "cpu/event=0x76/u"),
        ("mem:0x1000:w", "mem:0x1000:w:uk", "mem:0x1000:w:u"),
    ):
        event = one(zen, spec)
        assert (event.name, event.user_only.name, event.spec) == (wide, narrow, spec)
        assert event.encodings == one(zen, wide).encodings
        assert event.user_only.encodings == one(zen, narrow).encodings
        assert one(zen, wide).user_only is None
    assert one(zen, "context-switches").user_only is None


def test_a_clock_has_no_mode(zen):
    event = one(zen, "task-clock")
    assert (event.name, event.user_only.name, event.unit) == ("task-clock", "task-clock", "ns")
    assert (mode_of(event.encodings[0]), mode_of(event.user_only.encodings[0])) == ("uk", "u")
    assert one(zen, "task-clock:uk").name == "task-clock"


@pytest.mark.parametrize(
    ("spec", "works"),
    [
        ("cpu-clock:k", "cpu-clock"),
        ("task-clock:u", "task-clock"),
        ("software/config=0/u", "software/config=0/"),
        ("context-switches:u", "context-switches"),
        ("software/config=4/u", "software/config=4/"),
        ("sched:sched_switch:u", "sched:sched_switch"),
        ("msr/tsc/u", "msr/tsc/"),
        ("energy-pkg:k", "energy-pkg"),
        ("mem:0xffffffff81000000:w:u", "mem:0xffffffff81000000:w"),
    ],
)
def test_an_ignored_or_impossible_mode_is_refused(zen, spec, works):
    with pytest.raises(SpecError) as refusal:
        one(zen, spec)
    assert str(refusal.value).endswith(f"count {works!r}")
    assert one(zen, works).encodings


@pytest.mark.parametrize(
    ("model", "spellings"),
    [
        (
            "amd-zen4",
            "cycles CPU-CYCLES r76 r0x76 r530076 cpu/event=0x76/ cpu/cpu-cycles/ cpu/r76/",
        ),
        ("amd-zen4", "l2cache-miss cache-misses r964 cpu/umask=9,event=0x64/ cpu/config=0x964/"),
        ("amd-zen4", "l1cache-miss L1-dcache-load-misses l1d-load-miss rc860 l1cache-miss:c=0"),
        ("amd-zen4", "page-faults faults software/config=2/ software/page-faults/"),
        ("amd-zen4", "sched:sched_switch SCHED:Sched_Switch tracepoint/config=316/"),
        ("amd-zen4", "power/energy-pkg/ energy-pkg power/event=2/ power/config=2/"),
        ("amd-zen4", "instructions:c=2:i r28000c0 cpu/instructions,cmask=2,inv/"),
        ("intel-alderlake", "cycles r3c cpu_*/event=0x3c/ CPU_CLK_UNHALTED.THREAD"),
        ("arm-pmuv3", "instructions inst_retired r8 armv8_pmuv3_0/event=8/ armv8_pmuv3/r8/"),
        ("power10", "cycles r600f4 cpu/cpu-cycles/"),
    ],
)
def test_spellings_of_one_event_are_one_event(on, model, spellings):
    catalogue = on(model)
    events = [one(catalogue, spec) for spec in spellings.split()]
    keys = {tuple(e.key for e in event.encodings) for event in events}
    assert len(keys) == 1
    assert all(keys.pop())
    assert len({(event.kind, event.unit, event.scale) for event in events}) == 1


def test_different_events_and_modes_have_different_keys(on):
    specs = "cycles:u cycles:k cycles LLC-loads LLC-stores r1b7 r2 page-faults cpu/event=0x3c,any/"
    specs += " mem:0x1000:w mem:0x1000:rw mem:0x1000/8:w msr/tsc/ cpu-clock cpu/r1b7,ldlat=1/"
    events = on("intel-skylake").resolve([specs])
    assert len({group[0].encodings[0].key for group in events}) == len(events)


@pytest.mark.parametrize(
    ("spec", "kind", "portable"),
    [
        ("cycles", Kind.CORE, True),
        ("rff24", Kind.CORE, True),
        ("LLC-loads", Kind.CORE, True),
        ("cpu/event=0xa3,umask=4,cmask=4/", Kind.CORE, True),
        ("r1b7", Kind.CORE, False),
        ("cpu/cpu-cycles,any/", Kind.CORE, False),
        ("cpu/cycles,config1=1/", Kind.CORE, False),
        ("cycles:c=1", Kind.CORE, False),
        ("r53003c", Kind.CORE, False),
        ("software/config=2/", Kind.SOFTWARE, False),
        ("tracepoint/config=9/", Kind.TRACEPOINT, False),
        ("msr/event=0/", Kind.TSC, False),
        ("msr/tsc,event=1/", Kind.OTHER, False),
        ("aperf", Kind.OTHER, False),
        ("power/event=9/", Kind.ENERGY, False),
        ("imc/event=1/", Kind.UNCORE, False),
        ("mem:4096", Kind.BREAKPOINT, False),
    ],
)
def test_kind_and_portability_follow_the_encoding(on, spec, kind, portable):
    event = one(on("intel-skylake"), spec)
    assert (event.kind, event.portable) == (kind, portable)


def test_names_win_over_raw_codes(on):
    catalogue = on("intel-skylake")
    machines.add_pmu(
        catalogue.machine.sysfs, "dev", 50, {"event": "config:0-7"}, {"read": "event=1"}
    )
    assert (encoding(catalogue, "ref-cycles").type, encoding(catalogue, "read").type) == (0, 50)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("page-fualts", "Did you mean page-faults"),
        ("l2cache-acess:u", "Did you mean l2cache-access"),
        ("sched_switch", "Did you mean sched:sched_switch"),
        ("sched:nothing*", "unknown event"),
        ("r76junk", "unknown event"),
        ("r11112222333344445", "unknown event"),
        ("r100000000076", "would count r76 instead"),
        ("cycles:pp", "not a modifier"),
        ("sched:sched_switch:z", "sched:sched_switch"),
        ("software/config=9/", "no software event"),
        ("software/config=10/", "no software event"),
        ("software/config=2,config1=1/", "no software event"),
        ("dummy", "unknown event"),
        ("bpf-output", "unknown event"),
        ("cpu/event=0x76,period=1000/", "for sampling"),
        ("cpu/event=1,event=2/", "two values"),
        ("cpu/event=x/", "takes a number"),
        ("cpu/cycles,instructions/", "several events"),
        ("cpu/cpu-cylces/", "it has cpu-cycles"),
        ("cpu//", "names no event"),
        ("cpi/event=1/", "it has cpu, power, msr, uncore_imc"),
        ("../event=1/", "no PMU"),
        ("cpu/../", "no event or term"),
        ("cpu/type/", "no event or term"),
        ("..:..", "unknown event"),
        ("sched:enable", "unknown event"),
        ("breakpoint/config1=8/", "mem:"),
        ("mem:0x1000:r", "reads alone"),
        ("mem:0x1000:wx", "cannot be combined"),
        ("mem:0x1000/3", "1, 2, 4 or 8"),
        ("mem:0x1001/4", "mem:0x1001/1"),
    ],
)
def test_refusals_name_the_cause(zen, spec, message):
    with pytest.raises(SpecError, match=message):
        one(zen, spec)


def test_breakpoints(zen):
    def fields(spec):
        found = encoding(zen, spec)
        return found.type, found.bp_type, found.config1, found.config2, mode_of(found)

    assert fields("mem:0x1000") == (5, 3, 0x1000, 4, "uk")
    assert fields("MEM:4096/8:W:u") == (5, 2, 0x1000, 8, "u")
    assert fields("mem:0x1001:x:k") == (5, 4, 0x1001, 8, "k")


@pytest.mark.parametrize(
    "spec",
    [
        "kprobe/config1=1/",
        "UPROBE/retprobe/",
        "upro*/config=0/",
        "kprobe:do_exit",
        "intel_pt//u",
        "arm_spe/ts_enable/",
        "tracer_0/config=1/",
        "tracer/config=1/",
        "{cycles,cs_etm//}",
        "hidden",
    ],
)
def test_probe_and_trace_pmus_are_denied(on, spec):
    catalogue = on("amd-zen4", aliases={"hidden": "uprobe/config=0/"})
    machines.add_pmu(catalogue.machine.sysfs, "uprobe", 8, {"retprobe": "config:0"})
    machines.add_pmu(
        catalogue.machine.sysfs, "tracer_0", 9, {}, {"x": "config=1"}, nr_addr_filters=2
    )
    with pytest.raises(Denied, match="refused to everyone"):
        one(catalogue, spec)
    assert not catalogue.entries("tracer")


def test_without_tracepoint_rights_tracefs_is_never_read(zen, monkeypatch):
    monkeypatch.setattr("pmcd.events.tracepoints.Tracefs._root", None)
    for spec in ("sched:sched_switch", "sched:nothing", "*:*", "tracepoint/config=316/"):
        with pytest.raises(Denied, match="only root") as refusal:
            one(zen, spec, tracepoints=False)
        assert "wakeup" not in str(refusal.value)
    with pytest.raises(SpecError, match="'z' in 'cycles:z' is not a modifier"):
        one(zen, "cycles:z", tracepoints=False)
    with pytest.raises(Denied, match="Did you mean cycles"):
        one(zen, "cylces:z", tracepoints=False)
    with pytest.raises(SpecError) as unknown:
        one(zen, "sched_switch", tracepoints=False)
    assert "sched:" not in str(unknown.value)
    assert not zen.entries("sched:", tracepoints=False)


def test_tracepoint_ids_are_read_afresh(zen):
    assert encoding(zen, "sched:sched_switch").config == 316
    assert len(zen.entries("sched:")) == 2
    machines.add_tracepoints(zen.machine.sysfs, {"sched:sched_switch": 9, "sched:new": 316})
    assert encoding(zen, "sched:sched_switch").config == 9
    assert len(zen.entries("sched:")) == 3


def test_a_tracepoint_without_tracefs_is_unavailable(tmp_path, monkeypatch):
    catalogue = Catalogue(machines.fake_machine(tmp_path, "amd-zen4"))
    event = one(catalogue, "sched:sched_switch")
    assert (event.kind, event.encodings) == (Kind.TRACEPOINT, ())
    assert "mount -t tracefs" in event.unavailable

    def closed(path):
        raise PermissionError

    monkeypatch.setattr("pmcd.events.tracepoints.os.scandir", closed)
    assert "is not readable" in one(catalogue, "sched:sched_switch").unavailable


@pytest.mark.parametrize(
    "spec", ["cycles:u", "l2cache-access", "LLC-loads", "r76", "cpu/event=1/", "instructions:c=2"]
)
def test_no_pmu_says_why_and_what_works(on, spec):
    catalogue = on("no-pmu")
    event = one(catalogue, spec)
    assert (event.kind, event.encodings) == (Kind.CORE, ())
    for part in ("exposes no hardware counters", "hypervisor", "page-faults"):
        assert part in event.unavailable
    assert not [e for e in catalogue.entries() if e.kind is Kind.CORE and not e.event.unavailable]


def test_other_reasons_for_no_pmu(tmp_path):
    assert "CONFIG_PERF_EVENTS" in Machine(tmp_path).no_pmu_reason()
    machines.add_pmu(tmp_path, "software", 1)
    assert "no driver" in Machine(tmp_path).no_pmu_reason()
    assert "no PMU 'power'" in one(Catalogue(Machine(tmp_path)), "power/energy-pkg/").unavailable
    with pytest.raises(UsageError, match="amd-zen4"):
        Machine.described("zen9", None)
    with pytest.raises(UsageError, match="not a folder"):
        Machine.described(None, tmp_path / "absent")


def test_the_probe_decides_what_the_kernel_maps(on):
    asked = []

    def probe(encoding):
        asked.append(encoding)
        return {(3, 2): errno.ENOENT, (0, 1): errno.EBUSY}.get((encoding.type, encoding.config), 0)

    catalogue = on("amd-zen4", probe=probe)
    for _ in range(2):
        assert "the kernel cannot count it" in one(catalogue, "LLC-loads").unavailable
        assert one(catalogue, "instructions").encodings
        assert one(catalogue, "page-faults").encodings
    assert [e.config for e in asked] == [2, 1, 1]  # a passing failure is not remembered
    assert all(e.exclude_kernel for e in asked)


def test_the_probe_finds_a_pmu_that_takes_no_modes(tmp_path):
    machines.add_pmu(tmp_path, "armv7_cortex_a9", 6, cpus="0-1")
    catalogue = Catalogue(Machine(tmp_path), probe=lambda e: errno.EINVAL * e.exclude_kernel)
    assert (one(catalogue, "cycles").name, one(catalogue, "cycles").user_only) == ("cycles", None)
    with pytest.raises(SpecError, match="cannot tell user from kernel"):
        one(catalogue, "cycles:u")


def test_configured_aliases(on):
    aliases = {"Mine": "r76", "user": "mine:u", "loop": "loop", "two": "cs,faults", "w": "mem:8:w"}
    catalogue = on("amd-zen4", aliases=aliases)
    assert names(catalogue, "MINE user w:u") == [["MINE:uk"], ["user:u"], ["w:u"]]
    assert encoding(catalogue, "user").key == encoding(catalogue, "cycles:u").key
    for spec in ("loop", "two", "user:k"):
        with pytest.raises(SpecError):
            one(catalogue, spec)
    assert [e.name for e in catalogue.entries() if e.origin == "alias"] == ["mine", "user", "w"]


def test_the_list_searches_names_and_descriptions(zen):
    def found(pattern):
        return [entry.name for entry in zen.entries(pattern)]

    assert found(" L2CACHE-* ") == ["l2cache-access", "l2cache-miss"]
    assert found("needed i/o") == ["major-faults"]
    assert found("cas_count_r") == ["uncore_imc/cas_count_read/"]
    assert found("no such thing") == []
    assert "LLC-loads" not in found("")


def test_explain_is_json():
    shown = json.loads(json.dumps(explain(one(described("amd-zen4"), "l2cache-access:u"))))
    assert (shown["event"], shown["origin"]) == ("l2cache-access:u", "portable")
    assert shown["native"] == "l2_cache_req_stat.all (0xff64)"
    expected = {"pmu": "cpu", "type": 4, "config": 65380, "config1": 0}
    expected |= {"exclude_user": False, "exclude_kernel": True}
    assert shown["encodings"][0].items() >= expected.items()


def test_this_machine_resolves_everyday_names_without_libpfm():
    script = """
from pmcd.errors import SpecError
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
catalogue = Catalogue(Machine.here())
catalogue.resolve(["page-faults:u task-clock cycles l2cache-access r11 mem:0x1000:w"])
try:
    catalogue.resolve(["page-fualts"])
except SpecError:
    assert "libpfm" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
