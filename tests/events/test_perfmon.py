"""Event JSON in the layout of Intel's perfmon, and folders that hold none."""

import json

import pytest

from pmcd import config
from pmcd.errors import Error, SpecError
from pmcd.metrics.selection import Selector
from pmcd.metrics.setting import Setting
from tests.events.support import encoding, one
from tests.machines import write

MAPFILE = """Family-model,Version,Filename,EventType,Core Type,Native Model ID,Core Role Name
GenuineIntel-6-8F,V1.2,/SPR/events/sapphirerapids_core.json,core,,,
GenuineIntel-6-8F,V1.2,/SPR/events/sapphirerapids_uncore.json,uncore,,,
GenuineIntel-6-8F,V1.0,/SPR/metrics/sapphirerapids_metrics.json,metrics,,,
GenuineIntel-6-B7,V1.3,/ADL/events/alderlake_gracemont_core.json,hybridcore,0x20,0x000001,Atom
GenuineIntel-6-B7,V1.3,/ADL/events/alderlake_goldencove_core.json,hybridcore,0x40,0x000001,Core"""


def events(*rows):
    usual = {"MSRIndex": "0x00", "MSRValue": "0x00", "CounterMask": "0", "UMaskExt": "0x00"}
    return json.dumps({"Header": {"Version": "1"}, "Events": [usual | row for row in rows]})


def row(name, code, mask, **more):
    return {"EventName": name, "EventCode": code, "UMask": mask, **more}


@pytest.fixture
def perfmon(tmp_path):
    imc = {"Unit": "iMC", "Filter": "na", "CounterType": "PGMABLE"}
    files = {
        "mapfile.csv": MAPFILE,
        "SPR/events/sapphirerapids_core.json": events(
            row("NEW.EVENT", "0x11", "0x02", BriefDescription="A new one"),
            row("CPU_CLK_UNHALTED.THREAD", "0x00", "0x02", Counter="Fixed counter 1"),
            row("NEW.OCR", "0x2A,0x2B", "0x01", MSRIndex="0x1a6,0x1a7", MSRValue="0x10001"),
        ),
        "SPR/events/sapphirerapids_uncore.json": events(
            row("UNC_M_NEW", "0x05", "0xcf", **imc),
            row("UNC_M_FREE", "0x00", "0x00", **imc | {"CounterType": "FREERUN"}),
            row("UNC_M_FILTERED", "0x06", "0x01", **imc | {"Filter": "Filter1"}),
        ),
        "ADL/events/alderlake_gracemont_core.json": events(row("NEW.EVENT", "0x22", "0x01")),
        "ADL/events/alderlake_goldencove_core.json": events(row("NEW.EVENT", "0x33", "0x01")),
    }
    write(tmp_path / "perfmon", files)
    return tmp_path / "perfmon"


@pytest.mark.parametrize("below", ["", "SPR", "SPR/events"])
def test_intels_own_files(on, perfmon, below):
    catalogue = on("intel-sapphirerapids", json_dir=perfmon / below)
    assert encoding(catalogue, "new.event").config == 0x211
    assert one(catalogue, "new.event").description == "A new one"
    assert encoding(catalogue, "cpu_clk_unhalted.thread").config == 0x3C
    assert encoding(catalogue, "new.ocr").config1 == 0x10001
    assert [e.config for e in one(catalogue, "unc_m_new").encodings] == [0xCF05] * 3
    for name in ("unc_m_free", "unc_m_filtered"):  # as they stand, they would count something else
        with pytest.raises(SpecError, match="unknown event"):
            one(catalogue, name)


@pytest.mark.parametrize("below", ["", "ADL", "ADL/events"])
def test_each_kind_of_core_gets_its_own_file(on, perfmon, below):
    catalogue = on("intel-alderlake", json_dir=perfmon / below)
    assert [e.config for e in one(catalogue, "new.event").encodings] == [0x133, 0x122]


@pytest.mark.parametrize("below", ["SPR", "SPR/events"])
def test_another_cpus_folder_gives_it_no_names(on, perfmon, below):
    with pytest.raises(SpecError, match="unknown event"):
        one(on("intel-alderlake", json_dir=perfmon / below), "new.event")


def load(folder, machine, **options):
    path = folder.parent / "pmcd.toml"
    path.write_text(f'events.json = "{folder.name}"')
    return config.load(path, machine, baseline=False, **options)


@pytest.mark.parametrize("files", [{"README": ""}, {"a.json": '{"Metrics": []}'}, {"a.json": "["}])
def test_a_folder_without_events_fails_the_check(zen, tmp_path, files):
    write(tmp_path / "json", files)
    with pytest.raises(Error, match=r"events\.json: .*event JSON"):
        load(tmp_path / "json", zen.machine, strict=True)
    lenient = load(tmp_path / "json", zen.machine, strict=False)
    assert lenient.event_json is None and "left out" in lenient.warnings[0]


def test_a_folder_that_breaks_later_spoils_no_portable_name(on, tmp_path):
    write(tmp_path / "json", {"a.json": "["})
    setting = Setting(on("amd-zen4", json_dir=tmp_path / "json"), "machine", tracepoints=True)
    _, metrics = Selector(setting).select(["cycles", "instructions"])
    assert [metric["name"] for metric in metrics] == ["ipc:uk"]


def test_a_folder_for_other_cpus_is_a_warning(zen, perfmon):
    (warning,) = load(perfmon, zen.machine, strict=True).warnings
    assert "nothing for this CPU (AuthenticAMD-25-61-2)" in warning
