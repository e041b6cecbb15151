"""The vendors' core events, from the tables that scripts/vendor_tables.py writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from pmcd.events.draft import Draft
from pmcd.events.files import DATA, read_table
from pmcd.events.pmu import Pmu
from pmcd.linux.cpulist import parse_cpus

FOLDER = DATA / "vendor"
_UNIT_MASK = 0xFF00


class Row(NamedTuple):
    name: str
    code: int
    register: str  # an extra one, as a term: offcore_rsp=0x10001
    counters: str  # the general ones that can count it, like 0-3; "fixed" if none; "" if unknown

    @classmethod
    def parse(cls, line: str) -> Row:
        name, code, counters, register = (*line.split("\t"), "", "")[:4]
        return cls(name, int(code, 16), register, counters)


class Table:
    """It stays one string, as most commands want a few names of thousands."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __bool__(self) -> bool:
        return bool(self._text)

    def __iter__(self) -> Iterator[Row]:
        return (Row.parse(line) for line in self._text.splitlines() if not line.startswith("#"))

    def named(self, name: str) -> Row | None:
        return self._row_with(f"\n{name.lower()}\t")

    def coded(self, code: int) -> Row | None:
        """The first event with that code, whatever its extra register."""
        return self._row_with(f"\t{code:#x}\t") or self._row_with(f"\t{code:#x}\n")

    def _row_with(self, text: str) -> Row | None:
        if (place := self._text.find(text)) < 0:
            return None
        start = self._text.rfind("\n", 0, place + 1) + 1
        return Row.parse(self._text[start : self._text.index("\n", start)])


def has_table(name: str) -> bool:
    return (FOLDER / f"{name}.tsv").is_file()


@cache
def _load(name: str) -> Table:
    return Table((FOLDER / f"{name}.tsv").read_text(encoding="ascii") if name else "")


@cache
def _by_identity() -> dict[tuple[str, str], str]:
    rows = read_table("vendor/cpus")
    return {(cpuid, pmu): table for table, pmu, cpuids in rows for cpuid in cpuids.split()}


@cache
def _name_of_table(cpuid: str, pmu: str) -> str:
    keys = ((form, kind) for form in (cpuid, cpuid.rpartition("-")[0]) for kind in (pmu, ""))
    return next(filter(None, map(_by_identity().get, keys)), "")


def table_of(pmu: Pmu) -> Table:
    """Empty for any but a core PMU, and for a CPU that the vendor's list does not name."""
    cpuid = pmu.cpuid or pmu.model.sample
    if pmu.model.vendor or not cpuid:
        return _load(pmu.model.vendor)
    return _load(_name_of_table(cpuid, pmu.name if pmu.name != "cpu" else pmu.model.pmu))


@lru_cache(maxsize=1024)
def counters_of(pmu: Pmu, code: int) -> frozenset[int] | None:
    """The general counters that can count a code; None if nothing is known of it."""
    table = table_of(pmu)
    # A counter mask or a flag does not free an event from its counters.
    row = table.coded(code) or table.coded(code & 0xFFFF)
    if row is None or not row.counters:
        return None
    return frozenset(() if row.counters == "fixed" else parse_cpus(row.counters))


def combined_code(codes: list[int]) -> int | None:
    """x86's `EVENT:A:B`, where A and B are separate bits of the unit mask."""
    if len(codes) == 1:
        return codes[0]
    if len({code & ~_UNIT_MASK for code in codes}) > 1:
        return None
    combined = 0
    for code in codes:
        if combined & code & _UNIT_MASK or not code & _UNIT_MASK:
            return None
        combined |= code
    return combined


class VendorNames:
    """The tables have no descriptions. `describe` may know one, by a PMU and a row."""

    def __init__(self, describe: Callable[[Pmu, Row], str] = lambda pmu, row: "") -> None:
        self._describe = describe

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        table = table_of(pmu)
        row = table.named(name.replace(":", ".")) or _with_several_masks(table, name)
        if row is None:
            return None
        description = self._describe(pmu, row) or f"Native event {row.code:#x}"
        draft = Draft(pmu, origin="vendor table", description=description)
        return draft.with_terms(f"config={row.code:#x},{row.register}")

    def names(self, pmu: Pmu) -> Iterable[str]:
        return [row.name for row in table_of(pmu)]


def _with_several_masks(table: Table, name: str) -> Row | None:
    head, *masks = name.replace(":", ".").split(".")
    rows = [row for mask in masks if (row := table.named(f"{head}.{mask}")) and not row.register]
    if len(rows) < max(len(masks), 2):
        return None
    code = combined_code([row.code for row in rows])
    return None if code is None else Row(name, code, "", "")
