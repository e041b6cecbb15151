"""The events that perf_event_open(2) itself names: hardware, cache and software."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from pmcd.events.files import read_table

HARDWARE, SOFTWARE, TRACEPOINT, CACHE, RAW, BREAKPOINT = range(6)
CLOCKS = (0, 1)
# The scheduler raises these, so they never occur in user mode.
KERNEL_ONLY = (3, 4, 11)


class Generic(NamedTuple):
    name: str
    type: int
    config: int
    description: str
    synonyms: tuple[str, ...] = ()

    @property
    def sysfs_name(self) -> str:
        """The file in a core PMU's events/ folder that gives its code."""
        return {"cycles": "cpu-cycles", "branches": "branch-instructions"}.get(self.name, self.name)


# In the order of their numbers: spellings (the first is ours), meaning, operations that exist.
_CACHES = (
    ("L1-dcache|l1-d|l1d|l1-data", "level 1 data cache", (0, 1, 2)),
    ("L1-icache|l1-i|l1i|l1-instruction", "level 1 instruction cache", (0, 2)),
    ("LLC", "last-level cache", (0, 1, 2)),
    ("dTLB|d-tlb|data-tlb", "data TLB", (0, 1, 2)),
    ("iTLB|i-tlb|instruction-tlb", "instruction TLB", (0,)),
    ("branch|bpu|btb|bpc", "branch predictor", (0,)),
    ("node", "local memory node", (0, 1, 2)),
)
_OPERATIONS = (("load", "loads"), ("store", "stores"), ("prefetch", "prefetches"))
_CACHE_SUFFIX = (
    "(?=-)(?:-(?:loads?|read|(?P<store>stores?|write)|(?P<prefetch>prefetch(?:es)?)))?"
    "(?:-(?:refs|reference|ops|access|(?P<miss>miss(?:es)?)))?"
)


def _cache_event(level: int, operation: int, miss: bool) -> Generic:
    spellings, meaning, _ = _CACHES[level]
    one, many = _OPERATIONS[operation]
    name = spellings.split("|")[0] + (f"-{one}-misses" if miss else f"-{many}")
    description = f"{many.capitalize()} that {'miss' if miss else 'reach'} the {meaning}"
    return Generic(name, CACHE, level | operation << 8 | miss << 16, description)


@cache
def generic_events() -> dict[tuple[int, int], Generic]:
    """Every one of them, by type and config."""
    events = [
        Generic(names.split()[0], int(type_), int(config), description, tuple(names.split()[1:]))
        for type_, config, names, description in read_table("generic")
    ]
    for level, (_, _, operations) in enumerate(_CACHES):
        events += [_cache_event(level, op, miss) for op in operations for miss in (False, True)]
    return {(event.type, event.config): event for event in events}


@cache
def _by_name() -> dict[str, Generic]:
    return {n.lower(): e for e in generic_events().values() for n in (e.name, *e.synonyms)}


def find_generic(name: str) -> Generic | None:
    if found := _by_name().get(name.lower()):
        return found
    for level, (spellings, _, _) in enumerate(_CACHES):
        starts = tuple(f"{spelling}-" for spelling in spellings.lower().split("|"))
        if not name.lower().startswith(starts):  # compiling each pattern would be slow
            continue
        if match := re.fullmatch(f"(?:{spellings}){_CACHE_SUFFIX}", name, re.IGNORECASE):
            operation = 1 if match["store"] else 2 if match["prefetch"] else 0
            event = _cache_event(level, operation, bool(match["miss"]))
            return generic_events().get((CACHE, event.config))
    return None
