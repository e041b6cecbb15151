"""Names from libpfm4 and from the kernel's event JSON."""

import json
import os
import subprocess
import sys

import pytest

from pmcd.errors import Error, SpecError
from pmcd.events.catalogue import Catalogue
from pmcd.events.libpfm import LibpfmNames
from pmcd.events.machine import Machine
from pmcd.events.masks import Masks
from pmcd.events.vendor import table_of
from tests.events.support import described, encoding, needs_libpfm, one
from tests.machines import write

# libpfm by another road: forced to be that CPU, through its older call for raw register values.
ORACLE = """
import ctypes as c, json, sys
lib = c.CDLL("libpfm.so.4")
assert lib.pfm_initialize() == 0
answers = {}
for name in json.load(sys.stdin):
    codes, count = (c.c_uint64 * 4)(), c.c_int(4)
    pointer = c.pointer(c.cast(codes, c.POINTER(c.c_uint64)))
    failed = lib.pfm_get_event_encoding(name.encode(), 9, None, None, pointer, c.byref(count))
    answers[name] = None if failed else [codes[0] & ~0x530000, codes[1]]
json.dump(answers, sys.stdout)
"""


@needs_libpfm
@pytest.mark.parametrize(
    ("model", "table"),
    [
        ("amd-k8", "amd64_k8_revg"),
        ("amd-zen4", "amd64_fam19h_zen4"),
        ("intel-skylake", "skl"),
        ("intel-sapphirerapids", "spr"),
    ],
)
def test_libpfms_names_encode_as_it_does_unless_the_vendor_has_them(model, table):
    catalogue = described(model)
    names = list(LibpfmNames(catalogue.machine).names(catalogue.machine.core_pmus[0]))
    if not names:
        pytest.skip(f"this libpfm4 has no table {table}")
    answers = subprocess.run(
        [sys.executable, "-c", ORACLE],
        input=json.dumps(names),
        env=os.environ | {"LIBPFM_FORCE_PMU": table},
        capture_output=True,
        text=True,
        check=True,
    )
    expected = json.loads(answers.stdout)
    assert sum(map(bool, expected.values())) > 100
    listed = table_of(catalogue.machine.core_pmus[0])
    for name, words in expected.items():
        if row := listed.named(name.replace(":", ".")):
            assert encoding(catalogue, name).code == row.code, name
        elif words is None:
            with pytest.raises(SpecError):
                one(catalogue, name)
        else:
            found = encoding(catalogue, name)
            assert [found.code, found.config1] == words, name


@needs_libpfm
def test_libpfm_spellings():
    catalogue = described("intel-skylake")
    for spec in ("l2_rqsts.miss", "skl::L2_RQSTS:MISS", "L2_RQSTS:u:MISS", "cpu/L2_RQSTS:MISS/"):
        assert encoding(catalogue, spec).config == 0x3F24
    assert encoding(catalogue, "INST_RETIRED:ANY_P:t=1").config == 0x2000C0
    with pytest.raises(SpecError, match=r"did you mean l2_rqsts\.miss"):
        one(catalogue, "L2_RQSTS:MIS", tracepoints=False)
    with pytest.raises(SpecError, match="whose unit masks are"):
        one(described("amd-k8"), "DISPATCHED_FPU:OPS_AD", tracepoints=False)
    # None of these may be taken and then dropped.
    for spec in ("L2_RQSTS.MISS.u", "L2_RQSTS:MISS:period=9", "icl::L2_RQSTS:MISS"):
        with pytest.raises(SpecError):
            one(catalogue, spec)


def test_unit_masks_called_i_and_e_are_not_modifiers(on):
    catalogue = on("intel-haswell")
    assert encoding(catalogue, "L2_LINES_IN:E").config == 0x4F1
    assert encoding(catalogue, "{L2_LINES_IN:I}:u", masks=Masks((1,), (1,))).config == 0x18001F1


def test_an_unknown_native_name_says_where_names_come_from(on, no_libpfm):
    with pytest.raises(SpecError, match=r"install libpfm4.*event JSON"):
        one(on("intel-skylake"), "L2_RQSTS.MOSS")


def test_json_rows(on, json_dir, no_libpfm):
    catalogue = on("intel-skylake", json_dir=json_dir)
    assert encoding(catalogue, "own:mask").config == 0x184015E
    offcore = encoding(catalogue, "OFFCORE.ANY")
    assert (offcore.config, offcore.config1) == (0x1B7, 0x10001)
    (entry,) = catalogue.entries("about own")
    assert (entry.name, entry.origin) == ("OWN.MASK", "event JSON")
    with pytest.raises(SpecError, match="use -M IPC"):
        one(catalogue, "IPC")
    for name in ("NEW.REGISTER", "only_zen3"):
        with pytest.raises(SpecError, match="unknown event"):
            one(catalogue, name)


def test_json_follows_stepping_midr_and_kind_of_core(on, json_dir):
    for model, code in (("intel-skylakex", 0x11), ("intel-cascadelakex", 0x22)):
        catalogue = Catalogue(Machine.described(model, None), json_dir=json_dir)
        assert encoding(catalogue, "STEPPING.EVENT").config == code
    assert encoding(on("arm-neoverse-n1", json_dir=json_dir), "L1D_CACHE_RD").config == 0x40
    both = one(on("intel-alderlake", json_dir=json_dir), "BOTH.KINDS").encodings
    assert [e.config for e in both] == [0x111, 0x222]


def test_json_uncore_events_are_summed_over_the_boxes(on, json_dir):
    catalogue = on("intel-sapphirerapids", json_dir=json_dir)
    event = one(catalogue, "unc_m_cas_count.rd")
    assert [e.config for e in event.encodings] == [0xCF05] * 3
    assert (event.scale, event.unit) == (64, "Bytes")
    assert encoding(catalogue, "uncore_imc_0/UNC_M_BUSY/").config == 0x2000080


@pytest.mark.parametrize("below", ["x86", "x86/amdzen4"])
def test_the_json_folder_may_be_one_further_down(on, json_dir, below):
    assert encoding(on("amd-zen4", json_dir=json_dir / below), "l2_request_g1.all").config == 0xFF60


def test_a_broken_json_folder_is_named_and_spoils_no_other_name(on, tmp_path):
    write(tmp_path / "json", {"cache.json": "[{"})
    catalogue = on("amd-zen4", json_dir=tmp_path / "json")
    with pytest.raises(Error, match=r"cache\.json"):
        one(catalogue, "some.event")
    assert one(catalogue, "l2cache-access").encodings
    assert one(catalogue, "sched:sched_switch").encodings
