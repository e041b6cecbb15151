"""Formulas, set files, and the form in which they reach the daemon."""

from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmcctl.metrics.own import split_words
from pmcd.errors import Error, UsageError
from pmcd.metrics.files import read_set
from pmcd.metrics.folders import built_in
from pmcd.metrics.formula import parse
from pmcd.metrics.model import pack_set, unpack
from pmcd.metrics.written import written
from tests.metrics.support import about

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("a / b", 1.5),
        ("a - b - 1", 1),
        ("a - (b - 1)", 3),
        ("a + b * 2", 14),
        ("-a / -b + +1", 2.5),
        ("1e-3*a/.5", 0.012),
        ("MAX(a - 10, 0, -b)", 0),
        ("min(a,\n b) / Seconds", 2),
        ("'a'/\"b\"", 1.5),
        ("a / (b - 4)", None),
        ("a * 1e308 * 1e308", None),
    ],
)
def test_values(formula, value):
    (compiled,) = about(formula).formulas
    assert compiled.evaluate([6, 4], 2.0) == pytest.approx(value)
    (again,) = about(written(compiled.program, "ab")).formulas
    assert again.program == compiled.program


def test_metrics_are_told_from_specs():
    specs = ["cpu/event=1/u", "cycles:c=2", "cpu/event=1,", "umask=2/", "{a,cpu/x=1/}", "@os"]
    words = [*specs, "x [GB/s] = l2cache-miss:u:c=1 - 'cpu/event=1,umask=2/k' / A.B"]
    found, (metric,) = split_words(words)
    assert (found, metric.name, metric.unit) == (specs, "x", "GB/s")
    assert metric.inputs == ("l2cache-miss:u:c=1", "cpu/event=1,umask=2/k", "A.B")


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("x=", "not a formula"),
        ("x=a ** 2", "not a formula"),
        ("x=a b", "not a formula"),
        ("x=a, b", "not a formula"),
        ("x=__import__('os')", "not a formula"),
        ("x=a if b else c", "not a formula"),
        ("x=cpu/event=1/", "in quotes"),
        ("x=a[0]", "cannot be read"),
        ("x=a; b", "cannot be read"),
        ("x=0x10 * a", "cannot be read"),
        ("x=min(a)", "two or more"),
        ("x=1 / seconds", "names no event"),
        ("x=a * 1e999", "too large"),
        ("x='@os'", "not one event"),
        ("x='sched:*'", "not one event"),
        ("x=" + "(" * 17 + "a" + ")" * 17, "16 deep"),
        ("x=" + "- " * 500 + "a", "256 parts"),
        ("x=" + "a" * 3000, "longer than"),
        ("=a", "not a name"),
        ("x\x1b[2J=a", "not a name"),
        ("x[a,b]=a", "a unit has"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_bad_formulas(word, cause):
    with pytest.raises(UsageError, match=cause):
        split_words([word])


PIECES = [*"+-*/(),.'\"=:\\ \n\0é", "a", "b-c", "1", "2e3", "min", "max(", "seconds", "not", "**"]


@quick
@given(st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_no_text_crashes_the_parser(text):
    with suppress(UsageError):
        assert all(isinstance(term, float | str | tuple) for term in parse(text, {}))


DOUBLING = "".join(f'names.n{n + 1} = "n{n} + n{n}"\n' for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('metrics.x.formula = "a +"', r"metrics\.x\.formula: 'a \+' is not a formula"),
        ('metrics.x.formla = "a"', r"metrics\.x\.formla: unknown key; did you mean formula"),
        ('metrics.x = "a / b"', r"metrics\.x: must be a table"),
        ('metrics."=1".formula = "a"', r"metrics\.=1: '=1' is not a name"),
        ('metrics.x = { formula = "a", unit = "\\u001b" }', r"metrics\.x\.unit: a unit has"),
        ('events = ["{a,b}"]', "events: a set has no"),
        ('events = ["@os"]', "events: '@os' is not one event"),
        ('variants.v.like = "w"', r"variants\.v\.like: no variant"),
        ('variants.v = { events = "a", smt = "no" }', r"variants\.v\.smt: 'no' is not one of"),
        (DOUBLING, r"names\.n8: the formula has more than 256"),
        ("", "it has no events or metrics"),
        ("events = [", "it is not valid TOML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_named_with_its_key(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(Error, match=rf"bad\.toml: {message}"):
        read_set(tmp_path / "bad.toml")


def test_sets_survive_the_wire():
    for event_set in built_in().values():
        (sent,), _ = unpack(msgpack.unpackb(msgpack.packb({"sets": [pack_set(event_set)]})))
        for before, after in zip(event_set.parts, sent.parts, strict=True):
            assert (after.conditions, after.events) == (before.conditions, before.events)
            assert after.metrics == before.metrics
            assert not after.labels


TOKENS = st.sampled_from(
    [0, 0, 1, 1, -1, 2, True, 1.0, float("nan"), "+", "/", "max", "x", None, []]
)


@quick
@given(st.lists(TOKENS, max_size=5))
def test_the_daemon_takes_only_programs_that_any_reader_can_run(program):
    sent = {"name": "x", "inputs": ["a", "b"], "program": program}
    with suppress(UsageError):
        unpack({"metrics": [sent]})
        described = about()
        (formula,) = type(described)(described.fields | {"metrics": [sent | {"unit": ""}]}).formulas
        assert formula.evaluate([3, 5], 1.0) > 0


def test_a_request_holds_only_so_many():
    sent = [{"name": f"x{n}", "inputs": ["a"], "program": [0]} for n in range(257)]
    with pytest.raises(UsageError, match="256"):
        unpack({"metrics": sent})
