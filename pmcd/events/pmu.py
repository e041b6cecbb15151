"""One PMU, as its sysfs folder or a model's table describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pmcd.errors import UsageError
from pmcd.events.event import Kind
from pmcd.events.files import list_names, read_text
from pmcd.events.models import UNKNOWN, Model
from pmcd.linux.cpulist import parse_cpus

Words = tuple[int, int, int, int]  # config, config1, config2, config3
WORD_NAMES = ("config", "config1", "config2", "config3")

# Probes and AUX trace units, whose attributes hold pointers.
FORBIDDEN = re.compile(
    r"[ku](ret)?probe|intel_pt|intel_bts|cs_etm|arm_spe(_.*)?|hisi_ptt.*|vpa_dtl"
)
_KINDS = {
    Kind.SOFTWARE: "software",
    Kind.TRACEPOINT: "tracepoint",
    Kind.BREAKPOINT: "breakpoint",
    Kind.CORE: r"cpu|cpu_(core|atom|lowpower)|cpum_cf|armv\d_.*",
    Kind.ENERGY: r"power|power_core",
    # Group pmc may count these, so a PMU that is not known to be uncore stays root's.
    Kind.UNCORE: r"(uncore|nest|hisi|smmuv3|ali_drw|l[23]cache|cci|ccn|imx\d+_ddr\d*)(_.*)?"
    r"|amd_(l2|l3|df|nb|umc.*)|arm_(cmn|dsu|ccn|cci|dmc620|ni).*",
}
_METADATA = (".scale", ".unit", ".per-pkg", ".snapshot")


def kind_by_name(name: str) -> Kind:
    return next((k for k, names in _KINDS.items() if re.fullmatch(names, name.lower())), Kind.OTHER)


class Field(NamedTuple):
    """Where a term's value goes: its bits, lowest first, in one config word."""

    word: int
    bits: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> Field | None:
        word, _, ranges = text.partition(":")
        try:
            bits = parse_cpus(ranges)  # the same notation
        except UsageError:
            return None
        valid = word in WORD_NAMES and bits and bits[-1] < 64
        return cls(WORD_NAMES.index(word), bits) if valid else None

    @property
    def limit(self) -> int:
        return (1 << len(self.bits)) - 1

    def get(self, words: Words) -> int:
        return sum((words[self.word] >> bit & 1) << place for place, bit in enumerate(self.bits))

    def put(self, words: Words, value: int) -> Words:
        result = list(words)
        for place, bit in enumerate(self.bits):
            result[self.word] = result[self.word] & ~(1 << bit) | (value >> place & 1) << bit
        return result[0], result[1], result[2], result[3]


class Pmu:
    """Reads `source`, a folder or a mapping from file name to content, as it is needed."""

    def __init__(self, name: str, type: int, source: Path | Mapping[str, str]) -> None:
        self.name = name
        self.type = type
        self.model: Model = UNKNOWN  # the machine sets these three on its core PMUs
        self.cpuid = ""
        self.revision = ""
        self.in_sysfs = isinstance(source, Path)
        self._source = source

    def __repr__(self) -> str:
        return f"<Pmu {self.name} type {self.type}>"

    def read(self, file: str) -> str | None:
        if isinstance(self._source, Path):
            return read_text(self._source / file)
        return self._source.get(file)

    def _list(self, folder: str) -> list[str]:
        if isinstance(self._source, Path):
            return list_names(self._source / folder)
        return [file.split("/")[1] for file in self._source if file.startswith(f"{folder}/")]

    @cached_property
    def kind(self) -> Kind:
        kind = kind_by_name(self.name)
        if kind is Kind.OTHER and self.read("cpus") is not None and not self.forbidden:
            return Kind.CORE
        return kind

    @cached_property
    def forbidden(self) -> bool:
        return bool(FORBIDDEN.fullmatch(self.name)) or self.read("nr_addr_filters") is not None

    @cached_property
    def family(self) -> str:
        """The name that the boxes of one unit share: `uncore_imc` for `uncore_imc_3`."""
        if self.name.startswith("hisi_"):
            return re.sub(r"(?<=s[ci]cl)\d+|\d+(_\d+)*$", "", self.name)
        return re.sub(r"(_(?=[a-f]*\d)[0-9a-f]+)+$|(?<=_ddr)\d+$", "", self.name)

    @cached_property
    def cpus(self) -> frozenset[int] | None:
        """The CPUs to open it on, when first read; None for all."""
        return self.read_cpus()

    def read_cpus(self) -> frozenset[int] | None:
        for file in ("cpumask", "cpus"):
            if (text := self.read(file)) is not None:
                try:
                    return frozenset(parse_cpus(text))
                except UsageError:
                    return frozenset()  # opening on every CPU instead would multiply the count
        return None

    @property
    def counters(self) -> int | None:
        """How many general counters the model has."""
        return None if self.model.counters_vary else self.model.counters

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The terms of its format/ folder."""
        parsed = {n: Field.parse(self.read(f"format/{n}") or "") for n in self._list("format")}
        return {name.lower(): field for name, field in parsed.items() if field}

    @cached_property
    def event_names(self) -> dict[str, str]:
        """The files of its events/ folder, by their names in lower case."""
        return {n.lower(): n for n in self._list("events") if not n.endswith(_METADATA)}
