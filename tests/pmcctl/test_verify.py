"""`pmcctl doctor --verify`. The x86 guest runs it on a real driver."""

import re
import subprocess
from pathlib import Path

import pytest

from pmcctl.cli.verify.checks import EXPECTED
from pmcd.events.files import read_table
from tests.sim.machine import Machine
from tests.sim.rig import Rig
from tests.support import needs

NATIVE = Path(__file__).parents[2] / "pmcd/native"
STEPS = 300_000
DRIVER = """
#include <stdlib.h>
#include "workload.h"
int main(int argc, char **argv) {
    long steps = atol(argv[1]), count = argc > 3 ? atol(argv[3]) : 1;
    struct pmc_places *places = pmc_places_create(count, 64, *argv[2] == 'c');
    pmc_places_visit(places, count);
    if (*argv[2] == 'l') pmc_work_loop(steps);
    else if (*argv[2] == 'g') pmc_work_guess(steps);
    else pmc_places_visit(places, steps);
}
"""
# What cachegrind's totals stand for. Its last level is given the size of a level 2 cache.
ALIASES = {
    "instructions": ["Ir"],
    "branches": ["Bc", "Bi"],
    "branch-misses": ["Bcm", "Bim"],
    "l1cache-access": ["Dr", "Dw"],
    "l1cache-miss": ["D1mr"],
    "l2cache-access": ["D1mr"],
    "l2cache-miss": ["DLmr"],
    "icache-miss": ["I1mr"],
}
ARGUMENTS = {
    "loop": ["loop"],
    "random branches": ["guess"],
    "walk in L1": ["walk", "256"],
    "walk in L2": ["walk", "4096"],
    "walk in memory": ["walk", "262144"],
    "calls over many lines": ["calls", "16384"],
}


def test_every_alias_is_checked():
    assert list(EXPECTED) == [row[0] for row in read_table("portable")]


@needs.tool("valgrind")
def test_the_workloads_do_what_is_expected_of_them_on_valgrinds_model_of_a_cpu(tmp_path):
    (tmp_path / "main.c").write_text(DRIVER)
    sources = [tmp_path / "main.c", NATIVE / "workload.c"]
    subprocess.run(["cc", "-O2", f"-I{NATIVE}", *sources, "-o", tmp_path / "main"], check=True)

    def totals(steps, arguments):
        caches = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=524288,8,64", "--cache-sim=yes"]
        tool = ["valgrind", "-q", "--tool=cachegrind", "--branch-sim=yes", *caches]
        out = tmp_path / "out"
        command = [*tool, f"--cachegrind-out-file={out}", tmp_path / "main", str(steps), *arguments]
        subprocess.run(command, check=True, capture_output=True)
        found = (re.search(f"^{key}: (.*)", out.read_text(), re.M) for key in ("events", "summary"))
        names, values = (match[1].split() for match in found)
        return dict(zip(names, map(int, values), strict=True))

    for workload, arguments in ARGUMENTS.items():
        idle, busy = totals(0, arguments), totals(STEPS, arguments)
        for alias, keys in ALIASES.items():
            if bounds := EXPECTED[alias].get(workload):
                per_step = sum(busy[key] - idle[key] for key in keys) / STEPS
                assert bounds[0] - 0.001 <= per_step <= bounds[1], (alias, workload, per_step)


def test_the_report_marks_counts_that_are_not_as_named(cleanup):
    """The simulated thread sleeps, so that every event counts 0."""
    machine = Machine("amd-zen3")
    cleanup.callback(machine.close)
    rig = Rig(machine)
    cleanup.callback(rig.close)
    report = rig.run("doctor", "--verify", status=1).stdout
    assert "taken for amd-zen3" in report
    assert re.search(
        r"^UNEXPECTED instructions .*\n +loop +0.000 a step; EXPECTED 1.98", report, re.M
    )
    assert re.search(r"^untested +llc-miss\n +amd-zen3 counts its level 3", report, re.M)
    assert "0 as named, 13 unexpected, 3 untested" in report
    assert max(map(len, report.splitlines())) <= 100


@needs.no_pmu
def test_without_a_pmu_it_says_so(daemon):
    assert "no hardware counters" in daemon.refused("doctor", "--verify")


@needs.pmu
def test_this_cpu_counts_the_loop_as_named(daemon):
    report = daemon.run("doctor", "--verify", status=None).stdout
    if re.search("^untested +instructions", report, re.M):
        pytest.skip("another tool holds the counters")
    assert re.search("^ok +instructions", report, re.M), report
