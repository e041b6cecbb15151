"""Events as the simulator knows them: a spec, and the attributes that it must become."""

from typing import NamedTuple

from tests.machines import ATOM_TYPE

KERNEL, USER = 1, 2
HARDWARE, SOFTWARE, CACHE, RAW = 0, 1, 3, 4


class Event(NamedTuple):
    spec: str
    type: int
    config: int
    modes: int = USER


CYCLES = Event("cycles:u", HARDWARE, 0)
INSTRUCTIONS = Event("instructions:u", HARDWARE, 1)
FAULTS = Event("page-faults:u", SOFTWARE, 2)
SWITCHES = Event("context-switches", SOFTWARE, 3, USER | KERNEL)
MINOR_FAULTS = Event("minor-faults:u", SOFTWARE, 5)
# One alias on Alder Lake's two kinds of core.
L2_BIG = Event("l2cache-access:u", RAW, 0xFF24)
L2_SMALL = Event("l2cache-access:u", ATOM_TYPE, 0x24)
# Open to every user on Zen 4.
PORTABLE = [
    Event("branches:u", HARDWARE, 4),
    Event("branch-misses:u", HARDWARE, 5),
    Event("l1cache-access:u", RAW, 0x729),
    Event("l1cache-miss:u", CACHE, 0x10000),
    Event("l2cache-access:u", RAW, 0xFF64),
    Event("l2cache-miss:u", RAW, 0x964),
    Event("itlb-miss:u", RAW, 0xF85),
    Event("dtlb-miss:u", CACHE, 0x10003),
]


def raw(count, first=0):
    """Distinct events that any general counter takes, and no alias has."""
    configs = (0x11 + (n % 250 + 1 << 8) + n // 250 for n in range(first, first + count))
    return [Event(f"r{config:x}:u", RAW, config) for config in configs]


def specs(events):
    return [event.spec for event in events]


def braced(events):
    return f"{{{','.join(specs(events))}}}"
