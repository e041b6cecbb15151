"""Which events fit one group, judged with no kernel to ask. A running daemon asks the kernel."""

from __future__ import annotations

from collections.abc import Sequence

from pmcd.events import vendor
from pmcd.events.event import Encoding
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu
from pmcd.events.power import power_conflict

_X86_BREAKPOINTS = 4
_ONE_MODE_AT_A_TIME = ("ppc970", "power5", "power6")


def fits(machine: Machine, encodings: Sequence[Encoding]) -> bool:
    """Whether these can be opened in this order and run together. What is not known fits."""
    return not conflict(machine, encodings)


def conflict(machine: Machine, encodings: Sequence[Encoding]) -> str:
    """Why they do not fit; "" if they do. Each kind of core has a group of its own."""
    if machine.x86 and sum(e.pmu == "breakpoint" for e in encodings) > _X86_BREAKPOINTS:
        return f"x86 has {_X86_BREAKPOINTS} breakpoint registers"
    for pmu in machine.core_pmus:
        own = [encoding for encoding in encodings if encoding.pmu == pmu.name]
        if reason := (_power if pmu.model.rules else _counted)(pmu, own):
            return reason
    return ""


def _power(pmu: Pmu, encodings: Sequence[Encoding]) -> str:
    model = pmu.model
    modes = {(e.exclude_user, e.exclude_kernel) for e in encodings}
    if len(modes) > 1 and model.rules in _ONE_MODE_AT_A_TIME:
        return f"{model.name} counts in the same modes on all its counters"
    if any(encoding.code is None for encoding in encodings):
        return f"the kernel has no such generic event on {model.name}"
    return power_conflict(model.rules, [(e.code or 0, e.config1) for e in encodings])


def _counted(pmu: Pmu, encodings: Sequence[Encoding]) -> str:
    model = pmu.model
    if model.counters is None:
        return ""
    # A topdown event takes no counter but its leader's.
    counting = [e for e in encodings if e.leader is None]
    counting += {e.leader for e in encodings if e.leader and e.leader not in counting}
    codes = {encoding.code for encoding in counting}
    general = len(counting) - sum(not codes.isdisjoint(fixed) for fixed in model.fixed)
    if general > model.counters:
        return f"{general} events need a general counter, and {model.name} has {model.counters}"
    choices = [_choices(pmu, encoding.code, model.counters) for encoding in counting]
    if not _assignable(choices):
        return f"on {model.name} some of these events can use only the same few counters"
    return ""


def _choices(pmu: Pmu, code: int | None, general: int) -> list[int]:
    """The counters that can count a code. Fixed ones are numbered after the general ones."""
    listed = None if code is None else vendor.counters_of(pmu, code)
    usable = [counter for counter in range(general) if listed is None or counter in listed]
    return usable + [general + n for n, codes in enumerate(pmu.model.fixed) if code in codes]


def _assignable(choices: Sequence[Sequence[int]]) -> bool:
    """Whether each event can have a counter of its own, if need be by moving the others."""
    holders: dict[int, int] = {}

    def place(event: int, tried: set[int]) -> bool:
        for counter in choices[event]:
            if counter not in tried:
                tried.add(counter)
                if counter not in holders or place(holders[counter], tried):
                    holders[counter] = event
                    return True
        return False

    return all(place(event, set()) for event in range(len(choices)))
