"""The vendor's metrics: perf's formulas, the kernel's real JSON, and `-M` through a daemon."""

import json
import math
import random
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmcctl.metrics import Formula
from pmcctl.metrics.arithmetic import error_of, evaluator
from pmcd.errors import Unavailable
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
from pmcd.metrics.program import CONDITIONALS, OPERATORS
from pmcd.metrics.selection import Selector
from pmcd.metrics.setting import Setting
from tests import machines, vendor_formulas
from tests.metrics.support import names, select
from tests.sim.events import RAW, Event
from tests.sim.machine import Machine as Simulated
from tests.sim.rig import Rig
from tests.support import needs
from tests.support.users import ALICE

METRICS = [
    {"MetricName": "per_op", "MetricExpr": "d_ratio(r1, r2)", "ScaleUnit": "100%"}
    | {"MetricGroup": "Ours;All of them", "BriefDescription": "One over the other"},
    {"MetricName": "twice", "MetricExpr": "2 * per_op", "MetricGroup": "Ours"},
    {"MetricName": "far", "MetricExpr": "amd_df@event\\=1@ / duration_time", "MetricGroup": "Ours"},
    {"MetricName": "constant", "MetricExpr": "r3 if #SMT_on else 7"},
    {"MetricName": "kernel_share", "MetricExpr": "r1:k / r1"},
]


def folder_with(root, metrics):
    events = [{"EventName": "some.event", "EventCode": "0x11"}]
    machines.write(root / "json", {"a.json": json.dumps(events), "b.json": json.dumps(metrics)})
    return root / "json"


def value_of(formula, root, *others, counts=(), machine=None, scope="machine"):
    """`counts` go by the order in which the events first occur."""
    metrics = [{"MetricName": "m", "MetricExpr": formula}, *others]
    machine = machine or machines.fake_machine(root, "intel-sapphirerapids", 8, sockets=2)
    machines.add_uncore(machine.sysfs, boxes=3)
    catalogue = Catalogue(machine, json_dir=folder_with(root, metrics))
    setting = Setting(catalogue, scope, tracepoints=True, cycle_rate=lambda: 2e9)
    bundles, metrics = Selector(setting).select(["@vendor.m"])
    events = [event for (event,) in bundles]
    if events[0].unavailable:
        raise Unavailable(events[0].unavailable)
    values = [
        count * event.scale for count, event in zip([*counts, *[0] * 9], events, strict=False)
    ]
    return Formula(metrics[0]).evaluate(values, 4.0), events


@pytest.mark.parametrize(
    ("formula", "counts", "value"),
    [
        ("r1 - r2 * -2 / 4e-1", (1, 2), 11),
        ("d_ratio(r1, r2)", (6, 0), 0),
        ("r1 / r2", (6, 0), None),
        ("min(r1, 2) + max(r2, 1e3)", (6, 3), 1002),
        ("(r1 / r2 if r2 > 0 else 5)", (6, 0), 5),
        ("(r1 if r2 < r1 else 1 if r2 > 8 else 2)", (6, 7), 2),
        ("r1 / duration_time", (8,), 2),
        ("r1 * #num_packages * #num_dies + #num_cpus_online + #num_cores", (1,), 20),
        ("r1 * #SYSTEM_TSC_FREQ", (1,), 2e9),
        ("r1 if #core_wide < 1 | #SMT_on else 3", (), 3),
        ("no.such if has_event(no.such) else r1", (4,), 4),
        ("r1 if strcmp_cpuid_str(0x410fd493) ^ 1 else r2", (4,), 4),
        # They are of raw counts, although these have a scale.
        ("imc@cas_count_read@ / source_count(imc@cas_count_read@)", (12,), 4),
    ],
)
def test_perfs_formulas(tmp_path, formula, counts, value):
    assert value_of(formula, tmp_path, counts=counts)[0] == pytest.approx(value)


def test_perfs_ways_to_write_an_event(tmp_path):
    words = [r"cpu@UOPS_ISSUED.ANY\,cmask\=2\,inv@", r"topdown\-retiring", "INST_RETIRED.ANY_P:k"]
    _, events = value_of(" + ".join([*words, "cpu@r1@u"]), tmp_path)
    assert [(event.encodings[0].config, event.mode) for event in events] == [
        *((0x28001AE, "uk"), (0x8000, "uk")),
        *((0xC0, "k"), (1, "u")),
    ]


def test_a_branch_that_is_not_taken_costs_no_counter(tmp_path):
    assert names(value_of("r1 if #SMT_on else r2", tmp_path)[1]) == ["r2:uk"]


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("other", "refers to itself"),
        ("r1 +", "not understood"),
        ("__import__(r1)", "not understood"),
        ("(" * 500 + "r1" + ")" * 500, "not understood"),
        ("r1 * #unheard_of", "#unheard_of"),
        ("r1 % r2", "applies % to counts"),
        ("r1 * UOPS_ISSUED.ANY:R", "only sampling gives"),
        ("no.such", "unknown event"),
        ("cstate_pkg@c6\\-residency@", "no PMU 'cstate_pkg'"),
        ("d0", "more than 32,768 parts"),
    ],
    ids=lambda text: text[:20],
)
def test_a_metric_that_cannot_be_had_is_refused_with_its_reason(tmp_path, formula, reason):
    doubling = [{"MetricName": f"d{n}", "MetricExpr": f"d{n + 1} + d{n + 1}"} for n in range(60)]
    others = [{"MetricName": "other", "MetricExpr": "1 + (2 * loop)"}, *doubling]
    others += [
        {"MetricName": "loop", "MetricExpr": "other"},
        {"MetricName": "d60", "MetricExpr": "r1"},
    ]
    with pytest.raises(Unavailable, match=reason):
        value_of(formula, tmp_path, *others)


@st.composite
def programs(draw, depth=3):
    if not depth or draw(st.integers(0, 4)) == 0:
        return [draw(st.sampled_from([0, 1, 2, 0.0, 2.0]))]
    sign = draw(st.sampled_from(OPERATORS + CONDITIONALS))
    return [*(t for _ in range(2 + (sign == "if")) for t in draw(programs(depth - 1))), sign]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(programs(), st.lists(st.tuples(*[st.integers(0, 6)] * 4), min_size=3, max_size=3))
def test_the_error_covers_any_counts_within_their_intervals(program, inputs):
    ranges = {place: (min(own), max(own)) for place, own in enumerate(inputs)}
    shown, true = (evaluator(program)([own[n] for own in inputs], 1.0) for n in (0, 1))
    if shown is not None and true is not None:
        error = error_of(program, ranges, 1.0, shown)
        assert math.isnan(error) or abs(true - shown) <= error + 1e-9


REAL = {
    "intel-sapphirerapids": "x86/sapphirerapids",
    "amd-zen4": "x86/amdzen4",
    "arm-neoverse-n2": "arm64/arm/neoverse-n2-v2",
}


@needs.event_json
@pytest.mark.parametrize("model", REAL)
def test_every_metric_of_the_kernels_json_is_its_formula(model):
    catalogue = Catalogue(Machine(None, model), json_dir=needs.EVENT_JSON)
    selector = Selector(Setting(catalogue, "machine", tracepoints=True, cycle_rate=lambda: 2e9))
    folder = needs.EVENT_JSON / REAL[model]
    rows = vendor_formulas.rows(folder, needs.EVENT_JSON / REAL[model].partition("/")[0])
    rows = {row["MetricName"]: row for row in rows if "MetricExpr" in row}
    formulas = {name: row["MetricExpr"] for name, row in rows.items()}
    literals = {"#SMT_on": 0, "#has_pmem": 0, "#slots": 5, "#SYSTEM_TSC_FREQ": 2e9}
    literals |= dict.fromkeys(("#core_wide", "#num_dies", "#num_packages", "#num_cpus_online"), 1)
    literals |= {"duration_time": 3, "0x410fd490": True, "0x410fd493": True}

    def raw_count(event):
        """Any, so long as all spellings of the event get the same."""
        return random.Random(zlib.crc32(repr(event.encodings[0].key).encode())).uniform(1e8, 1e9)

    def count(word):
        if word.startswith("UNC_CHA") and "@" in word:
            word = "cha@" + word.replace("@", ",", 1)
        spec = {"TSC": "msr/tsc/"}.get(word, word.replace("@", "/"))
        return (
            None
            if spec.startswith(("cycles-", "tx-"))
            else raw_count(*catalogue.resolve([spec])[0])
        )

    assert len(rows) >= 45
    for name, row in rows.items():
        bundles, metrics = selector.select([f"@vendor.{name}"])
        (metric,) = (m for m in metrics if m["name"].partition(":")[0] == name and "vendor" in m)
        value = Formula(metric).evaluate([raw_count(e) * e.scale for (e,) in bundles], 3)
        truth = vendor_formulas.evaluate(name, formulas, count, literals)
        truth *= vendor_formulas.scale_of(row)
        assert value is None if math.isnan(truth) else value == pytest.approx(truth), name


@needs.event_json
def test_neoverse_n2s_formulas_follow_its_revision(tmp_path):
    def inputs(midr):
        machine = neoverse_guest(tmp_path / midr, midr)
        catalogue = Catalogue(machine, json_dir=needs.EVENT_JSON)
        selector = Selector(Setting(catalogue, "process", tracepoints=True))
        return selector.select(["@vendor.frontend_bound"])[1][0]["program"]

    assert len(inputs("0x410fd492")) == len(inputs("0x410fd493")) + 2  # less one slot each cycle


def neoverse_guest(root, midr):
    """KVM gives it no width, and hides the events that count stalled slots."""
    machine = machines.fake_machine(root, "arm-neoverse-n1", 1)
    machines.write(machine.sysfs, {"devices/system/cpu/cpu0/regs/identification/midr_el1": midr})
    files = {"caps/slots": "0x00000000", "events/op_retired": "event=0x3a"}
    files |= {"events/op_spec": "event=0x3b"}
    machines.write(machine.sysfs / "bus/event_source/devices/armv8_pmuv3_0", files)
    return machine


@pytest.mark.parametrize(("midr", "width"), [("0x410fd493", 5), ("0x410fd4f0", 8)])
def test_topdown_in_a_kvm_guest_on_neoverse(tmp_path, midr, width):
    events, formulas = select(neoverse_guest(tmp_path, midr), "@topdown:u")
    counts = {"cycles:u": 1000, "stall_slot_backend:u": 2000}
    backend = formulas["backend-bound:u"].evaluate([counts.get(e.name, 0) for e in events], 1)
    assert backend == pytest.approx(100 * 2 / width)


@pytest.fixture
def rig(cleanup, tmp_path):
    machine = Simulated("amd-zen4")
    cleanup.callback(machine.close)
    machine.set_speed(0)
    rig = Rig(machine, f'events.json = "{folder_with(tmp_path, METRICS)}"')
    cleanup.callback(rig.close)
    return rig


def occur(rig):
    for config, count in ((1, 30), (2, 40)):
        rig.machine.add(Event("", RAW, config), count, 0)


def shown(reading):
    return {
        m["name"]: m["value"] if m["value"] is not None else m["reason"] for m in reading["metrics"]
    }


def test_a_group_through_start_read_history_and_a_restart(rig):
    rig.run("start", "-M", "ours", "--record", "100ms")
    occur(rig)
    wanted = shown(reading := rig.json("read"))
    assert (wanted["per_op:uk"], wanted["twice:uk"]) == (75, 1.5)
    assert "no PMU 'amd_df'" in wanted["far"]
    assert [metric["unit"] for metric in reading["metrics"]] == ["%", "", ""]
    for words in (["read"], ["read", "--csv"], ["read", "--per=cpu"], ["history"]):
        assert "per_op:uk" in rig.run(*words).stdout
    assert "far" in rig.run("watch", "default", "-I", "50", "--count", "2").stdout
    rig.restart()
    assert shown(rig.json("stop"))["per_op:uk"] == pytest.approx(75)
    assert shown(rig.lines("history", "--total")[0])["twice:uk"] == pytest.approx(1.5)


def test_a_client_that_knows_only_the_first_operators_gets_no_others(rig):
    about = rig.root.start(["@vendor.Ours", "cycles,instructions"]).about.fields
    assert [metric["name"] for metric in about["metrics"]] == ["ipc:uk"]


def test_stat_and_its_columns(rig):
    assert shown(rig.json("stat", "-a", "-M", "CONSTANT", "true")) == {"constant": 7}
    assert "per_op" in rig.run("stat", "-a", "-x,", "-M", "All_of_them, ours", "true").stderr


def test_refusals_name_the_cause(rig, daemon):
    assert "Did you mean twice?" in rig.refused("start", "-M", "twise", status=None)
    assert "metric far cannot be counted" in rig.refused("start", "-M", "far")
    assert "modes of its own" in rig.refused("start", "-M", "kernel_share:u")
    assert "use -M twice" in rig.refused("start", "twice", status=None)
    assert "/etc/pmc/pmcd.toml" in daemon.refused("start", "-M", "ipc", status=None)


@needs.root
def test_a_metric_needs_the_rights_of_its_events(rig):
    assert "group" in rig.refused("start", "-M", "per_op", user=ALICE)
    assert "per_op" not in rig.run("list", "metric", user=ALICE).stdout
    rig.run("start", "-M", "per_op", "page-faults:u")
    assert rig.json("read", "root/default", user=ALICE)["metrics"] == []


def test_list(rig):
    rows = {row["name"]: row for row in rig.root.list_events(everything=True)}
    assert (rows["per_op"]["kind"], rows["per_op"]["description"]) == (
        "metric",
        "One over the other",
    )
    assert (rows["Ours"]["kind"], rows["Ours"]["description"]) == (
        "metricgroup",
        "per_op twice far",
    )
    assert "amd_df" in rows["far"]["unavailable"]
    assert "far" not in rig.run("list", "metric").stdout.split()
    assert "All_of_them" in rig.run("list", "metricgroup").stdout
