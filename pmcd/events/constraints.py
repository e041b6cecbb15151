"""Which events fit one group, judged with no kernel to ask. A running daemon asks the kernel."""

from __future__ import annotations

from collections.abc import Sequence

from pmcd.events.event import Encoding
from pmcd.events.machine import Machine
from pmcd.events.models import Model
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
        if reason := (_power if pmu.model.rules else _counted)(pmu.model, own):
            return reason
    return ""


def _power(model: Model, encodings: Sequence[Encoding]) -> str:
    modes = {(e.exclude_user, e.exclude_kernel) for e in encodings}
    if len(modes) > 1 and model.rules in _ONE_MODE_AT_A_TIME:
        return f"{model.name} counts in the same modes on all its counters"
    if any(encoding.code is None for encoding in encodings):
        return f"the kernel has no such generic event on {model.name}"
    return power_conflict(model.rules, [(e.code or 0, e.config1) for e in encodings])


def _counted(model: Model, encodings: Sequence[Encoding]) -> str:
    # A topdown event takes no counter but its leader's.
    counting = [e for e in encodings if e.leader is None]
    counting += {e.leader for e in encodings if e.leader and e.leader not in counting}
    codes = {encoding.code for encoding in counting}
    general = len(counting) - sum(not codes.isdisjoint(fixed) for fixed in model.fixed)
    if model.counters is not None and general > model.counters:
        return f"{general} events need a general counter, and {model.name} has {model.counters}"
    return ""
