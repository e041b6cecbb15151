"""`pmcctl diff`."""

import csv
import io
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmcctl.cli.diff.compare import compare
from pmcctl.cli.diff.sides import Quantity, Side
from pmcctl.cli.diff.welch import critical_t, margin
from pmcctl.cli.main import main
from tests.support import needs

PROCESS = {"kind": "process", "pid": 1, "command": "x"}


def result(*values, event="page-faults:u", scope=PROCESS, **fields):
    runs = [
        {"scope": scope, "command": ["x"], "seconds": 1.0, "elapsed": 1.0}
        | {
            "events": [
                {"event": event, "value": v, "unit": "", "state": "exact", "error": 0} | fields
            ]
        }
        for v in values
    ]
    return runs[-1] | {"runs": runs} if len(runs) > 1 else runs[0]


@pytest.fixture
def diff(tmp_path, capsys):
    def run(a, b, *options, status=0):
        for name, side in (("a.json", a), ("b.json", b)):
            (tmp_path / name).write_bytes(
                side if type(side) is bytes else json.dumps(side).encode()
            )
        found = main(["diff", str(tmp_path / "a.json"), str(tmp_path / "b.json"), *options])
        assert status is None or found == status
        out, err = capsys.readouterr()
        return json.loads(out)["rows"] if "--json" in options else out + err

    return run


def test_critical_values_are_those_of_the_tables():
    table = {1: 12.706, 2: 4.303, 3: 3.182, 5: 2.571, 10: 2.228, 30: 2.042, 1000: 1.962}
    assert {free: round(critical_t(free), 3) for free in table} == table


def test_margin_by_hand():
    # Variances of the means 1/3 and 4/3, so 50/17 degrees of freedom, where t is 3.219.
    assert margin([1.0, 2.0, 3.0], [4.0, 6.0, 8.0]) == pytest.approx(3.219 * (5 / 3) ** 0.5, 1e-3)


@pytest.mark.parametrize(
    ("runs", "sigmas", "shift", "least", "most"),
    [
        ((5, 5), (1, 1), 0, 0.02, 0.07),
        ((4, 12), (3, 1), 0, 0.02, 0.08),
        ((8, 8), (1, 1), 3, 0.99, 1),
    ],
)
def test_how_often_it_finds_a_difference(runs, sigmas, shift, least, most):
    rng, found, trials = random.Random(3), 0, 1000

    def side(count, mean, sigma):
        values = [rng.gauss(mean, sigma) for _ in range(count)]
        quantity = Quantity("metric", "m", "", values, [0] * count, {"exact"})
        return Side("", PROCESS, "", True, count, [quantity])

    for _ in range(trials):
        (row,) = compare(side(runs[0], 50, sigmas[0]), side(runs[1], 50 + shift, sigmas[1]))
        found += row.verdict != "within-noise"
    assert least <= found / trials <= most


@pytest.mark.parametrize(
    ("a", "b", "verdict", "reason"),
    [
        (result(100, 101, 99), result(110, 111, 109), "higher", None),
        (result(100, 101, 99), result(90, 91, 89, event="FAULTS:u"), "lower", None),
        (result(100, 120, 80), result(110, 130, 90), "within-noise", None),
        (result(5, 5), result(6, 6), "within-noise", None),
        (result(2**60, 2**60, 2**60), result(*[2**60 + 2] * 3), "higher", None),
        (result(100, 101), result(110, 111, state="estimated", error=15), "within-noise", None),
        (result(100), result(200, 201), None, "one run"),
        (result(100, 101), result(1, 2, state="partial"), None, "B has a gap"),
        (result(None, state="not-counted", reason="why"), result(1), None, "A has no value: why"),
        (result(1, 2), result(9, 8, unit="MiB"), None, "units differ"),
        (result(1, 2), result(90, 91, scope={"kind": "machine"}), None, "scopes differ"),
        (result(1, 2), result(1, 2, event="page-faults:k"), None, "only A has it in this mode"),
        (result(1, 2), result(1, 2, event="cs:uk"), None, "only A has it"),
    ],
)
def test_verdicts(diff, a, b, verdict, reason):
    row = diff(a, b, "--json")[0]
    assert row["verdict"] == verdict
    assert reason in row["reason"] if reason else row["reason"] is None
    assert (reason or verdict) in diff(a, b)
    assert next(csv.DictReader(io.StringIO(diff(a, b, "--csv"))))["verdict"] == (verdict or "")


def test_spans_of_other_lengths_are_also_compared_by_rate(diff):
    a, b = (
        result(n, scope={"kind": "machine"}) | {"command": None, "seconds": s}
        for n, s in ((10, 1), (40, 8))
    )
    assert [(r["kind"], r["percent"]) for r in diff(a, b, "--json")[:2]] == [
        ("count", 300),
        ("rate", -50),
    ]


def test_appended_results_are_runs_and_any_utf_is_read(diff):
    lines = "".join(json.dumps(result(value), indent=1) + "\r\n" for value in (1, 2, 6))
    row = diff(lines.encode("utf-16"), lines.encode("utf-8-sig"), "--json")[0]
    assert (row["a"], row["a"]["value"], row["a"]["runs"]) == (row["b"], 3, 3)


def test_text_stays_text(diff):
    side = result(1, event="=cmd\x1b[2J")
    assert "\x1b" not in diff(side, side)
    assert ",'=cmd" in diff(side, side, "--csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b'{"events": [', "line 1 column 13"),
        (b"[" * 10**5, "recursion"),
        (b'{"events": [], "time": 1}', "intervals of watch"),
        (result("12"), "'value' is '12'"),
        (result(float("nan")), "'value' is nan"),
        ((json.dumps(result(1)) + json.dumps(result(1, event="cs"))).encode(), "not runs of one"),
    ],
    ids=range(7),
)
def test_bad_files(diff, content, cause):
    message = diff(content, result(1), status=1)
    assert "a.json is not a saved result" in message and cause in message


def test_no_damage_crashes_it(diff):
    junk = (
        st.none()
        | st.booleans()
        | st.floats()
        | st.integers()
        | st.sampled_from(["", "cpus", [], [1], {}, [{}]])
    )

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def check(data):
        side = json.loads(json.dumps(result(1, 2)))
        run = side["runs"][0]
        part = data.draw(st.sampled_from([side, side["scope"], run, run["events"][0]]))
        part[data.draw(st.sampled_from([*part, "cpus", "metrics", "reason"]))] = data.draw(junk)
        diff(side, result(1, 2), status=None)

    check()


@needs.tasks
@needs.breakpoints
def test_a_measurement_against_a_file(shared_daemon, words, tmp_path):
    events = ["-r", 3, "--metric", f"r='{words.spec(0)}' / '{words.spec(1)}'"]
    old, new = (words.command(f"write 0 {count}", "write 1 100") for count in (200, 300))
    shared_daemon.run("stat", *events, "--name", "old", *old)
    shared_daemon.run("stat", *events, "--json", "-o", tmp_path / "new", *new)
    (tmp_path / "old").write_bytes(b"\x7fELF\xff")
    rows = shared_daemon.json("diff", "old", "new", cwd=tmp_path)["rows"]
    assert [(r["a"]["value"], r["b"]["value"], r["verdict"]) for r in rows[:3]] == [
        (200, 300, "higher"),
        (100, 100, "within-noise"),
        (2, 3, "higher"),
    ]
    assert "no measurement 'gone'" in shared_daemon.refused("diff", "old", "gone")
