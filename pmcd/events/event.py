"""A resolved spec: what to open, on which PMUs, and how to show it."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import NamedTuple


class Kind(enum.Enum):
    """What counts an event. Access and planning are decided by this, never by a name."""

    SOFTWARE = "software"
    CORE = "core"
    UNCORE = "uncore"
    TSC = "tsc"
    ENERGY = "energy"
    TRACEPOINT = "tracepoint"
    BREAKPOINT = "breakpoint"
    OTHER = "other"


class Encoding(NamedTuple):
    """One `perf_event_attr` on one PMU. A breakpoint's address and length are config1 and 2."""

    pmu: str
    type: int
    config: int = 0
    config1: int = 0
    config2: int = 0
    config3: int = 0
    bp_type: int = 0
    exclude_user: bool = False
    exclude_kernel: bool = False
    exclude_hv: bool = False
    exclude_guest: bool = False
    # The only CPUs to open it on (a hybrid PMU's `cpus`, an uncore's `cpumask`); None for all.
    cpus: frozenset[int] | None = None
    # Equal for every spelling of one encoding, such as `cycles` and its raw code.
    key: Hashable = None
    # The encoding that the kernel demands as the group's leader: Intel's `slots`.
    leader: Encoding | None = None
    # What a core PMU is programmed with: `config`, or the code behind a generic event if known.
    code: int | None = None
    # sysfs `.per-pkg` on a PMU with no cpumask: `cpus` then holds one CPU of each package.
    per_package: bool = False


class Event(NamedTuple):
    """Its value is the sum over its encodings, times `scale`."""

    name: str  # as shown: the spec as typed, with the mode in force
    spec: str  # as typed
    kind: Kind
    encodings: tuple[Encoding, ...]
    unit: str = ""
    scale: float = 1.0
    level: bool = False  # sysfs `.snapshot`: a reading is the value, never a difference
    portable: bool = False  # encoded like one of this machine's portable or generic events
    native: str = ""  # the CPU's own name for a portable alias
    origin: str = ""  # the source that knew the name
    description: str = ""
    unavailable: str = ""  # why this machine cannot count it; it then has no encodings
    user_only: Event | None = None  # no mode was typed: what to count if kernel mode is refused
    mode: str = ""  # u, k or uk; none if it cannot tell them apart
    unlabelled: str = ""  # the spec behind `name`, where a set has given it a name of its own


class Entry(NamedTuple):
    """A row of `pmcctl list`. Its event serves to check rights: resolve `name` to count it."""

    name: str
    kind: Kind
    description: str
    origin: str
    event: Event
