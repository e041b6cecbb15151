"""The syntax: as people type it, printed and parsed again, and at its worst."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmcd.errors import Denied, SpecError
from pmcd.events.catalogue import Catalogue
from pmcd.events.masks import Masks
from pmcd.events.spec import parse_spec, parse_specs
from tests import machines
from tests.events.support import one

quick = settings(max_examples=300, derandomize=True, database=None, deadline=None)
BODIES = [
    "cycles",
    "CPU-CYCLES",
    "l2cache-access",
    "LLC-loads",
    "r76",
    "r1c0",
    "page-faults",
    "cs",
    "task-clock",
    "tsc",
    "slots",
    "mine",
    "msr/tsc/",
    "cpu/event=0x3c,umask=1/",
    "cpu_core/instructions/",
    "imc/cas_count_read/",
    "energy-pkg",
    "sched:sched_switch",
    "sched:*",
    "mem:0x1000",
    "mem:0x1000/8:w",
    "software/config=2/",
    "inst_retired",
    "INST_RETIRED:ANY_P",
    "CYCLE_ACTIVITY.STALLS_TOTAL",
    "topdown-retiring",
]
MODS = ["u", "k", "uk", "U", "u=0", "c=0", "c=2", "c=0x3", "i", "i=0", "e", "e=y"]
PIECES = [
    *BODIES,
    *MODS,
    *"{}/:,=*?[]. \n\0\x1b\ud800\u0131\u212a\xb2",
    "::",
    "mem:",
    "cpu/",
    "0x",
    "9" * 40,
]


@pytest.fixture(scope="module", params=["intel-skylake", "intel-alderlake", "arm-pmuv3", "no-pmu"])
def catalogue(request, tmp_path_factory):
    machine = machines.fake_machine(tmp_path_factory.mktemp("sys"), request.param)
    for add in (machines.add_uncore, machines.add_energy, machines.add_msr):
        add(machine.sysfs)
    machines.add_tracepoints(machine.sysfs, {"sched:sched_switch": 1, "sched:sched_wakeup": 2})
    return Catalogue(machine, aliases={"mine": "instructions:c=2"})


@quick
@given(st.sampled_from(BODIES), st.lists(st.sampled_from(MODS), max_size=3), st.integers(0, 2))
def test_a_printed_event_parses_to_itself(catalogue, body, mods, mask):
    try:
        groups = catalogue.resolve([":".join([body, *mods])], masks=Masks((mask,)))
    except SpecError:
        return
    for (event,) in groups:
        clock = event.user_only and event.user_only.name == event.name
        for variant in filter(None, (event, not clock and event.user_only)):
            again = one(catalogue, variant.name)
            assert (again.name, again.encodings) == (variant.name, variant.encodings)
            assert [e.key for e in again.encodings] == [e.key for e in variant.encodings]
            assert (again.kind, again.scale) == (variant.kind, variant.scale)


@quick
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.booleans())
def test_no_text_crashes_or_reaches_a_terminal_unescaped(catalogue, text, tracepoints):
    try:
        groups = catalogue.resolve([text], tracepoints=tracepoints)
        shown = "".join(event.name + event.unavailable for group in groups for event in group)
    except (SpecError, Denied) as error:
        shown = str(error)
    assert shown.isprintable()
    catalogue.entries(text[:100], tracepoints=tracepoints)


@pytest.mark.parametrize(
    "texts",
    [
        ["cycles:u,cpu/event=0x3c,umask=1/k,{cs,mem:0x1000/8:w}"],
        ["\ufeffCYCLES:U ,\r\n CPU/ Event = 0x3C , umask=1, /:K,,{ CS , MEM:4096/8:W, },\r\n"],
        ["cycles:u=1", "", "cpu/event=0x3c,", "umask=1/u=0", "{cs,", "mem:0x1000/8:w}"],
    ],
)
def test_input_as_people_type_it(texts):
    parsed = [[(s.target, s.mods) for s in specs] for _, specs in parse_specs(texts)]
    plain = (["cycles:u"], ["cpu/event=0x3c,umask=1/k"], ["cs", "mem:0x1000/8:w"])
    assert parsed == [[(s.target, s.mods) for s in map(parse_spec, group)] for group in plain]


@pytest.mark.parametrize(
    "text",
    [
        "{a,{b}}",
        "{a",
        "a}",
        "{}",
        "{a}b",
        "{a:u}:k",
        "a:",
        ":u",
        "a:c=x",
        "a:c=1:c=2",
        "a:i=2",
        "a:u=0:k=0",
        "cpu/a",
        "cpu/a/z",
        "/a/",
        "a/b/c/",
        "mem:",
        "mem:x",
        "mem:1/",
        "mem:0x10000000000000000",
        "mem:8:q",
        ",",
        "a=1",
    ],
)
def test_bad_syntax(text):
    with pytest.raises(SpecError):
        parse_specs([text])


@pytest.mark.parametrize(
    "text",
    ["a" * 600, "a," * 2000, "{" * 60000, "a" * 10**7, "/" * 60000, "{" + "a," * 30000 + "}"],
    ids=len,
)
def test_oversized_input_is_refused_quickly_and_briefly(text):
    start = time.process_time()
    with pytest.raises(SpecError) as refusal:
        parse_specs([text])
    assert time.process_time() - start < 0.5
    assert len(str(refusal.value)) < 300
