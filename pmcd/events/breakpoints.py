"""Hardware breakpoints: `mem:ADDR/LEN:rwx`."""

from __future__ import annotations

import struct

from pmcd.errors import SpecError
from pmcd.events.draft import Draft
from pmcd.events.machine import Machine
from pmcd.events.spec import Watch, quote

_ACCESSES = {"r": (1, "reads"), "w": (2, "writes"), "x": (4, "executions")}


def breakpoint_draft(machine: Machine, watch: Watch, text: str) -> Draft:
    access = set(watch.access)
    instruction = struct.calcsize("l") if machine.x86 else 4
    length = watch.length if watch.length is not None else instruction if "x" in access else 4
    problem = ""
    if "x" in access and len(access) > 1:
        problem = "x cannot be combined with r or w; use two breakpoints"
    elif length not in (1, 2, 4, 8):
        problem = "the length must be 1, 2, 4 or 8"
    elif machine.x86 and access == {"r"}:
        problem = "x86 cannot watch reads alone; use :rw or :w"
    elif machine.x86 and access == {"x"} and length != instruction:
        problem = "x86 watches an instruction whatever its length; leave the length out"
    elif machine.x86 and "x" not in access and watch.address % length:
        problem = f"the address is not a multiple of {length}; use mem:{watch.address:#x}/1"
    if problem:
        raise SpecError(f"{quote(text)}: {problem}")
    chosen = [_ACCESSES[letter] for letter in sorted(access)]
    what = " and ".join(noun for _, noun in chosen).capitalize()
    return Draft(
        machine.pmus["breakpoint"],
        (0, watch.address, length, 0),
        bp_type=sum(bit for bit, _ in chosen),
        origin="breakpoint",
        description=f"{what} of the {length} bytes at {watch.address:#x}",
    )
