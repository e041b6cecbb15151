"""The vendors' tables, and everything that has to agree with them."""

import re
import subprocess
import sys

import pytest

from pmcd.errors import SpecError
from pmcd.events import vendor
from pmcd.events.catalogue import Catalogue
from pmcd.events.files import read_table
from pmcd.events.machine import Machine
from pmcd.events.models import models
from pmcd.metrics.folders import built_in
from pmcd.metrics.setting import Setting, spelled
from tests import machines, vendor_formulas
from tests.events.support import described, encoding, is_listed, needs_libpfm, one
from tests.support import needs

ALIASES = [row[0] for row in read_table("portable")]
WITH_TABLES = [
    model.name
    for model in models()
    if not model.base and vendor.table_of(described(model.name).machine.core_pmus[0])
]
X86_MODELS = [name for name in WITH_TABLES if name.startswith(("intel", "amd"))]
# Intel has corrected these since Linux 6.12, and Skymont's fixed events get general codes.
CORRECTED = {
    "alderlake": r"ocr\.demand_(data_rd|rfo)\.l3_hit",
    "alderlaken": r"ocr\.demand_(data_rd|rfo)\.l3_hit",
    "graniterapids": r"frontend_retired\.late_swpf",
    "lunarlake": r"ocr\.demand_(data_rd|rfo)\.l3_miss|topdown_(fe_bound|retiring)\.all",
}


def folder_of(model):
    name = re.sub("^intel-|-[pe]$|-lp$", "", model).replace("amd-", "amd")
    return needs.EVENT_JSON / "x86" / name


@needs.event_json
@pytest.mark.parametrize("model", X86_MODELS)
def test_every_x86_event_of_the_kernels_json_encodes_as_it_says(model, no_libpfm):
    catalogue, folder = described(model), folder_of(model)
    pmu = catalogue.machine.core_pmus[0].name
    if not folder.is_dir():
        assert re.search("arrowlake|pantherlake|clearwater|zen6", model)  # after Linux 6.12
        return
    rows = [
        r for r in vendor_formulas.rows(folder) if "EventName" in r and r.get("Unit", pmu) == pmu
    ]
    assert len(rows) > 25
    for row in rows:
        found = encoding(catalogue, row["EventName"])
        if not re.fullmatch(CORRECTED.get(folder.name, ""), row["EventName"].lower()):
            assert (found.config, found.config1) == vendor_formulas.x86_words(row), row


@needs.event_json
@pytest.mark.parametrize("core", ["n1", "v1", "n2", "v2"])
def test_every_neoverse_event_of_the_kernels_json_encodes_as_it_says(core, no_libpfm):
    catalogue, arm = described(f"arm-neoverse-{core}"), needs.EVENT_JSON / "arm64"
    folder = arm / "arm" / f"neoverse-{'n2-v2' if core in ('n2', 'v2') else core}"
    rows = [row for row in vendor_formulas.rows(folder, arm) if "EventName" in row]
    assert len(rows) > 100
    for row in rows:
        if row["EventName"] in ("SW_INCR", "CHAIN"):  # they count nothing by themselves
            assert one(catalogue, row["EventName"]).unavailable
        else:
            assert encoding(catalogue, row["EventName"]).config == int(row["EventCode"], 0), row


@pytest.mark.parametrize(
    ("model", "name", "config", "config1"),
    [
        # libpfm 4.13 has other codes for these.
        ("intel-sapphirerapids", "topdown.bad_spec_slots", 0x4A4, 0),
        ("intel-sapphirerapids", "TOPDOWN:BACKEND_BOUND_SLOTS", 0x2A4, 0),
        ("intel-sapphirerapids", "uops_retired.ms", 0x4C2, 8),
        ("intel-sapphirerapids", "arith.idiv_active", 0x10008B0, 0),
        ("intel-icelake", "int_misc.clears_count", 0x104010D, 0),
        ("intel-graniterapids", "ocr.demand_data_rd.any_response", 0x12A, 0x10001),
        ("intel-lunarlake-e", "topdown_fe_bound.all", 0x19C, 0),
        ("amd-zen4", "de_no_dispatch_per_slot.backend_stalls", 0x100001EA0, 0),
        ("amd-zen3", "l2_request_g1:rd_blk_l:rd_blk_x", 0xC060, 0),
        ("amd-zen5", "ALLOC_MAB_COUNT", 0x5F, 0),
        ("arm-neoverse-v3", "l1d_cache_rd", 0x40, 0),
    ],
)
def test_names_need_nothing_configured(model, name, config, config1):
    found = encoding(described(model), name)
    assert (found.config, found.config1) == (config, config1)


@needs_libpfm
@pytest.mark.parametrize("spec", ["spr::TOPDOWN:BAD_SPEC_SLOTS", "TOPDOWN:BAD_SPEC_SLOTS:intx=1"])
def test_no_spelling_gets_libpfms_wrong_code(spec):
    with pytest.raises(SpecError, match=r"not the vendor's; write topdown\.bad_spec_slots"):
        one(described("intel-sapphirerapids"), spec)


def test_an_extra_register_that_the_kernel_lacks_is_never_dropped(on):
    catalogue = on("intel-skylake")
    (catalogue.machine.sysfs / "bus/event_source/devices/cpu/format/frontend").unlink()
    assert "frontend" in one(catalogue, "frontend_retired.dsb_miss").unavailable


@pytest.mark.parametrize("model", X86_MODELS)
def test_each_alias_is_an_event_of_the_vendors(model, no_libpfm):
    catalogue = described(model)
    (pmu,) = catalogue.machine.core_pmus
    for alias in ALIASES:
        event = one(catalogue, alias)
        if event.unavailable:
            assert "none" in pmu.model.portable[alias], event.unavailable
        else:
            assert is_listed(pmu, event.encodings[0].code), (alias, event.native)
    assert not one(catalogue, "l2cache-access").unavailable


@pytest.mark.parametrize("model", X86_MODELS)
def test_the_codes_that_remain_in_the_models_are_the_vendors(model):
    (pmu,) = described(model).machine.core_pmus
    codes = {c for c in pmu.model.generic.values() if not isinstance(c, bool)}
    codes |= {entry["code"] for entry in pmu.model.portable.values() if "code" in entry}
    codes |= {fixed[0] for fixed in pmu.model.fixed}
    # These are the kernel's own choices for perf's generic names. No alias opens them there.
    kernels = {0x40, 0x80, 0x81, 0xFF5A, 0xFF85, 0xFF60, 0xC860, 0x481, 0x4C4, 0x4C5, 0x13C}
    assert {f"{code:#x}" for code in codes - kernels if not is_listed(pmu, code)} == set()


@pytest.mark.parametrize("model", [m.name for m in models() if not m.base])
def test_the_sets_name_events_that_each_of_their_cpus_has(model, no_libpfm):
    catalogue = described(model)
    setting = Setting(catalogue, None, tracepoints=True)
    for event_set in built_in().values():
        for part in event_set.parts:
            for_any_smt = part.conditions._replace(smt="any")
            for core in setting.cores(for_any_smt) if part.conditions.cpus else ():
                for spec in {spec for metric in part.metrics for spec in metric.inputs}:
                    assert not re.fullmatch("r[0-9a-f]+", spec)
                    if "/" not in spec:
                        assert not one(catalogue, spelled(spec, "", core)).unavailable, spec


@pytest.mark.parametrize("model", ["amd-zen3", "amd-zen4", "amd-zen5"])
def test_the_stall_codes_of_linux_6_1_are_not_trusted(on, model):
    catalogue = on(model)
    older = {"frontend": "event=0x87,umask=0x02", "backend": "event=0x87,umask=0x01"}
    machines.write(
        catalogue.machine.sysfs / "bus/event_source/devices/cpu/events",
        {f"stalled-cycles-{end}": terms for end, terms in older.items()},
    )
    for name in ("stalls-frontend", "stalled-cycles-frontend"):
        found = encoding(catalogue, name)
        assert (found.type, found.config, one(catalogue, name).portable) == (4, 0xA9, True)
    assert "0x187" in one(catalogue, "stalled-cycles-backend").unavailable


@pytest.mark.parametrize("model", ["amd-zen6", "amd-future"])
@pytest.mark.parametrize("configured", [False, True])
def test_a_newer_cpu_is_not_taken_for_zen_5(on, json_dir, model, configured):
    catalogue = on(model, json_dir=json_dir if configured else None)
    assert catalogue.machine.model != "amd-zen5"
    assert all(e.config != 0x10000188E for e in one(catalogue, "icache-miss").encodings)
    with pytest.raises(SpecError, match="unknown event"):
        one(catalogue, "ic_tag_hit_miss.instruction_cache_miss")
    assert not [entry for entry in catalogue.entries() if entry.origin == "event JSON"]


def test_each_identity_has_one_model_whose_table_is_the_vendors():
    """pmcd's patterns, against those that the tables were generated with."""
    for table, pmu, cpuids in read_table("vendor/cpus"):
        for cpuid in cpuids.split() if table in {folder_of(m).name for m in X86_MODELS} else ():
            whole = cpuid if cpuid.count("-") == 3 else f"{cpuid}-0"
            named = [m for m in models() if not m.base and re.fullmatch(m.cpuid or "-", whole)]
            assert [folder_of(m.name).name for m in named if m.drives(pmu or "cpu")] == [table]


@pytest.mark.parametrize("virtual", [False, True])
def test_a_hybrid_cpus_plain_pmu_is_its_big_core_only_outside_a_guest(tmp_path, virtual):
    sysfs = machines.fake_machine(tmp_path, "intel-sapphirerapids").sysfs
    cpuinfo = "vendor_id: GenuineIntel\ncpu family: 6\nmodel: 151\nflags: " + "hypervisor" * virtual
    event = one(Catalogue(Machine(sysfs, cpuinfo=cpuinfo)), "l2cache-access")
    assert [e.config for e in event.encodings] == ([] if virtual else [0xFF24])


@needs_libpfm
@pytest.mark.parametrize(
    ("model", "name", "words"),
    [("intel-skylake", "l2_rqsts.miss", "miss"), ("amd-zen3", "ex_ret_brn_misp", "mispredicted")],
)
def test_descriptions_come_from_libpfm(model, name, words):
    assert one(described(model), name).description.startswith("Native event")
    describing = Catalogue(Machine(None, model), describing=True)
    (listed,) = (entry for entry in described(model).entries(name) if entry.name == name)
    assert words in one(describing, name).description.lower()
    assert listed.description == one(describing, name).description


def test_the_tables_hold_no_descriptions():
    for path in vendor.FOLDER.glob("*.tsv"):
        lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
        assert path.stem == "cpus" or not any(" " in line for line in lines), path


def test_explaining_one_name_loads_neither_planner_nor_sets():
    code = (
        "import sys; from pmcctl.cli.main import main\n"
        "main(['explain', '--cpu', 'amd-zen4', 'ex_ret_ops:u']); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "config=0xc1" in loaded
    assert not loaded & {"dataclasses", "simpleeval", "pmcd.config", "pmcd.engine.forecast"}
