"""CPU models: the tables of data/cpus-*.toml, and which of them describes a PMU."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from pmcd.errors import UsageError
from pmcd.events.files import DATA
from pmcd.events.spec import quote

# What identifies a model, and so never passes to those that are `like` it.
_NOT_INHERITED = ("like", "aka", "cpuid", "driver", "base", "whole", "libpfm", "names", "pmus")


@dataclass(frozen=True, eq=False)
class Model:
    """One kind of core. docs/cpu-support.md explains each field."""

    name: str
    arch: str = ""
    base: bool = False
    aka: Sequence[str] = ()
    whole: str = ""
    cpuid: str = ""
    driver: str = ""
    sample: str = ""
    pmu: str = "cpu"
    pmu_pattern: str = ""
    type: int = 4
    counters: int | None = None
    counters_vary: bool = False
    fixed: Sequence[Sequence[int]] = ()
    bits: int | None = None
    rules: str = ""
    modes: bool = True
    max_mask: int | None = None
    flags_need_mask: bool = False
    code_bits: int | None = None
    cache_level: str = ""
    libpfm: Sequence[str] = ()
    names: str = ""
    common: str = ""
    implements: Sequence[Sequence[int]] = ()
    topdown: int = 0
    format: Mapping[str, str] = field(default_factory=dict)
    generic: Mapping[str, int | bool] = field(default_factory=dict)
    portable: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pmus: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    lacks: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def drives(self, pmu: str) -> bool:
        return any(fnmatchcase(pmu, name) for name in (self.pmu_pattern or self.pmu).split())


UNKNOWN = Model("unknown", base=True)


@cache
def models() -> dict[str, Model]:
    """Every model, each after the one that it is like."""
    tables: dict[str, dict[str, Any]] = {}
    for path in sorted(DATA.glob("cpus-*.toml")):
        for name, own in tomllib.loads(path.read_text(encoding="utf-8")).items():
            parent = tables[own.pop("like")] if "like" in own else {}
            table = {key: value for key, value in parent.items() if key not in _NOT_INHERITED}
            for key, value in own.items():
                table[key] = table.get(key, {}) | value if isinstance(value, dict) else value
            tables[name] = table
    return {name: Model(name, **table) for name, table in tables.items()}


def model_names() -> list[str]:
    """What `--cpu` takes."""
    return sorted({n for m in models().values() if not m.base for n in (m.name, m.whole) if n})


def named_models(name: str) -> list[Model]:
    """The model of that name, or each kind of core of a hybrid CPU."""
    wanted = name.strip().lower()
    found = [
        model
        for model in models().values()
        if not model.base and wanted and wanted in (model.name, model.whole, *model.aka)
    ]
    if not found:
        raise UsageError(f"no CPU model {quote(name)}; the models are {', '.join(model_names())}")
    return found


def identify(pmu: str, cpuid: str, driver: str) -> Model:
    """The model behind a core PMU, from the CPU's identity or else the driver's `pmu_name`."""
    candidates = [model for model in reversed(models().values()) if model.drives(pmu)]
    for model in candidates:
        if cpuid:
            matches = bool(model.cpuid and re.fullmatch(model.cpuid, cpuid))
            # A POWER partition in compatibility mode runs another driver, with other codes.
            if model.arch == "powerpc" and driver and not re.fullmatch(model.driver, driver):
                matches = False
        else:
            matches = bool(model.driver and re.fullmatch(model.driver, driver))
        if matches:
            return model
    # Arm and XScale drivers name their PMU after its architecture.
    return next((model for model in candidates if not model.cpuid and not model.base), UNKNOWN)
