import pytest

from pmcd.events.catalogue import Catalogue
from pmcd.events.constraints import conflict, fits
from pmcd.events.machine import Machine
from tests.events.support import described, table


def encodings(catalogue, specs):
    return [e for group in catalogue.resolve([specs]) for event in group for e in event.encodings]


@pytest.mark.parametrize("row", table("power-groups"), ids=lambda row: f"{row[0]} {row[1]}")
def test_power_groups_as_the_kernel_judges_them(row, no_libpfm):
    model, names, codes, verdict = row
    catalogue = Catalogue(Machine.described(model, None))
    group = encodings(catalogue, names.replace("0x", "r"))
    assert [e.config for e in group] == [int(code, 16) for code in codes.split()]
    assert fits(catalogue.machine, group) == (verdict == "ok")


@pytest.mark.parametrize(
    ("model", "specs", "reason"),
    [
        ("power9", "l1cache-access l1cache-miss l2cache-access l2cache-miss", ""),
        (
            "power10",
            "cycles instructions l1cache-access l1cache-miss l2cache-access l2cache-miss",
            "",
        ),
        ("power9", "dtlb-miss l2cache-access", "two events need PMC3"),
        ("power9", "r16080", "on PMC4 before it"),
        ("power9", "cycles:u instructions:k", ""),
        ("power6", "cycles:u instructions:k", "same modes"),
        ("power6", "PM_LD_REF_L1 PM_FPU_FIN", "event bus"),
        ("power6", "r50382 r330e2", "nest selector"),
        ("power6", "r10005e r80080 r1c1034 r500009", "PMC1"),
        ("amd-k8", "r1 r2 r3 r4 page-faults", ""),
        ("amd-k8", "r1 r2 r3 r4 cycles", "has 4"),
        ("intel-skylake", "cycles instructions ref-cycles r1 r2 r3 r4", ""),
        ("intel-skylake", "cycles:u cycles:k r1 r2 r3 r4", "has 4"),
        ("intel-icelake", "slots topdown-retiring topdown-be-bound r1 r2 r3 r4 r5 r6 r7 r8", ""),
        ("intel-alderlake", "r1 r2 r3 r4 r5 r6", ""),
        ("intel-alderlake", "r1 r2 r3 r4 r5 r6 r7", "intel-alderlake-e has 6"),
        ("arm-pmuv3", "cycles r1 r2 r3 r4 r5 r6", ""),
        ("xscale1", "cycles IC_MISS DC_MISS", ""),
        ("xscale1", "instructions IC_MISS DC_MISS", "has 2"),
        ("amd-zen4", "mem:8 mem:16 mem:24 mem:32 mem:40", "breakpoint registers"),
    ],
)
def test_conflicts_are_named(model, specs, reason):
    catalogue = described(model)
    found = conflict(catalogue.machine, encodings(catalogue, specs))
    assert reason in found
    assert bool(found) == bool(reason)
