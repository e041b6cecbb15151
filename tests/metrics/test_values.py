"""A metric's value, error and state, and how each output shows them."""

import csv
import io
import json
import random

import pytest

from pmcctl.cli.output import machine_readable, perf_columns, totals
from pmcctl.cli.output.intervals import writer
from pmcctl.cli.output.places import BY_CPU, Places
from pmcctl.cli.output.runs import mean_of
from pmcctl.snapshot import Intervals
from pmcd.protocol.table import ABSENT, NOTHING, Table
from tests.metrics.support import about, estimated, exact, gapped, reading


def metric(*arguments):
    (only,) = reading(*arguments).metrics
    return only


def test_exact_counts_give_an_exact_value():
    assert metric("a / b / seconds", exact(30), exact(10)).as_dict() == {
        "name": "m0",
        "value": 1.5,
        "unit": "",
        "state": "exact",
        "error": 0,
    }


def test_the_error_is_the_furthest_that_the_inputs_allow():
    snapshot = reading("a / b", estimated(1000, 100, raw=500), estimated(500, 50, raw=250))
    assert [count.error for count in snapshot.counts] == [101, 51]
    (ratio,) = snapshot.metrics
    assert (ratio.value, ratio.state) == (2, "estimated")
    assert ratio.error == pytest.approx(1101 / 449 - 2)


@pytest.mark.parametrize(
    ("formula", "sums", "reason"),
    [
        ("a / b", [exact(1), exact(0)], "divide by zero"),
        ("a / b", [exact(1), NOTHING._replace(off=1e9)], "b was not counted"),
        ("a / b", [exact(1), estimated(10, 20)], "may be zero"),
        ("a / b", [exact(1), estimated(10, 1)._replace(unseen=1e8)], "every CPU"),
        ("a / b", [exact(9), gapped(3, 1e3)], "different gaps"),
        ("a / b", [gapped(9, 2e8), gapped(3, 4e8)], "different gaps"),
        ("a / seconds", [gapped(9, 2e8)], "the seconds do not"),
    ],
)
def test_no_value_rather_than_a_wrong_one(formula, sums, reason):
    found = metric(formula, *sums)
    assert (found.value, found.error, found.state) == (None, None, "not-counted")
    assert reason in found.reason


def test_one_gap_in_all_inputs_gives_a_partial_value():
    snapshot = reading("a / b", gapped(9, 2e8), gapped(3, 2e8 + 5e4))
    assert [(m.value, m.state) for m in snapshot.metrics] == [(3, "partial")]
    assert "*3.00" in "".join(totals.body(snapshot, None))


def test_a_metric_goes_with_an_event_that_is_left_out():
    snapshot = reading("c / a", exact(2), exact(5), exact(8))
    assert [m.value for m in snapshot.select([2, 0]).metrics] == [4]
    assert snapshot.select([0, 1]).metrics == []


FORMULAS = [
    "a / b",
    "(a - b) / c",
    "a / (a + b + c)",
    "max(1 - a / c, 0) * b",
    "min(a, b) - c * -a",
]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("shared", [0, 1, -1])
def test_the_error_holds_the_truth_however_the_inputs_err(formula, shared):
    rng, held, trials = random.Random(1), 0, 400
    for _ in range(trials):
        truth = [rng.randint(10**5, 10**6) for _ in "abc"]
        common, sums = rng.gauss(0, 1), []
        for index, value in enumerate(truth):
            sigma = value * rng.uniform(0.001, 0.1)
            miss = common * shared**index if shared else rng.gauss(0, 1)
            sums.append(estimated(round(value + sigma * miss), 1.96 * sigma, raw=value // 2))
        found = metric(formula, *sums)
        real = eval(formula, dict(zip("abc", truth, strict=True)))
        held += abs(found.value - real) <= found.error
    assert held >= 0.93 * trials


def test_runs_average_their_metrics_and_not_their_rounded_counts():
    runs = [reading("a / b", exact(a), exact(10)) for a in (0, 0, 1)]
    assert mean_of(runs).metrics[0].value == pytest.approx(1 / 30)


def test_places():
    snapshot = reading("a / b", exact(24), exact(6), per_cpu=[2, 4, 8, 10, 2, 1, 0, 3])
    (ratio,), halves = snapshot.metrics, {0: "S0", 1: "S0", 2: "S1", 3: "S1"}
    assert BY_CPU.derived(ratio, snapshot) == {"0": 1, "1": 4, "3": 10 / 3}
    sockets = Places("socket", halves)
    (item,) = machine_readable.as_dict(snapshot, sockets)["metrics"]
    assert (item["value"], item["per_socket"]) == (4, {"S0": 2, "S1": 6})
    assert ["m0", "2.00", "6.00", "4.00", "exact"] in map(str.split, totals.body(snapshot, sockets))


def test_a_package_is_not_divided_by_one_of_its_cpus():
    snapshot = reading("a / b", exact(12), exact(6), per_cpu=[12, ABSENT, 2, 4])
    assert BY_CPU.derived(snapshot.metrics[0], snapshot) == {}
    assert Places("socket", {0: "S0", 1: "S0"}).derived(snapshot.metrics[0], snapshot) == {"S0": 2}


@pytest.mark.parametrize("places", [None, BY_CPU])
def test_csv_sums_by_event_hold_only_counts(places):
    snapshot = reading("a / b", exact(6), exact(3), per_cpu=[2, 4, 1, 2])
    text = writer("csv", places, 1, paged=False).text(Intervals(snapshot.about, snapshot.data))
    sums = {}
    for row in csv.DictReader(io.StringIO(text)):
        sums[row["event"]] = sums.get(row["event"], 0) + float(row["value"])
    assert sums == {"a": 6, "b": 3, "metric=m0": 4 if places else 2}


def test_perf_columns_have_metrics_beside_their_first_event():
    snapshot = reading("b / a", exact(4), exact(6))
    snapshot.about.formulas *= 2
    assert list(perf_columns.rows(snapshot, None)) == [
        ["4", "", "a", "1000000000", "100.00", "", ""],
        ["6", "", "b", "1000000000", "100.00", "1.5", "m0"],
        ["", "", "", "", "", "1.5", "m0"],
    ]


@pytest.mark.parametrize("format", ["json", "csv", None])
def test_a_stream_prints_from_its_template_what_it_would_print_without(format):
    rng, described = random.Random(2), about("a / b", "b / a / seconds", "a - b", cpus=[0, 1])
    tables = []
    for number in range(1, 60):
        per_cpu = [rng.choice([0, 0, rng.randrange(10**9)]) for _ in range(4)]
        sums = [exact(sum(per_cpu[:2])), exact(sum(per_cpu[2:]))]
        tables.append(Table(10**18 + number * 10**9, 10**9 + number, sums, per_cpu).pack())
    batch = Intervals(described, b"".join(tables))
    fast, slow = (writer(format, None, 1, paged=False) for _ in range(2))
    slow._make_template = lambda about: None
    text = fast.text(batch)
    assert text == slow.text(batch)
    if format == "json":
        for row in map(json.loads, text.splitlines()):
            a, b = (event["value"] for event in row["events"])
            assert row["metrics"][0]["value"] == (a / b if b else None)
