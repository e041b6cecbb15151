"""Names, aliases, sets and the vendor's metrics, by what reaches the x86 guest's counters."""

import math
import os
import random
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

from pmcctl import Unavailable
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
from tests import vendor_formulas
from tests.events.support import is_listed
from tests.support.daemon import Daemon
from tests.vm.guest import x86
from tests.vm.guest.x86 import BIG_PMU, Run

JSON = Path(os.environ["PMC_TEST_EVENT_JSON"])
FOLDER = {"cascadelake": "cascadelakex", "alderlake-p": "alderlake"}.get(x86.CPU, x86.CPU)
FOLDER = JSON / "x86" / FOLDER.replace("zen", "amdzen")
KINDS = [(0, BIG_PMU), (1, "cpu_atom")] if x86.HYBRID else [(0, BIG_PMU)]
# In 255ths of the slots, as the model has them.
FRACTIONS = {"retiring": 102, "bad-spec": 26, "fe-bound": 51, "be-bound": 76}
FRACTIONS |= {"heavy-ops": 17, "br-mispredict": 13, "fetch-lat": 34, "mem-bound": 42}
METRICS_TRIED = int(os.environ.get("PMC_TEST_METRICS", 25))


@cache
def vendors_words(pmu):
    return {
        row["EventName"].lower(): vendor_formulas.x86_words(row)
        for row in vendor_formulas.rows(FOLDER)
        if "EventName" in row and row.get("Unit", pmu) == pmu
    }


@x86.only(x86.CPU not in ("zen4", "zen5"), "a CPU that perf 6.1 knows")
def test_every_core_event_that_perf_lists_resolves():
    listed = subprocess.check_output(["perf", "list", "--raw-dump", "pmu"], text=True).split()
    names = {name for name in listed if "/" not in name and not name.startswith("unc_")}
    assert len(names & vendors_words(BIG_PMU).keys()) > 100
    elsewhere = {
        row["EventName"].lower()
        for row in vendor_formulas.rows(FOLDER)
        if "EventName" in row and not row.get("Unit", "cpu").startswith("cpu")
    }
    if x86.CPU == "alderlake-p":
        elsewhere |= vendors_words("cpu_atom").keys() - vendors_words("cpu_core").keys()
    catalogue = Catalogue(Machine.here())
    for name in sorted(names - elsewhere)[:: 1 + len(names) // 500]:
        ((event,),) = catalogue.resolve([name])
        assert not event.unavailable, name


@pytest.mark.parametrize(("cpu", "pmu"), KINDS)
def test_native_names_count_at_the_rate_of_the_vendors_code(client, cpu, pmu):
    words = vendors_words(pmu)
    # Linux 7.3's table corrects two of Gracemont's, and the kernel keeps load latency to sampling.
    names = [n for n in words if not re.search(r"latency_gt|store_sample|^ocr\..*l3_hit$", n)]
    offcore = [name for name in names if words[name][1] and words[name][0] & 0xFF != 0xC6]
    chosen = random.Random(x86.CPU).sample(sorted(set(names) - set(offcore)), 10) + offcore[:2]
    chosen += [name for name in names if name.startswith(("topdown.bad_spec", "int_misc.clears"))]
    for name in chosen:
        Run(client, [f"{pmu}/{name}/u"], 10, cpu).assert_exact(words[name])


@pytest.mark.parametrize(("cpu", "pmu"), KINDS)
def test_each_alias_counts_an_event_that_the_vendor_lists(client, cpu, pmu):
    """By its rate in several phases, so whatever code this kernel has for a generic event."""
    aliases = [e["name"] for e in client.list_events() if e["origin"] == "portable"]
    assert len(aliases) >= 13
    catalogue = Catalogue(Machine.here())
    for alias in aliases:
        ((event,),) = catalogue.resolve([alias])
        (code,) = (encoding.code for encoding in event.encodings if encoding.pmu == pmu)
        assert is_listed(catalogue.machine.pmus[pmu], code), alias
        Run(client, [f"{alias}:u"], 20, cpu).assert_exact(code)


@x86.only(x86.AMD, "AMD")
def test_the_generic_stalls_are_not_zen_1s(client):
    Run(client, ["stalled-cycles-frontend:u", "stalls-frontend:u"]).assert_exact(0xA9, 0xA9)
    with pytest.raises(Unavailable):
        client.start("stalled-cycles-backend:u")


def test_the_cache_set(client, one_cpu):
    metrics = {m.name: m for m in Run(client, ["@cache:u"], 1500, varying=False).snapshot.metrics}
    misses = 0x964 if x86.AMD else 0x2724 if x86.CPU.startswith("icelake") else 0x3F24
    ratio = metrics["l2-miss-ratio:u"]
    truth = 100 * x86.rate(misses) / x86.rate(x86.L2_ACCESS[0])
    assert ratio.value == pytest.approx(truth, rel=0.05)
    assert abs(ratio.value - truth) <= ratio.error + truth * 1e-4


def on_known_rates(pmu, run):
    """What each word of a formula comes to, for a steady run in user mode."""
    instructions, words = run.counts[-1].value, vendors_words(pmu)
    words = words | {"cycles": (x86.CYCLES, 0), "instructions": (x86.INSTRUCTIONS, 0)}

    def count(word):
        name, *terms = re.sub(r"^cpu\w*@|@$", "", word).lower().split(",")
        if name.startswith("topdown-"):
            return instructions * x86.rate(0x400) * FRACTIONS[name.removeprefix("topdown-")] / 255
        if name not in words:
            return None
        code, config1 = words[name]
        for term, _, value in (term.partition("=") for term in terms):
            width = 0xFF if term.endswith("mask") else 1
            shift = vendor_formulas.SHIFTS[term]
            code = code & ~(width << shift) | int(value or "1", 0) << shift
        return instructions * x86.rate(code, config1)

    return count


@cache
def vendors_metrics(pmu):
    rows = (row for row in vendor_formulas.rows(FOLDER) if "MetricName" in row)
    return {row["MetricName"]: row for row in rows if row.get("Unit", pmu) == pmu}


def truth_of(name, pmu, run):
    rows = vendors_metrics(pmu)
    literals = {"#SMT_on": 0, "#core_wide": 0, "#has_pmem": 0, "#SYSTEM_TSC_FREQ": 1e9}
    literals |= {"#num_cpus_online": len(os.sched_getaffinity(0)), "#num_packages": 1}
    literals |= {"duration_time": run.snapshot.seconds}
    # The msr PMU's events have no rate, so they are taken as counted.
    counted = {count.event.lower(): count.value for count in run.counts}
    literals |= {"TSC": counted.get("msr/tsc/"), "msr@smi@": counted.get("msr/smi/")}
    formulas = {name: row["MetricExpr"] for name, row in rows.items()}
    value = vendor_formulas.evaluate(name, formulas, on_known_rates(pmu, run), literals)
    return value * vendor_formulas.scale_of(rows[name])


@x86.only(x86.HAS_SLOTS or x86.CPU in ("haswell", "skylake", "zen4", "zen5"), "@topdown")
@pytest.mark.parametrize(("cpu", "pmu"), KINDS)
def test_topdown_is_the_vendors_formula(client, cpu, pmu):
    run = Run(client, ["@topdown:u"], 800, cpu, varying=False)
    found = {metric.name: metric for metric in run.snapshot.metrics}
    for name in ("frontend-bound", "bad-speculation", "backend-bound", "retiring"):
        metric = found[f"{pmu}/{name}/u" if x86.HYBRID else f"{name}:u"]
        truth = truth_of("tma_" * (not x86.AMD) + name.replace("-", "_"), pmu, run)
        assert abs(metric.value - truth) <= metric.error + 0.01, (metric.as_dict(), truth)


@pytest.fixture(scope="module")
def json_client():
    daemon = Daemon(f'events.json = "{JSON}"')
    yield daemon.client()
    daemon.close()


@x86.only(x86.CPU in ("sapphirerapids", "zen4"), "Sapphire Rapids or Zen 4")
@pytest.mark.timeout(3000)
def test_the_vendors_metrics_are_their_formulas(json_client, one_cpu):
    listed = json_client.list_events(everything=True)
    listed = {e["name"]: e["unavailable"] for e in listed if e["kind"] == "metric"}
    assert listed.keys() == vendors_metrics("cpu").keys()
    # The guest has no uncore, and its msr PMU has no APERF.
    for name, reason in listed.items():
        assert not reason or re.search("has no PMU|msr has no event", reason), (name, reason)
    # The kernel's instructions are not known, so metrics with modes of their own are left out.
    moded = {
        n for n, row in vendors_metrics("cpu").items() if re.search(":[uk]", row["MetricExpr"])
    }
    countable = sorted(name for name, reason in listed.items() if not reason and name not in moded)
    wrong, states = [], []
    for name in random.Random(0).sample(countable, min(METRICS_TRIED, len(countable))):
        run = Run(json_client, [f"@vendor.{name}:u"], 20, varying=False)
        if any(count.state != "exact" for count in run.counts):
            run = Run(json_client, [f"@vendor.{name}:u"], 2000, varying=False)
        metric, truth = run.snapshot.metrics[0], truth_of(name, "cpu", run)
        states.append(metric.state)
        if metric.value is None or math.isnan(truth):
            # A few formulas divide by a difference of many estimates.
            right = metric.value is None and (math.isnan(truth) or "may be zero" in metric.reason)
        else:
            right = abs(metric.value - truth) <= metric.error + 0.002 * abs(truth) + 1e-6
        wrong += [] if right else [(name, metric.value, metric.error, metric.reason, truth)]
    print(f"{len(countable)} of {len(listed)}:", {s: states.count(s) for s in set(states)})
    assert states.count("not-counted") <= 1 + len(states) // 20
    assert not wrong, "\n".join(map(str, wrong))
