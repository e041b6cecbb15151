"""CPU models: the tables of data/cpus-*.toml, and which of them describes a PMU."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

from pmcd.errors import UsageError
from pmcd.events.files import DATA
from pmcd.events.spec import quote

# What identifies a model, and so never passes to those that are `like` it.
_NOT_INHERITED = ("aka", "cpuid", "driver", "base", "whole", "libpfm", "names", "vendor", "pmus")
_FILES = ("cpus-amd.toml", "cpus-arm.toml", "cpus-intel.toml", "cpus-power.toml")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Model(NamedTuple):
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
    slots: int | None = None
    rules: str = ""
    modes: bool = True
    max_mask: int | None = None
    flags_need_mask: bool = False
    code_bits: int | None = None
    cache_level: str = ""
    vendor: str = ""
    libpfm: Sequence[str] = ()
    libpfm_detects: bool = True
    names: str = ""
    common: str = ""
    topdown: int = 0
    withdrawn: Sequence[int] = ()
    format: Mapping[str, str] = _NOTHING
    generic: Mapping[str, int | bool] = _NOTHING
    portable: Mapping[str, Mapping[str, Any]] = _NOTHING
    pmus: Mapping[str, Mapping[str, Any]] = _NOTHING
    lacks: Mapping[str, Sequence[int]] = _NOTHING

    def drives(self, pmu: str) -> bool:
        names = (self.pmu_pattern or self.pmu).split()
        return any(pmu.startswith(n[:-1]) if n.endswith("*") else pmu == n for n in names)


UNKNOWN = Model("unknown", base=True)


@cache
def _texts() -> dict[str, str]:
    """Each model's part of the files. Parsing them all would take longer than most commands do."""
    whole = "".join((DATA / file).read_text(encoding="utf-8") for file in _FILES)
    parts = re.split(r"\n(?=\[[\w-]+\]\n)", whole)[1:]
    return {part[1 : part.index("]")]: part for part in parts}


@cache
def _fields(name: str) -> dict[str, Any]:
    own = tomllib.loads(_texts()[name])[name]
    parent = _fields(own.pop("like")) if "like" in own else {}
    fields = {key: value for key, value in parent.items() if key not in _NOT_INHERITED}
    for key, value in own.items():
        fields[key] = fields.get(key, {}) | value if isinstance(value, dict) else value
    return fields


@cache
def _model(name: str) -> Model:
    return Model(name, **_fields(name))


def models() -> list[Model]:
    """Every model, each after the one that it is like."""
    return list(map(_model, _texts()))


def model_names() -> list[str]:
    """What `--cpu` takes."""
    return sorted({n for m in models() if not m.base for n in (m.name, m.whole) if n})


def named_models(name: str) -> list[Model]:
    """The model of that name, or each kind of core of a hybrid CPU."""
    wanted = name.strip().lower()
    likely = [own for own, text in _texts().items() if own == wanted or f'"{wanted}"' in text]
    found = [
        model
        for model in map(_model, likely)
        if not model.base and wanted and wanted in (model.name, model.whole, *model.aka)
    ]
    if not found:
        raise UsageError(f"no CPU model {quote(name)}; the models are {', '.join(model_names())}")
    return found


def identify(pmu: str, cpuid: str, driver: str) -> Model:
    """The model behind a core PMU, from the CPU's identity or else the driver's `pmu_name`."""
    for name, text in reversed(_texts().items()):
        if _has_identity(text, cpuid) if cpuid else "\ndriver = " in text:
            model = _model(name)
            # A POWER partition in compatibility mode runs another driver, with other codes.
            by_driver = not cpuid or (model.arch == "powerpc" and driver)
            if model.drives(pmu) and (not by_driver or re.fullmatch(model.driver, driver)):
                return model
    # Arm and XScale drivers name their PMU after its architecture.
    others = (_model(name) for name, text in reversed(_texts().items()) if "\ncpuid = " not in text)
    return next((model for model in others if not model.base and model.drives(pmu)), UNKNOWN)


def _has_identity(text: str, cpuid: str) -> bool:
    pattern = text.partition('\ncpuid = "')[2].partition('"')[0]
    return cpuid[:4] in pattern and bool(re.fullmatch(pattern, cpuid))  # compiling them is slow
