"""The optional configuration file. Every error names the key at fault."""

from __future__ import annotations

import difflib
import math
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from pmcd import access
from pmcd.access import Policy, Quotas, Rights
from pmcd.errors import Error, UsageError
from pmcd.units import parse_duration

T = TypeVar("T")

SYSTEM_CONFIG = Path("/etc/pmc/pmcd.toml")
MAX_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Config:
    policy: Policy = field(default_factory=Policy)
    event_json: Path | None = None
    aliases: dict[str, str] = field(default_factory=dict)


class Section:
    """A table whose keys are taken one by one. Any that are left over are errors."""

    def __init__(self, table: dict[str, Any], path: str = "") -> None:
        self._table = table
        self._path = path
        self._known: list[str] = []

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self._path}{key}: {problem}")

    def keys(self) -> list[str]:
        return list(self._table)

    def take(self, key: str, kind: type[T], default: T) -> T:
        self._known.append(key)
        value = self._table.get(key, default)
        if type(value) is not kind:
            raise self.error(key, f"must be {_KINDS[kind]}, not {value!r:.60}")
        return value

    def count(self, key: str, default: int) -> int:
        if (value := self.take(key, int, default)) < 0:
            raise self.error(key, "must not be negative")
        return value

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        return self._chosen(key, self.take(key, str, default), choices)

    def choices(self, key: str, choices: Collection[str], default: frozenset[str]) -> frozenset[str]:
        return frozenset(self._chosen(key, v, choices) for v in self.take(key, list, [*default]))

    def duration(self, key: str, default: float) -> float:
        """In seconds, from text with a unit, 0, or "forever"."""
        if key not in self._table or self._table[key] == 0:
            self._known.append(key)
            return float(self._table.get(key, default))
        text = self.take(key, str, "")
        try:
            return math.inf if text.strip().lower() == "forever" else parse_duration(text)
        except UsageError as error:
            raise self.error(key, str(error)) from None

    @contextmanager
    def section(self, key: str) -> Iterator[Section]:
        inner = Section(self.take(key, dict, {}), f"{self._path}{key}.")
        yield inner
        inner.finish()

    def finish(self) -> None:
        for key in self._table.keys() - self._known:
            near = difflib.get_close_matches(key.lower(), self._known, 1)
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(self._known)}"
            raise self.error(repr(key)[1:-1], f"unknown key; {hint}")

    def _chosen(self, key: str, value: object, choices: Collection[str]) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise self.error(key, f"{value!r:.60} is not one of {', '.join(choices)}")
        return word


_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "text in quotes",
    list: "a list in brackets",
    dict: "a table",
}


def read_toml(path: Path) -> Section:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise Error(f"it is larger than {MAX_BYTES:,} bytes")
        return Section(tomllib.loads(text))
    except OSError as error:
        raise Error(f"it cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise Error("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not valid TOML: {error}") from None


def load(path: Path) -> Config:
    try:
        top = read_toml(path)
        with top.section("events") as events:
            event_json = events.take("json", str, "")
            if event_json and not (path.parent / event_json).is_dir():
                raise events.error("json", f"{event_json!r} is not a folder")
        with top.section("aliases") as section:
            aliases = {name: section.take(name, str, "") for name in section.keys()}  # noqa: SIM118
        config = Config(_policy(top), path.parent / event_json if event_json else None, aliases)
        top.finish()
    except Error as error:
        raise Error(f"{path}: {error}") from None
    return config


def _policy(top: Section) -> Policy:
    columns = {}
    with top.section("access") as cells, top.section("quotas") as quotas:
        for column, default in access.DEFAULT_RIGHTS.items():
            with cells.section(column) as section, quotas.section(column) as limits:
                counts = {
                    quota.name: limits.count(quota.name, getattr(default.quotas, quota.name))
                    for quota in fields(Quotas)
                }
                columns[column] = replace(_rights(section, default), quotas=Quotas(**counts))
        if not columns["root"].admitted:
            raise cells.error("root.admitted", "root is always admitted")
        return Policy(cells.take("group_name", str, "pmc").strip(), columns)


def _rights(section: Section, default: Rights) -> Rights:
    return Rights(
        events=section.choices("events", access.EVENT_CLASSES, default.events),
        machine=section.choice("machine", access.MACHINE, default.machine),
        scopes=section.choices("scopes", access.SCOPES, default.scopes),
        others=section.choice("others", access.OTHERS, default.others),
        reserve=section.duration("reserve", default.reserve),
        quotas=default.quotas,
        admitted=section.take("admitted", bool, default.admitted),
    )
