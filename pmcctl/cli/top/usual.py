"""What `top` counts when it is not told."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pmcd.errors import Denied


def usual_events(status: dict[str, Any], *, of_cpus: bool) -> list[str]:
    """On whole CPUs a clock runs even while they are idle, so it says nothing."""
    software = ["context-switches", "cpu-migrations", "page-faults", "major-faults"]
    hardware = ["cycles", "instructions", "branches", "branch-misses"]
    counts_hardware = not status["no_pmu"] and {"portable", "core"} & {*status["caller"]["events"]}
    return hardware * bool(counts_hardware) + ["task-clock"] * (not of_cpus) + software


def may_count_machine(status: dict[str, Any]) -> bool:
    return bool(status["daemon"]["counts_cpus"]) and status["caller"]["machine"] != "none"


def busiest_process(status: dict[str, Any]) -> int:
    """The caller's that has used the most CPU time."""
    times = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # Root owns the files of a process that may not be inspected.
            if (stat := folder / "stat").stat().st_uid == os.geteuid():
                fields = stat.read_bytes().rpartition(b")")[2].split()
                if fields[0] != b"Z" and int(folder.name) not in (
                    os.getpid(),
                    status["daemon"]["pid"],
                ):
                    times[int(folder.name)] = int(fields[11]) + int(fields[12])
    if not times:
        raise Denied("you may not count the whole machine here; `pmcctl doctor` says why")
    return max(times, key=times.__getitem__)
