import pytest

from pmcd.errors import SpecError, UsageError
from pmcd.events.masks import Masks
from tests.events.support import described, encoding, one


def test_pfmon_lists_go_to_the_events_in_order():
    masks = Masks.parse("2, 1,", "Y,0\r\n", "n,,0,1")
    groups = described("amd-k8").resolve(["instructions:u {r40,cs} cycles faults"], masks=masks)
    events = [event for group in groups for event in group]
    assert [(event.name, event.encodings[0].config) for event in events] == [
        ("instructions:u:c=2:i=1", 0x28000C0),
        ("r40:c=1:uk", 0x1000040),
        ("cs:uk", 3),
        ("cycles:e=1:uk", 0x40076),
        ("faults:uk", 2),
    ]
    assert (events[1].spec, events[1].user_only.name) == ("r40", "r40:c=1:u")


@pytest.mark.parametrize("lists", [("x", None, None), ("-1", None, None), (None, "2", None)])
def test_a_bad_list_is_wrong_usage(lists):
    with pytest.raises(UsageError, match="-mask has the value"):
        Masks.parse(*lists)


def test_a_list_may_not_outrun_or_contradict_the_specs():
    with pytest.raises(UsageError, match="2 values for 1 event;"):
        one(described("amd-k8"), "cycles", masks=Masks.parse("1,1", None, None))
    with pytest.raises(SpecError, match="keep one"):
        one(described("amd-k8"), "cycles:c=2", masks=Masks.parse("1", None, None))


@pytest.mark.parametrize(
    ("model", "spec", "message"),
    [
        ("amd-k8", "instructions:c=4", "0 to 3"),
        ("amd-k8", "cpu/event=0xc0,cmask=4/", "0 to 3"),
        ("amd-k8", "r40000c0", "0 to 3"),
        ("intel-skylake", "instructions:c=256", "0 to 255"),
        ("intel-skylake", "instructions:i", "needs a counter mask"),
        ("intel-skylake", "instructions:e=1", "needs a counter mask"),
        ("intel-skylake", "stalls-backend:c=2", "own counter mask is 4"),
        ("intel-skylake", "ref-cycles:c=1", "fixed counter"),
        ("intel-skylake", "LLC-loads:c=1", "not known"),
        ("arm-pmuv3", "instructions:c=1", "has no counter mask"),
        ("power9", "cycles:e=1", "has no edge flag"),
        ("xscale", "DC_MISS:i", "has no invert flag"),
        ("amd-zen4", "page-faults:c=1", "has no counter mask"),
        ("amd-zen4", "mem:0x1000:w:c=1", "has no counter mask"),
    ],
)
def test_masks_are_checked_for_the_cpu(model, spec, message):
    with pytest.raises(SpecError, match=message):
        one(described(model), spec)


def test_masks_that_the_cpu_takes():
    assert encoding(described("intel-skylake"), "stalls-backend:i").config == 0x48004A3
    assert encoding(described("intel-skylake"), "instructions:c=255").config == 0xFF0000C0
    both = one(described("intel-alderlake"), "instructions:c=1").encodings
    assert [(e.type, e.config) for e in both] == [(4, 0x10000C0), (10, 0x10000C0)]


@pytest.mark.parametrize(
    ("spec", "meaning"),
    [
        *((spec, "idle time") for spec in ("cycles:I", "cycles:uI", "{cycles}:I", "cpu/r76/I")),
        *((spec, "--exclusive") for spec in ("instructions:ue", "r1a8:e:k", "CYCLES:UE", "cs:e")),
    ],
)
def test_letters_that_mean_something_else_in_perf_are_refused(zen, spec, meaning):
    with pytest.raises(SpecError, match=meaning):
        zen.resolve([spec])


@pytest.mark.parametrize(
    ("spec", "masks", "config"),
    [
        ("r76:i", None, 0x800076),
        ("r76:e=1", None, 0x40076),
        ("r76:c=1:e", None, 0x1040076),
        ("R76:C=1:I", None, 0x1800076),
        ("{r76:e}:c=1", None, 0x1040076),
        ("cpu/event=0x76,cmask=1/e", None, 0x1040076),
        ("r76:e", Masks(counter=(1,)), 0x1040076),
        ("r76", Masks(edge=(1,)), 0x40076),
    ],
)
def test_invert_and_edge_where_perf_has_no_other_meaning(zen, spec, masks, config):
    event = one(zen, spec, masks=masks)
    assert event.encodings[0].config == config
    assert one(zen, event.name).encodings == event.encodings  # as it is resumed
