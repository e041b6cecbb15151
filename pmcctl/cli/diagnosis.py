"""What `pmcctl doctor` looks at."""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pmcctl.cli.output.pmus import pmu_line
from pmcctl.client import Client
from pmcd.errors import Error
from pmcd.events import libpfm
from pmcd.events.event import Kind
from pmcd.events.machine import Machine
from pmcd.events.tracepoints import Tracefs
from pmcd.linux.processes import credentials, read_status
from pmcd.perf.kernel import Kernel

_CAPABILITIES = {38: "CAP_PERFMON", 21: "CAP_SYS_ADMIN", 14: "CAP_IPC_LOCK"}
_PARANOID = {
    -1: "users can count everything themselves",
    0: "users can count whole CPUs themselves",
    1: "users can count their own processes, in both modes",
    2: "users can count their own processes, in user mode",
}
_PAGES = 2000
_OWN_FAULTS = 64  # the most that taking a snapshot may add
_USUAL_EVENTS = 64


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: str  # ok, note or FAIL
    topic: str
    text: str
    remedy: str = ""


def examine(client: Client) -> Iterator[Finding]:
    machine, kernel = Machine.here(), Kernel()
    status: dict[str, Any] = {}
    try:
        status = client.status()
        yield from _daemon(status, client)
    except Error as error:
        yield Finding("FAIL", "daemon", str(error), "start it, or name another with --socket")
    yield from _pmus(machine, status, client)
    yield _watchdog(kernel, machine)
    yield _other_holders(status)
    yield _paranoid(kernel, status)
    if problem := Tracefs(machine.sysfs).problem():
        yield Finding("note", "tracepoints", "their names cannot be looked up", problem)
    if not libpfm.installed():
        missing = "libpfm4 is not installed, so the CPU's own events have no descriptions"
        yield Finding("note", "native names", missing, "install it: sudo apt install libpfm4")
    if status:
        yield from _self_test(client)


def _daemon(status: dict[str, Any], client: Client) -> Iterator[Finding]:
    daemon, caller = status["daemon"], status["caller"]
    where = f"{daemon['version']} answers at {daemon['socket']}"
    if daemon["private"]:
        install = "to share counters among users, install the system's: sudo deploy/install"
        yield Finding("note", "daemon", f"a private daemon {where}", install)
    else:
        yield Finding("ok", "daemon", where)
    for problem in status["problems"]:
        yield Finding("note", "daemon", problem, "see its log: journalctl -u pmc-daemon")
    if caller["machine"] == "fresh":
        yield Finding("ok", "rights", f"you may count: {', '.join(caller['events'])}")
    else:
        limits = "you may count your own processes, and whole-machine totals once a second"
        yield Finding("note", "rights", limits, f"for more, ask to join group {caller['group']}")
    with suppress(OSError):
        held = credentials(read_status(f"/proc/{daemon['pid']}")).capabilities
        names = [name for bit, name in _CAPABILITIES.items() if held >> bit & 1]
        yield Finding(
            "ok", "capabilities", f"the daemon has {', '.join(names) or 'none that matter'}"
        )
    if not daemon["counts_cpus"]:
        remedy = "run pmcctl with sudo, or install the system's daemon: sudo deploy/install"
        if not daemon["private"]:
            remedy = "give it CAP_PERFMON, or CAP_SYS_ADMIN where perf_event_paranoid is above 2"
        yield Finding("note", "capabilities", "the kernel lets it count no whole CPU", remedy)
    events = daemon["descriptor_limit"] // len(client.machine["cpus"])
    limit = f"{daemon['descriptor_limit']:,} descriptors, enough for {events:,} events on every CPU"
    if events < _USUAL_EVENTS:
        yield Finding("note", "limits", f"only {limit}", "raise `ulimit -Hn`, or LimitNOFILE=")
    else:
        yield Finding("ok", "limits", limit)


def _pmus(machine: Machine, status: dict[str, Any], client: Client) -> Iterator[Finding]:
    where = "this is a virtual machine" if machine.virtual else "none was found"
    yield Finding("ok", "virtualisation", where)
    if why := status["no_pmu"] if status else machine.no_pmu_reason():
        works = "software events still work: page-faults, context-switches, task-clock"
        yield Finding("note", "PMU", f"this machine exposes no hardware counters: {why}", works)
    for pmu in client.machine["pmus"] if status else ():
        if pmu["defect"]:
            yield Finding("FAIL", "PMU", pmu["defect"], "check the hypervisor's PMU settings")
        else:
            bits = f" of {client.counter_bits} bits" * bool(client.counter_bits)
            model = client.machine["model"] or "a model without a table of portable names"
            counters = f"{pmu['counters'] or 'an unknown number of'} general counters{bits}"
            yield Finding("ok", "PMU", f"{pmu['pmu']} ({model}) has {counters}")
    others = dict.fromkeys(
        p.family for p in machine.pmus.values() if p.kind is not Kind.CORE and not p.forbidden
    )
    yield Finding("ok", "other PMUs", ", ".join(others))
    for pmu in status.get("pmus", ()):
        if line := pmu_line(pmu):
            crowded = pmu["crowding"] or pmu["starved"]
            remedy = "end the other tools, or count fewer events" * bool(crowded)
            yield Finding("note" if crowded else "ok", "in use", line, remedy)
    if status.get("holder"):
        yield Finding("note", "in use", status["holder"], "wait for it to end")


def _watchdog(kernel: Kernel, machine: Machine) -> Finding:
    if kernel.sysctl("nmi_watchdog") and machine.core_pmus:
        remedy = "pmcd plans around it; `sudo sysctl kernel.nmi_watchdog=0` frees the counter"
        return Finding("note", "NMI watchdog", "it is on, and holds a counter on each CPU", remedy)
    return Finding("ok", "NMI watchdog", "it holds no counter")


def _other_holders(status: dict[str, Any]) -> Finding:
    holders = []
    for process in Path("/proc").glob("[0-9]*"):
        if status and int(process.name) == status["daemon"]["pid"]:
            continue
        with suppress(OSError):
            if count := sum("perf_event" in _link(fd) for fd in (process / "fd").iterdir()):
                holders.append(
                    f"{read_status(str(process))['Name']} (pid {process.name}, {count} open)"
                )
    among = " that you can see" * bool(os.geteuid())
    if not holders:
        return Finding("ok", "other tools", f"no other process{among} has counters open")
    remedy = "they may turn counts into estimates; run such tools under `pmcctl reserve`"
    return Finding("note", "other tools", f"counters are open in {', '.join(holders[:10])}", remedy)


def _link(path: Path) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _paranoid(kernel: Kernel, status: dict[str, Any]) -> Finding:
    level = kernel.sysctl("perf_event_paranoid")
    if level is None:
        absent = "this kernel has no counter support"
        return Finding("FAIL", "kernel", absent, "use one built with CONFIG_PERF_EVENTS")
    meaning = _PARANOID.get(max(level, -1), "only privileged processes can count")
    if level > 2 and not (status and status["daemon"]["counts_cpus"]):
        remedy = "install the system's daemon, or `sudo sysctl kernel.perf_event_paranoid=2`"
        return Finding("note", "perf_event_paranoid", f"{level}: {meaning}", remedy)
    return Finding("ok", "perf_event_paranoid", f"{level}: {meaning}")


def _self_test(client: Client) -> Iterator[Finding]:
    try:
        specs = ["page-faults:u", "instructions:u"]
        with (
            client.start(specs, tid=threading.get_native_id(), patient=True) as measurement,
            mmap.mmap(-1, _PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory,
        ):
            with suppress(OSError):
                memory.madvise(mmap.MADV_NOHUGEPAGE)
            before = measurement.snapshot()
            for page in range(_PAGES):
                memory[page * mmap.PAGESIZE] = 1
            faults, instructions = (measurement.snapshot() - before).counts
    except Error as error:
        yield Finding("FAIL", "self-test", "nothing could be counted", str(error))
        return
    right = faults.state == "exact" and _PAGES <= (faults.value or 0) <= _PAGES + _OWN_FAULTS
    result = f"touching {_PAGES:,} pages counted {faults.value or 0:,} page faults"
    yield Finding("ok" if right else "FAIL", "self-test", result, "report this" * (not right))
    if instructions.value is not None:
        right = instructions.value >= _PAGES
        result = f"the same loop counted {instructions.value:,} instructions"
        yield Finding(
            "ok" if right else "FAIL", "self-test", result, "the PMU is faulty" * (not right)
        )
