"""Native names from a copy of the kernel's tools/perf/pmu-events/arch folder."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pmcd.errors import Error
from pmcd.events.draft import Draft, parse_scale
from pmcd.events.event import Kind
from pmcd.events.files import read_text
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu
from pmcd.events.spec import parse_number, quote

_TERMS = {
    "UMask": "umask",
    "CounterMask": "cmask",
    "Invert": "inv",
    "EdgeDetect": "edge",
    "AnyThread": "any",
    "Equal": "eq",
    "PortMask": "ch_mask",
    "FCMask": "fc_mask",
    "NodeType": "type",
    "RdWrMask": "rdwrmask",
    "EnAllCores": "enallcores",
    "EnAllSlices": "enallslices",
    "SliceId": "sliceid",
    "ThreadMask": "threadmask",
}
_REGISTERS = {0x1A6: "offcore_rsp", 0x1A7: "offcore_rsp", 0x3F6: "ldlat", 0x3F7: "frontend"}
# The JSON gives the events of Intel's fixed counters no code, or a meaningless one.
_FIXED = {
    "inst_retired.any": "event=0xc0",
    "inst_retired.any_p": "event=0xc0",
    "cpu_clk_unhalted.thread": "event=0x3c",
    "cpu_clk_unhalted.core": "event=0x3c",
    "cpu_clk_unhalted.thread_any": "event=0x3c,any=1",
    "cpu_clk_unhalted.ref": "event=0,umask=3",
}
# Later fixed counters need a new kernel; an older one would put them on a general counter.
_LAST_FIXED = 4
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


_Units = dict[str, dict[str, _Definition]]  # by unit ("" for the core), then by name


class JsonNames:
    """`folder` is that folder or one above it, one architecture's, or one model's."""

    def __init__(self, machine: Machine, folder: Path) -> None:
        self._machine = machine
        self._folder = folder
        self._loaded: dict[Path | None, _Units] = {}
        self._by_pmu: dict[Pmu, dict[str, _Definition]] = {}

    @cached_property
    def _architectures(self) -> list[Path]:
        if not self._folder.is_dir():
            raise Error(f"the event JSON folder {quote(str(self._folder))} does not exist")
        for depth in ("", "*/", "arch/*/", "pmu-events/arch/*/", "tools/perf/pmu-events/arch/*/"):
            if found := sorted(self._folder.glob(f"{depth}mapfile.csv")):
                return [path.parent for path in found]
        return []

    def _locate(self, core: Pmu) -> tuple[Path | None, Path | None]:
        """The folder of the core's model, and that of its architecture's standard events."""
        if not self._architectures:
            above = [path for path in self._folder.parents if (path / "mapfile.csv").is_file()]
            return self._folder, above[0] if above else None
        for architecture in self._architectures:
            for line in (read_text(architecture / "mapfile.csv") or "").splitlines():
                columns = line.strip().split(",")
                if len(columns) >= 3 and line[0] != "#" and _maps(columns[0], core.cpuid):
                    return architecture / columns[2], architecture
        arm = [a for a in self._architectures if (a / "common-and-microarch.json").is_file()]
        return None, arm[0] if arm and core.model.arch == "arm64" else None

    def _units(self, core: Pmu) -> _Units:
        folder, architecture = self._locate(core)
        if folder not in self._loaded:
            if folder is None:  # an unlisted Arm core still has the architecture's common events
                rows = _rows(architecture.glob("common-*.json") if architecture else ())
            else:
                rows = _rows(folder.glob("*.json"))
            standard = _rows(architecture.glob("*.json") if architecture else ())
            self._loaded[folder] = _index(rows, standard)
        return self._loaded[folder]

    def _events(self, pmu: Pmu) -> dict[str, _Definition]:
        if pmu not in self._by_pmu:
            core = pmu.kind is Kind.CORE
            units = self._units(pmu if core else self._machine.naming_pmus[0])
            found = [events for unit, events in units.items() if _serves(pmu, unit)]
            # Boxes share one dictionary: a server has dozens, with thousands of events each.
            merged = {} if len(found) == 1 else {k: v for f in found for k, v in f.items()}
            self._by_pmu[pmu] = found[0] if len(found) == 1 else merged
        return self._by_pmu[pmu]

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
        scale = re.fullmatch(r"([\d.]+(?:e[-+]?\d+)?)(.*)", event.scale_unit, re.IGNORECASE)
        return Draft(
            pmu,
            scale=(scale and parse_scale(scale[1])) or 1.0,
            unit=scale[2].strip().removesuffix("/sec") if scale else "",
            origin="event JSON",
            description=event.description,
        ).with_terms(terms)

    def names(self, pmu: Pmu) -> Iterable[str]:
        if pmu.kind not in (Kind.CORE, Kind.UNCORE):
            return ()
        return [event.name for event in self._events(pmu).values()]


def _maps(pattern: str, cpuid: str) -> bool:
    """Whether a row of mapfile.csv is for this CPU. Most x86 rows leave out the stepping."""
    pattern = pattern.replace("[:xdigit:]", "0-9a-f")
    try:
        forms = (cpuid, cpuid.rpartition("-")[0])
        return any(form and re.fullmatch(pattern, form, re.IGNORECASE) for form in forms)
    except re.error:
        return False


def _serves(pmu: Pmu, unit: str) -> bool:
    if pmu.kind is Kind.CORE:
        return unit in ("", "cpu", pmu.name)
    names = (_UNITS.get(unit, unit.replace(",", "_")), f"uncore_{unit}")
    return pmu.name in names or pmu.family in names


def _rows(paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for path in sorted(paths):
        if "metric" in path.name:
            continue
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            where = f"{quote(path.name)} in {quote(str(path.parent))}"  # a long path is cut short
            raise Error(f"cannot read the event JSON {where}: {error}") from None
        if isinstance(content, list):
            yield from (row for row in content if isinstance(row, dict))


def _index(rows: Iterable[dict[str, Any]], standard_rows: Iterable[dict[str, Any]]) -> _Units:
    standard = {str(row["EventName"]).lower(): row for row in standard_rows if "EventName" in row}
    units: _Units = {}
    for own in rows:
        merged = standard.get(str(own.get("ArchStdEvent")).lower(), {}) | own
        row = {key: str(value) for key, value in merged.items()}
        if "EventName" in row and (terms := _terms(row)):
            text = row.get("BriefDescription") or row.get("PublicDescription", "")
            name = row["EventName"]
            definition = _Definition(name, terms, " ".join(text.split()), row.get("ScaleUnit", ""))
            events = units.setdefault(row.get("Unit", "").lower(), {})
            events.setdefault(name.lower().replace(":", "."), definition)
    return units


def _first(numbers: str) -> int | None:
    """Of a list of codes, the first: the kernel moves the event to another if it must."""
    return parse_number(numbers.split(",")[0].strip())


def _terms(row: dict[str, str]) -> str | None:
    """The row as sysfs would write it. None for a metric, or a row that is not fully understood."""
    if fixed := _FIXED.get(row["EventName"].lower()):
        return fixed
    codes = {"ConfigCode": "config", "EventidCode": "eventid", "EventCode": "event"}
    if "MetricExpr" in row or not row.keys() & {*codes, "UMask", "Unit"}:
        return None
    code = next((key for key in codes if key in row), "EventCode")
    numbers = {
        key: _first(row.get(key) or "0")
        for key in (code, "ExtSel", "UMaskExt", "MSRIndex", *_TERMS)
    }
    values = {key: number for key, number in numbers.items() if number is not None}
    if len(values) < len(numbers):
        return None
    core = row.get("Unit", "cpu").startswith("cpu")
    if core and code not in row and values["UMask"] > _LAST_FIXED:
        return None
    values["UMask"] |= values["UMaskExt"] << 8
    terms = [f"{codes[code]}={values[code] | values['ExtSel'] << 8:#x}"]
    terms += [f"{term}={values[key]:#x}" for key, term in _TERMS.items() if values[key]]
    if values["MSRIndex"]:
        if values["MSRIndex"] not in _REGISTERS:
            return None
        terms.append(f"{_REGISTERS[values['MSRIndex']]}={row.get('MSRValue', '').strip()}")
    return ",".join(filter(None, (*terms, row.get("Filter"))))
