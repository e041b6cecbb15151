"""Specs against the encodings that other tools and the kernel's tables give."""

import pytest

from pmcd.errors import SpecError
from pmcd.events import libpfm
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
from pmcd.events.models import model_names
from tests import machines
from tests.events.support import described, encoding, mode_of, one, table

PORTABLE = table("portable")


@pytest.mark.parametrize("row", table("encodings"), ids=lambda row: f"{row[0]} {row[2]}")
def test_a_spec_encodes_as_its_reference_does(row, json_dir, request):
    model, needs, spec, type_, config, config1, mode = row
    if needs != "libpfm":
        request.getfixturevalue("no_libpfm")
    elif not libpfm.installed():
        pytest.skip("libpfm4 is not installed")
    machine = Machine.described(model, None)
    catalogue = Catalogue(machine, json_dir=json_dir if needs == "json" else None)
    if type_ == "error":
        with pytest.raises(SpecError):
            catalogue.resolve([spec])
        return
    found = encoding(catalogue, spec)
    assert found.type == (int(type_) if type_.isdecimal() else machine.pmus[type_].type)
    assert (found.config, found.config1) == (int(config, 16), int(config1, 16))
    assert mode_of(found) == mode


def check_alias(event, pmu, type_, config, code):
    if type_ == "none":
        assert event.unavailable
        assert not event.encodings
        return
    (found,) = event.encodings
    extended = pmu.type << 32 if type_ in "03" and pmu.name.startswith("cpu_") else 0
    assert found.type == (pmu.type if type_ == "pmu" else int(type_))
    assert (found.config, found.code) == (int(config, 16) | extended, int(code, 16))
    assert event.portable


@pytest.mark.parametrize("model", sorted({row[0] for row in PORTABLE}))
def test_portable_aliases_by_model_name_and_on_a_recognised_machine(model, on, no_libpfm):
    by_name = described(model)
    pmu = by_name.machine.core_pmus[0].name
    hybrid = pmu.startswith("cpu_")
    real = on(model[:-2] if hybrid else model)
    for _, alias, *expected in (row for row in PORTABLE if row[0] == model):
        check_alias(one(by_name, alias), by_name.machine.pmus[pmu], *expected)
        event = one(real, f"{pmu}/{alias}/" if hybrid else alias)
        if hybrid and alias in real.machine.pmus[pmu].event_names:
            assert event.encodings[0].code == int(expected[2], 16)
        else:
            check_alias(event, real.machine.pmus[pmu], *expected)


@pytest.mark.parametrize(
    ("model", "codes"),
    [
        ("intel-tigerlake", [0xFF24]),
        ("intel-emeraldrapids", [0xFF24]),
        ("intel-graniterapids", [0xFF24]),
        ("intel-alderlake", [0xFF24, 0x24]),
        ("arm-neoverse-n1", [0x16]),
        ("amd-k7", [0xFF79]),
        ("intel-p6", [0xF2E]),
        ("intel-haswell", [0xFF24]),
        ("intel-broadwellx", [0xFF24]),
        ("intel-alderlake-p", [0xFF24]),
        ("intel-meteorlake", [0xFF24, 0x324]),
        ("intel-sierraforest", [0x324]),
        ("intel-lunarlake", [0xFF24, 0x724]),
        ("amd-zen1", [0xFF64]),
    ],
)
def test_l2cache_access_on_further_models(on, model, codes):
    catalogue = on(model)
    assert catalogue.machine.model == model
    event = one(catalogue, "l2cache-access:u")
    assert [(e.config, mode_of(e)) for e in event.encodings] == [(code, "u") for code in codes]


def test_an_alias_that_one_kind_of_core_lacks_is_refused_on_that_kind_alone(on):
    catalogue = on("intel-meteorlake")
    assert "cpu_atom/icache-access/" in one(catalogue, "icache-access").unavailable
    assert encoding(catalogue, "cpu_atom/icache-access/u").code == 0x380


def test_a_model_without_a_table_never_gets_another_cache_level(on):
    catalogue = on("intel-future")
    assert catalogue.machine.model is None
    assert "has none for this one" in one(catalogue, "l2cache-access").unavailable
    assert encoding(catalogue, "llc-miss").code == 0x412E


@pytest.mark.parametrize("model", model_names())
def test_every_listed_name_resolves_to_the_event_listed(model):
    catalogue = described(model)
    entries = catalogue.entries()
    assert "instructions" in [entry.name for entry in entries]
    assert len({entry.name.lower() for entry in entries}) == len(entries)
    for entry in entries[:80] + entries[80::7]:
        assert entry.description
        event = one(catalogue, entry.name)
        assert [e.key for e in event.encodings] == [e.key for e in entry.event.encodings]
        assert event.portable == entry.event.portable


@pytest.mark.parametrize(
    ("model", "name", "config"),
    [
        ("k7", "l1cache-miss", 0x41),
        ("k7", "branch-taked-miss-retired", 0xC5),
        ("k7", "l2cache-tag-write", 0x279),
        ("f10h", "l1dtlb-hit-2mpage", 0x24D),
        ("i686", "bus-lock-clocks-any", 0x2063),
        ("i686", "ins-stream-comp-retired--scalar", 0x1D9),
        # NetBSD's own codes for these count something else.
        ("i686", "itlb-misses", 0x85),
        ("i686", "fpu-div", 0x13),
        ("i686", "mmx-retire", 0xCE),
        ("i686", "l2cache-reqs", 0xF2E),
    ],
)
def test_netbsd_names(model, name, config):
    assert encoding(described(model), f"{name}:k").code == config


def test_netbsd_names_stay_on_their_own_cpus():
    with pytest.raises(SpecError, match="unknown event"):
        one(described("amd-zen4"), "l1cache-refill-shared")
    assert one(described("k7"), "l2cache-miss").unavailable


def test_xscale_by_generation(on):
    for catalogue, events, counters in (
        (on("xscale1"), 14, 2),
        (on("xscale"), 14, 4),
        (described("xscale3"), 28, 4),
    ):
        named = [e for e in catalogue.entries() if e.name.isupper()]
        assert len(named) == 28
        assert sum(not entry.event.unavailable for entry in named) == events
        assert (catalogue.machine.counters, catalogue.machine.counter_bits) == (counters, 32)
    catalogue = on("xscale")
    assert "third generation" in one(catalogue, "r20").unavailable
    event = one(catalogue, "dc-misses")
    assert (event.name, event.user_only) == ("dc-misses", None)
    assert not event.encodings[0].exclude_hv
    assert encoding(catalogue, "DC_MISS:uk") == event.encodings[0]
    with pytest.raises(SpecError, match="would count r5 instead"):
        one(catalogue, "r105")


def test_freebsd_aliases_are_portable(zen):
    assert encoding(zen, "dc-misses").key == encoding(zen, "l1cache-miss").key


@pytest.mark.parametrize("model", machines.MODELS)
def test_every_fake_machine_is_recognised_from_its_files(on, model):
    expected = {
        "intel-future": None,
        "amd-future": None,
        "no-pmu": "amd-zen4",
        "arm-qemu": "arm-cortex-a57",
    }
    expected["arm-big-little"] = "arm-pmuv3"
    machine = on(model).machine
    assert machine.model == expected.get(model, model)
    assert Machine.described(None, machine.sysfs).model == machine.model
    assert machine.virtual == Machine(machine.sysfs).virtual == (model == "no-pmu")
