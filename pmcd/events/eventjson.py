"""Native names and metrics from a folder of the vendors' event JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pmcd.errors import Error
from pmcd.events.draft import Draft, parse_scale
from pmcd.events.event import Kind
from pmcd.events.jsonfolder import Files, JsonFolder, read_rows
from pmcd.events.jsonrows import Row, terms_of
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu
from pmcd.events.spec import quote

_UNITS = {
    "cbo": "uncore_cbox",
    "sbo": "uncore_sbox",
    "qpi ll": "uncore_qpi",
    "upi ll": "uncore_upi",
    "imph-u": "uncore_arb",
    "l3pmc": "amd_l3",
    "dfpmc": "amd_df",
    "umcpmc": "amd_umc",
}


class _Definition(NamedTuple):
    name: str
    terms: str
    description: str
    scale_unit: str


class JsonMetric(NamedTuple):
    name: str
    formula: str  # in perf's syntax
    groups: tuple[str, ...]
    description: str
    scale: float
    unit: str


class _Contents(NamedTuple):
    """Both go by unit ("" for the core), then by name in lower case."""

    events: dict[str, dict[str, _Definition]]
    metrics: dict[str, dict[str, JsonMetric]]


class JsonNames:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self._machine = machine
        self._folder = JsonFolder(folder)
        self._loaded: dict[Files, _Contents] = {}
        self._by_core: dict[Pmu, _Contents] = {}
        self._by_pmu: dict[Pmu, dict[str, _Definition]] = {}

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        if pmu.kind not in (Kind.CORE, Kind.UNCORE):
            return None
        event = self._events(pmu).get(name.replace(":", "."))
        if event is None:
            return None
        terms = event.terms
        if "cmask" not in pmu.fields and "thresh" in pmu.fields:
            terms = terms.replace("cmask=", "thresh=")
        if not pmu.fields:
            terms = terms.replace("event=", "config=")
        scale, unit = _scale_and_unit(event.scale_unit)
        return Draft(
            pmu,
            scale=scale,
            unit=unit.removesuffix("/sec"),
            origin="event JSON",
            description=event.description,
        ).with_terms(terms)

    def names(self, pmu: Pmu) -> Iterable[str]:
        if pmu.kind not in (Kind.CORE, Kind.UNCORE):
            return ()
        return [event.name for event in self._events(pmu).values()]

    def metrics(self, core: Pmu | None) -> dict[str, JsonMetric]:
        """Those of one kind of core, or with None those of the whole machine."""
        pmus = self._machine.naming_pmus
        units = self._contents(core or pmus[0]).metrics
        if core:
            return units.get(core.model.pmu, {})
        whole = units.get("", {}) | units.get("cpu", {})
        return whole | units.get(pmus[0].model.pmu, {}) if len(pmus) == 1 else whole

    def absent_unit(self, name: str) -> str | None:
        """The PMU that the JSON has an event for, where the machine lacks that PMU."""
        for unit, events in self._contents(self._machine.naming_pmus[0]).events.items():
            if name in events and unit:
                return unit if unit.startswith("cpu_") else _UNITS.get(unit, f"uncore_{unit}")
        return None

    def omission(self) -> str:
        """Says so if the folder does not list this CPU. One that cannot be read is an error."""
        core = self._machine.naming_pmus[0]
        if self._contents(core).events:
            return ""
        return f"the event JSON has nothing for this CPU ({core.cpuid or 'which is unknown'})"

    def _contents(self, core: Pmu) -> _Contents:
        if core not in self._by_core:
            files = self._folder.files(core)
            if files not in self._loaded:
                contents = _index(read_rows(files))
                if not any(contents) and (files.own or self._folder.empty):
                    raise Error(
                        f"the event JSON folder {quote(str(self._folder.path))} holds no events; "
                        "name the kernel's tools/perf/pmu-events/arch, or Intel's perfmon"
                    )
                self._loaded[files] = contents
            self._by_core[core] = self._loaded[files]
        return self._by_core[core]

    def _events(self, pmu: Pmu) -> dict[str, _Definition]:
        if pmu not in self._by_pmu:
            core = pmu if pmu.kind is Kind.CORE else self._machine.naming_pmus[0]
            units = self._contents(core).events
            found = [events for unit, events in units.items() if _serves(pmu, unit)]
            # Boxes share one dictionary: a server has dozens, with thousands of events each.
            merged = {} if len(found) == 1 else {k: v for f in found for k, v in f.items()}
            self._by_pmu[pmu] = found[0] if len(found) == 1 else merged
        return self._by_pmu[pmu]


def _serves(pmu: Pmu, unit: str) -> bool:
    if pmu.kind is Kind.CORE:
        return unit in ("", "cpu", pmu.name, pmu.model.pmu)
    names = (_UNITS.get(unit, unit.replace(",", "_")), f"uncore_{unit}")
    return pmu.name in names or pmu.family in names


def _scale_and_unit(text: str) -> tuple[float, str]:
    parts = re.fullmatch(r"([\d.]+(?:e[-+]?\d+)?)(.*)", text.strip(), re.IGNORECASE)
    return (parse_scale(parts[1]) or 1.0, parts[2].strip()) if parts else (1.0, "")


def _index(rows: Iterable[Row]) -> _Contents:
    contents = _Contents({}, {})
    for row in rows:
        unit, scale_unit = row.get("Unit", "").lower(), row.get("ScaleUnit", "")
        text = " ".join((row.get("BriefDescription") or row.get("PublicDescription", "")).split())
        if "MetricName" in row and "MetricExpr" in row:
            groups = ("_".join(group.split()) for group in row.get("MetricGroup", "").split(";"))
            metric = JsonMetric(
                "_".join(row["MetricName"].split()),
                row["MetricExpr"],
                tuple(filter(None, groups)),
                text,
                *_scale_and_unit(scale_unit),
            )
            kind = unit if unit.startswith("cpu") else ""
            metrics = contents.metrics.setdefault(kind, {})
            # AMD lists a metric once more to put it in another group.
            first = metrics.get(metric.name.lower(), metric)
            merged = tuple(dict.fromkeys(first.groups + metric.groups))
            metrics[metric.name.lower()] = first._replace(groups=merged)
        elif "EventName" in row and (terms := terms_of(row)):
            name = row["EventName"]
            events = contents.events.setdefault(unit, {})
            events.setdefault(
                name.lower().replace(":", "."), _Definition(name, terms, text, scale_unit)
            )
    return contents
