"""Reads a set from its TOML file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pmcd.errors import Error, UsageError
from pmcd.events.spec import parse_specs
from pmcd.metrics.formula import define, parse
from pmcd.metrics.model import (
    Conditions,
    Definition,
    EventSet,
    Part,
    check_name,
    check_spec,
    check_unit,
)
from pmcd.metrics.program import Terms
from pmcd.tomlfile import Section, read_toml


class _Texts(NamedTuple):
    """Formulas as written, each with the section that an error must name."""

    names: dict[str, tuple[Section, str]]
    metrics: dict[str, tuple[Section, str, str, bool]]


def read_set(path: Path) -> EventSet:
    try:
        top = read_toml(path)
        description, extends = top.take("description", str, ""), top.take("extends", bool, False)
        common = _Texts({}, {})
        parts = [_part(top, common)]
        with top.section("variants") as variants:
            known: dict[str, _Texts] = {}
            for name in variants:
                with variants.section(name) as variant:
                    like = variant.take("like", str, "")
                    if like and like not in known:
                        raise variant.error("like", f"no variant above it is called {like!r}")
                    base = known.get(like, _Texts(common.names, {}))
                    known[name] = _Texts(dict(base.names), dict(base.metrics))
                    parts.append(_part(variant, known[name]))
        top.finish()
        if not extends and not any(part.events or part.metrics for part in parts):
            raise UsageError('it has no events or metrics; add a line like events = ["cycles"]')
        return EventSet(check_name(path.stem).lower(), description, tuple(parts), extends)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _part(section: Section, texts: _Texts) -> Part:
    """Adds the section's formulas to `texts`, and compiles them all."""
    section.take("source", str, "")
    with section.section("names") as names:
        texts.names.update({name: (names, names.take(name, str, "")) for name in names})
    with section.section("metrics") as metrics:
        for name in metrics:
            with metrics.section(name) as metric:
                metric.take("source", str, "")
                metric.take("description", str, "")
                with _blaming(metrics, name):
                    check_name(name)
                texts.metrics[name] = (
                    metric,
                    metric.take("formula", str, ""),
                    metric.parsed("unit", check_unit, ""),
                    metric.take("optional", bool, False),
                )
    known: dict[str, Terms] = {}
    labels: dict[str, str] = {}
    for name, (owner, text) in texts.names.items():
        with _blaming(owner, name):
            terms = known[check_name(name).lower()] = parse(text, known)
        if len(terms) == 1 and isinstance(terms[0], tuple) and name.isupper():
            labels[terms[0][0]] = name
    definitions: list[Definition] = []
    for name, (owner, text, unit, optional) in texts.metrics.items():
        with _blaming(owner, "formula"):
            definitions.append(define(name, parse(text, known), unit, optional=optional))
    words = section.words("events")
    with _blaming(section, "events"):
        groups = parse_specs(words)
        if any(braced for braced, _ in groups):
            raise UsageError("a set has no {groups}; leave out the braces")
        events = tuple(check_spec(spec.text) for _, (spec,) in groups)
    return Part(Conditions.read(section), events, tuple(definitions), labels)


@contextmanager
def _blaming(section: Section, key: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise section.error(key, str(error)) from None
