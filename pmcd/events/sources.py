"""The sources of names that need nothing installed: the kernel's, and this package's tables."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from pmcd.events import generic, vendor
from pmcd.events.draft import Draft, parse_scale
from pmcd.events.event import Kind
from pmcd.events.files import read_table
from pmcd.events.pmu import Pmu


class _Alias(NamedTuple):
    generic: str
    freebsd: str
    description: str


class _Row(NamedTuple):
    name: str
    code: str  # in hexadecimal, or as the event's name in the vendor's table
    description: str


@cache
def _portable_aliases() -> dict[str, _Alias]:
    return {name: _Alias(*rest) for name, *rest in read_table("portable")}


@cache
def _table(*files: str) -> dict[str, _Row]:
    lines = (line for file in files if file for line in read_table(file))
    rows = (_Row(name, code, "".join(description)) for name, code, *description in lines)
    return {row.name.lower().replace(".", ":"): row for row in rows}


def _native_table(pmu: Pmu) -> dict[str, _Row]:
    return _table(pmu.model.common, pmu.model.names)


def _code(row: _Row, pmu: Pmu) -> int:
    listed = None if row.code.startswith("0x") else vendor.table_of(pmu).named(row.code)
    return listed.code if listed else int(row.code, 16)


def _noted(description: str, note: str) -> str:
    return f"{description}. On this CPU: {note}" if note else description


class SoftwareNames:
    def find(self, name: str, pmu: Pmu) -> Draft | None:
        event = generic.find_generic(name) if pmu.kind is Kind.SOFTWARE else None
        if event is None or event.type != generic.SOFTWARE:
            return None
        also = f" (also {', '.join(event.synonyms)})" if event.synonyms else ""
        words = (event.config, 0, 0, 0)
        return Draft(pmu, words, origin="software", description=event.description + also)

    def names(self, pmu: Pmu) -> Iterable[str]:
        events = generic.generic_events().values() if pmu.kind is Kind.SOFTWARE else ()
        return [event.name for event in events if event.type == generic.SOFTWARE]


class GenericNames:
    """perf's hardware and cache events, which the kernel maps to each CPU."""

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        event = generic.find_generic(name) if pmu.kind is Kind.CORE else None
        if event is None or event.type == generic.SOFTWARE:
            return None
        note = pmu.model.cache_level if event.name.startswith("cache-") else ""
        return Draft(
            pmu,
            (event.config, 0, 0, 0),
            event.type,
            origin="generic",
            description=_noted(event.description, note),
        )

    def names(self, pmu: Pmu) -> Iterable[str]:
        events = generic.generic_events().values() if pmu.kind is Kind.CORE else ()
        return [event.name for event in events if event.type != generic.SOFTWARE]


class PortableNames:
    def find(self, name: str, pmu: Pmu) -> Draft | None:
        alias = _portable_aliases().get(name) if pmu.kind is Kind.CORE else None
        if alias is None:
            return None
        entry = pmu.model.portable.get(name, {})
        draft = Draft(
            pmu, origin="portable", description=_noted(alias.description, entry.get("note", ""))
        )
        if "none" in entry:
            return draft._replace(missing=f"{pmu.model.name} {entry['none']}")
        if "code" in entry:
            return draft._replace(words=(entry["code"], 0, 0, 0), native=entry["native"])
        if "event" in entry:
            name = entry["event"].lower()
            if named := vendor.VendorNames().find(name, pmu) or TableNames().find(name, pmu):
                return draft._replace(words=named.words, native=entry["event"])
        elif event := generic.find_generic(entry.get("generic", alias.generic)):
            native = entry.get("native") or ("" if event.name == name else event.name)
            return draft._replace(words=(event.config, 0, 0, 0), type=event.type, native=native)
        return draft._replace(
            missing="it takes a table for the CPU model, and pmcd has none for this one; "
            "use a native name from `pmcctl list`, or a raw code"
        )

    def names(self, pmu: Pmu) -> Iterable[str]:
        return _portable_aliases() if pmu.kind is Kind.CORE else ()


class FreeBsdNames:
    """FreeBSD's spellings of portable aliases. They are not listed a second time."""

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        ours = (ours for ours, alias in _portable_aliases().items() if alias.freebsd == name)
        return PortableNames().find(next(ours, ""), pmu)

    def names(self, pmu: Pmu) -> Iterable[str]:
        return ()


class SysfsNames:
    """A PMU's events/ folder."""

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        file = pmu.event_names.get(name)
        terms = pmu.read(f"events/{file}") if file else None
        if not terms:
            return None
        scale = parse_scale(pmu.read(f"events/{file}.scale") or "1")
        row = _table(pmu.model.common).get(name)
        return Draft(
            pmu,
            unit=pmu.read(f"events/{file}.unit") or "",
            scale=scale or 1.0,
            level=pmu.read(f"events/{file}.snapshot") not in (None, "0"),
            per_package=pmu.read(f"events/{file}.per-pkg") not in (None, "0"),
            origin="sysfs",
            description=row.description if row else f"{terms} on {pmu.family}",
            missing="" if scale else f"events/{file}.scale of {pmu.name} is not a number",
        ).with_terms(terms)

    def names(self, pmu: Pmu) -> Iterable[str]:
        return pmu.event_names.values()


class TableNames:
    """The model's own table: NetBSD's names, XScale's, Arm's common events, POWER's."""

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        table, name = _native_table(pmu), name.replace(".", ":")
        head, *masks = name.split(":")
        keys = [name] if name in table or not masks else [f"{head}:{mask}" for mask in masks]
        if not all(key in table for key in keys):
            return None
        code = vendor.combined_code([_code(table[key], pmu) for key in keys])
        if code is None:
            return None
        description = "; ".join(filter(None, (table[key].description for key in keys)))
        return Draft(
            pmu,
            (code, 0, 0, 0),
            # XScale's codes are raw ones: its PMU has no format to give them another meaning.
            generic.RAW if pmu.model.code_bits else None,
            origin=f"{pmu.model.name} table",
            description=description or f"Native event {code:#x}",
        )

    def names(self, pmu: Pmu) -> Iterable[str]:
        return [row.name for row in _native_table(pmu).values()]


def native_name(pmu: Pmu, code: int) -> str:
    """The first name that the model's table has for a code."""
    return next((row.name for row in _native_table(pmu).values() if _code(row, pmu) == code), "")
