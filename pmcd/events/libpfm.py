"""Native names and descriptions from libpfm4, which is loaded only once it is needed."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from pmcd.errors import SpecError
from pmcd.events import vendor
from pmcd.events.draft import Draft
from pmcd.events.event import Kind
from pmcd.events.globs import nearest
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu
from pmcd.events.spec import MODIFIERS, parse_number, quote

if TYPE_CHECKING:
    from pmcd.events.libpfm_calls import Item, Table

# Its other modifiers set parts of perf_event_attr that are ours, and would be silently lost.
_CODE_MODIFIERS = ("t", "ldlat", "intx", "intxcp", "fe_thres")
_LOCK = threading.RLock()


def installed() -> bool:
    from pmcd.events.libpfm_calls import library

    with _LOCK:
        return library() is not None


class LibpfmNames:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._tables: dict[Pmu, Table | None] = {}

    def unit_masks(self, name: str, pmu: Pmu) -> list[str]:
        """The unit masks of an event, in lower case."""
        with _LOCK:
            table = self._table(pmu)
            head = re.split("[:.]", name.rpartition("::")[2])[0]
            return list(table.unit_masks(head)) if table and head in table.events else []

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        prefix, _, rest = name.rpartition("::")
        head, *parts = re.split("[:.]", rest)
        if "-" in head:  # none of its names has one, so it need not be loaded
            return None
        with _LOCK:
            table = self._table(pmu)
            if table is None or prefix not in ("", table.name) or head not in table.events:
                return None
            event, masks = table.events[head], table.unit_masks(head)
            for part in parts:
                if part in masks:
                    _check_with_vendor(table, pmu, f"{head}.{part}")
                elif part.partition("=")[0] not in _CODE_MODIFIERS and parse_number(part) is None:
                    _suggest_the_vendors(pmu, ".".join((head, *parts)))
                    raise SpecError(f"{quote(part)} is not part of {_choices(event, masks)}")
            encoded = table.encode(":".join((head, *parts)))
        if isinstance(encoded, str):
            raise SpecError(f"libpfm4 reports {encoded!r} for {_choices(event, masks)}")
        description = _description(event, [masks[part] for part in parts if part in masks])
        return Draft(pmu, (*encoded, 0, 0), origin=f"libpfm4 {table.name}", description=description)

    def names(self, pmu: Pmu) -> Iterable[str]:
        names = []
        with _LOCK:
            if table := self._table(pmu):
                for key, event in table.events.items():
                    masks = table.unit_masks(key).values()
                    names += [event.name, *(f"{event.name}:{mask.name}" for mask in masks)]
        return names

    def describe(self, pmu: Pmu, row: vendor.Row) -> str:
        """One of the vendor's events: by its name, or on AMD, where names differ, by its code."""
        head, _, mask = row.name.partition(".")
        with _LOCK:
            table = self._table(pmu)
            if table is None:
                return ""
            if pmu.model.vendor:
                return _described_by_code(table, row.code)
            masks = table.unit_masks(head) if head in table.events else None
            if masks is None or (mask and mask not in masks):
                return ""
            return _description(table.events[head], [masks[mask]] if mask else [])

    def _table(self, pmu: Pmu) -> Table | None:
        if pmu not in self._tables:
            self._tables[pmu] = self._load(pmu) if pmu.kind is Kind.CORE else None
        return self._tables[pmu]

    def _load(self, pmu: Pmu) -> Table | None:
        # It detects the CPU that it happens to run on, which is no guide among several kinds.
        alone = self._machine.native and len(self._machine.naming_pmus) == 1
        detect = alone and pmu.model.libpfm_detects
        if not detect and not pmu.model.libpfm:
            return None
        from pmcd.events.libpfm_calls import open_table

        return open_table(pmu.model.libpfm, detect=detect)


def _check_with_vendor(table: Table, pmu: Pmu, name: str) -> None:
    """libpfm has some of the vendor's names with other events' codes."""
    listed = vendor.VendorNames().find(name, pmu)
    encoded = table.encode(name.replace(".", ":")) if listed else ""
    if listed and not isinstance(encoded, str) and encoded != listed.words[:2]:
        raise SpecError(
            f"libpfm4's code for it is not the vendor's; write {name}, or add terms to it as in "
            f"{pmu.name}/{name},cmask=1/"
        )


def _suggest_the_vendors(pmu: Pmu, name: str) -> None:
    """libpfm lacks many of the vendor's unit masks, so its own list would mislead."""
    if close := nearest(name, [row.name for row in vendor.table_of(pmu)], parts=False):
        raise SpecError(f"there is no such event; did you mean {' or '.join(close)}?")


def _described_by_code(table: Table, code: int) -> str:
    select, mask = code & 0xFF | code >> 32 << 8, code >> 8 & 0xFF
    for key, event in table.events.items():
        if event.code == select:
            masks = table.unit_masks(key).values()
            same = [item for item in masks if item.code == mask]
            if same or not mask:
                return _description(event, same[:1] if mask else [])
    return ""


def _description(event: Item, masks: list[Item]) -> str:
    details = "; ".join(mask.description for mask in masks)
    return f"{event.description.rstrip('.')}: {details}".removesuffix(": ")


def _choices(event: Item, masks: Mapping[str, Item]) -> str:
    names = [mask.name for mask in masks.values()]
    if not names:
        return f"{event.name}, which has no unit masks; {MODIFIERS}"
    listed = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    return f"{event.name}, whose unit masks are {listed}; for example {event.name}:{names[0]}"
