"""Runs the checks on each kind of core, and writes them up for a bug report."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pmcd
from pmcctl import text
from pmcctl.cli.output.machine_readable import json_line
from pmcctl.cli.verify.checks import OK, UNEXPECTED, Check, Result, check_aliases
from pmcctl.cli.verify.workloads import Caches
from pmcctl.client import Client
from pmcd.errors import Unavailable
from pmcd.events.files import read_text
from pmcd.events.machine import Machine


def verify(client: Client, *, as_json: bool) -> int:
    """Prints the report, and returns the exit status. The report names no user and no host."""
    if why := client.status()["no_pmu"]:
        raise Unavailable(
            f"there is nothing to verify: this machine exposes no hardware counters: {why}"
        )
    kinds = dict(zip(client.machine["cpus"], client.machine["places"]["pmu"], strict=True))
    # The last of each kind, as CPU 0 takes most interrupts.
    chosen = {kinds[cpu]: cpu for cpu in sorted(os.sched_getaffinity(0)) if kinds.get(cpu)}
    hybrid = len(client.machine["pmus"]) > 1
    checks = [
        check
        for pmu, cpu in chosen.items()
        for check in check_aliases(client, pmu, cpu, hybrid=hybrid)
    ]
    about = _about(client, chosen)
    if as_json:
        print(json_line(about | {"checks": list(map(asdict, checks))}), end="")
    else:
        print(*map(text.printable, _lines(about, checks)), sep="\n")
    verdicts = {check.verdict for check in checks}
    return int(UNEXPECTED in verdicts or OK not in verdicts)


def _about(client: Client, chosen: dict[str, int]) -> dict[str, Any]:
    machine = Machine.here()
    cpuinfo = read_text(Path("/proc/cpuinfo")) or ""
    microcode = re.search(r"^microcode\s*: (.*)", cpuinfo, re.MULTILINE)
    identities = (f"{pmu.cpuid} {pmu.revision}".strip() for pmu in machine.naming_pmus)
    return {
        "version": pmcd.__version__,
        "kernel": f"{os.uname().release} {os.uname().machine}",
        "identity": ", ".join(dict.fromkeys(identities)),
        "microcode": microcode and microcode[1],
        "model": client.machine["model"],
        "virtual": machine.virtual,
        "cores": [{"pmu": p, "cpu": c, "caches": asdict(Caches.of(c))} for p, c in chosen.items()],
    }


def _lines(about: dict[str, Any], checks: list[Check]) -> Iterator[str]:
    where = ", in a virtual machine" if about["virtual"] else ""
    yield f"pmcd {about['version']} on Linux {about['kernel']}{where}"
    microcode = f", microcode {about['microcode']}" if about["microcode"] else ""
    yield f"{about['identity']}{microcode}, taken for {about['model'] or 'no known model'}"
    for core in about["cores"]:
        sizes = (f"{name} {core['caches'][name] >> 10} KiB" for name in ("l1", "l2", "last"))
        yield ""
        yield f"{core['pmu']}, on CPU {core['cpu']}; caches: {', '.join(sizes)}"
        for check in (check for check in checks if check.pmu == core["pmu"]):
            yield f"{check.verdict:<11}{check.alias:<16}{check.native}".rstrip()
            yield from map(_result_line, check.results)
            yield from text.wrapped(check.reason, " " * 13) if check.reason else ()
    unexpected = sum(check.verdict == UNEXPECTED for check in checks)
    good = sum(check.verdict == OK for check in checks)
    yield ""
    yield f"{good} as named, {unexpected} unexpected, {len(checks) - good - unexpected} untested"
    if unexpected:
        yield "A busy machine can cause that. If it repeats on a quiet one, please report all this."


def _result_line(result: Result) -> str:
    wanted = f"{result.least:g} to {result.most:g}" if result.most else f"{result.least:g} or more"
    remark = "expected" if result.expected else "EXPECTED"
    return f"{'':13}{result.workload:<22}{result.per_step:>9.3f} a step; {remark} {wanted}"
