"""The kernel's notation for sets of CPUs: `0-3,8`."""

from __future__ import annotations

from collections.abc import Iterable

from pmcd.errors import UsageError

MAX_CPU = 65535


def parse_cpus(text: str) -> tuple[int, ...]:
    """The sorted CPU numbers of a list. Commas or spaces separate its parts."""
    cpus: set[int] = set()
    for part in "-".join(side.strip() for side in text.split("-")).replace(",", " ").split():
        bounds = part.split("-")
        if len(bounds) > 2 or not all(b.isdecimal() and len(b) < 9 for b in bounds):
            raise UsageError(f"{text!r} is not a list of CPUs; write it like 0-3,8")
        first, last = int(bounds[0]), int(bounds[-1])
        if not first <= last <= MAX_CPU:
            raise UsageError(f"{part!r} is not a rising range of CPUs within 0-{MAX_CPU}")
        cpus.update(range(first, last + 1))
    return tuple(sorted(cpus))


def format_cpus(cpus: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for cpu in sorted(cpus):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
