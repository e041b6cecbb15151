"""Sets and metrics once their formulas are compiled, and the form in which clients send them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from pmcd.errors import Error, UsageError
from pmcd.events.spec import parse_spec, quote
from pmcd.metrics.program import OPERATORS, SECONDS, Terms, Token, inputs_of
from pmcd.tomlfile import Section

MAX_TOKENS = 256
MAX_UNIT = 24
MAX_SENT = 256  # metrics, and different events, among one request's own definitions
WIDTH = "pipeline-width"  # Arm's slots in a cycle. It becomes a number when a metric is matched
SCOPES = ("machine", "cpus", "cgroup", "process", "thread")
SMT = ("any", "on", "off")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,47}")


class Definition(NamedTuple):
    name: str
    unit: str
    inputs: tuple[str, ...]  # specs
    program: tuple[Token, ...]
    optional: bool = False  # its set does not count its inputs, and it yields to an equal metric


class Conditions(NamedTuple):
    cpus: tuple[str, ...] = ()  # globs; none for every CPU
    not_cpus: tuple[str, ...] = ()
    smt: str = "any"
    scopes: frozenset[str] = frozenset(SCOPES)

    @classmethod
    def read(cls, section: Section) -> Conditions:
        globs = {key: tuple(section.words(key)) for key in ("cpus", "not_cpus")}
        for key, words in globs.items():
            if len(words) > 32 or any(len(word) > 64 for word in words):
                raise section.error(key, "takes at most 32 patterns of 64 characters")
        smt = section.choice("smt", SMT, "any")
        return cls(
            globs["cpus"],
            globs["not_cpus"],
            smt,
            section.choices("scopes", SCOPES, frozenset(SCOPES)),
        )


class Part(NamedTuple):
    """The top of a set's file, or one of its variants."""

    conditions: Conditions
    events: tuple[str, ...]
    metrics: tuple[Definition, ...]
    labels: Mapping[str, str] = MappingProxyType({})  # what to call a spec


class EventSet(NamedTuple):
    name: str  # without the @
    description: str
    parts: tuple[Part, ...]
    extends: bool = False


def definition_of(name: str, terms: Terms, unit: str) -> Definition:
    places: dict[str, int] = {}
    program = tuple(
        places.setdefault(term[0], len(places)) if isinstance(term, tuple) else term
        for term in terms
    )
    return Definition(name, unit, tuple(places), program)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{quote(name)} is not a name: use up to 48 letters, digits and _.- and begin with a "
            "letter"
        )
    return name


def plain_unit(unit: str) -> str:
    """Without what would upset a table's columns."""
    return "".join(c for c in unit if c.isprintable() and c not in ',;"\\')[:MAX_UNIT]


def check_unit(unit: str) -> str:
    if unit != plain_unit(unit):
        raise UsageError(f'a unit has up to {MAX_UNIT} printable characters, without , ; " or \\')
    return unit


def check_spec(spec: str) -> str:
    if spec.startswith("@") or "*" in spec or "?" in spec:
        raise UsageError(f"{quote(spec)} is not one event; name each event")
    try:
        return parse_spec(spec).text
    except Error as error:
        raise UsageError(str(error)) from None


def layered(lower: Mapping[str, EventSet], upper: Iterable[EventSet]) -> dict[str, EventSet]:
    """Later sets, and later parts of a set, win where metrics have one name."""
    sets = dict(lower)
    for new in upper:
        old = sets.pop(new.name, None)
        if old and new.extends:
            redefined = {metric.name for part in new.parts for metric in part.metrics}
            kept = (
                part._replace(metrics=tuple(m for m in part.metrics if m.name not in redefined))
                for part in old.parts
            )
            new = EventSet(new.name, new.description or old.description, (*kept, *new.parts))
        sets[new.name] = new
    return sets


def pack_metric(metric: Definition) -> dict[str, Any]:
    fields = {"name": metric.name, "unit": metric.unit, "optional": metric.optional}
    return fields | {"inputs": list(metric.inputs), "program": list(metric.program)}


def pack_set(event_set: EventSet) -> dict[str, Any]:
    """Labels stay behind, so that no user can show one event to others under another's name."""
    parts = [
        {
            "cpus": list(part.conditions.cpus),
            "not_cpus": list(part.conditions.not_cpus),
            "smt": part.conditions.smt,
            "scopes": sorted(part.conditions.scopes),
            "events": list(part.events),
            "metrics": list(map(pack_metric, part.metrics)),
        }
        for part in event_set.parts
    ]
    return {"name": event_set.name, "extends": event_set.extends, "parts": parts}


def unpack(request: Mapping[str, Any]) -> tuple[list[EventSet], list[Definition]]:
    """A request's own sets and metrics. Other users' clients will run them, so all is checked."""
    top = Section({key: request[key] for key in ("sets", "metrics") if key in request})
    sets = list(map(_unpack_set, _sections(top, "sets")))
    asked = list(map(_unpack_metric, _sections(top, "metrics")))
    parts = [part for event_set in sets for part in event_set.parts]
    metrics = [*asked, *(metric for part in parts for metric in part.metrics)]
    specs = {spec for part in parts for spec in part.events}.union(*(m.inputs for m in metrics))
    if max(len(parts), len(metrics), len(specs)) > MAX_SENT:
        raise UsageError(f"your own sets and metrics may hold {MAX_SENT} metrics and events each")
    return sets, asked


def _sections(section: Section, key: str) -> list[Section]:
    tables = section.take(key, list, [])
    if not all(type(table) is dict for table in tables):
        raise section.error(key, "must hold only maps")
    return [Section(table, f"{key}.") for table in tables]


def _unpack_set(section: Section) -> EventSet:
    parts = (
        Part(
            Conditions.read(part),
            tuple(map(check_spec, part.words("events"))),
            tuple(map(_unpack_metric, _sections(part, "metrics"))),
        )
        for part in _sections(section, "parts")
    )
    name = check_name(section.take("name", str, "")).lower()
    return EventSet(name, "", tuple(parts), section.take("extends", bool, False))


def _unpack_metric(section: Section) -> Definition:
    inputs, program = section.words("inputs"), section.take("program", list, [])
    if not _sound(program, len(inputs)):
        raise section.error("program", "is not a formula of its inputs in postfix form")
    return Definition(
        check_name(section.take("name", str, "")),
        check_unit(section.take("unit", str, "")),
        tuple(map(check_spec, inputs)),
        tuple(program),
        section.take("optional", bool, False),
    )


def _sound(program: Sequence[Any], inputs: int) -> bool:
    depth = 0
    for token in program:
        number = type(token) is int or (type(token) is float and math.isfinite(token))
        if not number and token not in (*OPERATORS, SECONDS, WIDTH):
            return False
        depth += -1 if token in OPERATORS else 1
        if depth < 1:
            return False
    used = sorted(inputs_of(program))
    return depth == 1 and len(program) <= MAX_TOKENS and bool(used) and used == list(range(inputs))
