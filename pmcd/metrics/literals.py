"""What the vendors' formulas ask about the machine: #SMT_on, #num_packages and the like."""

from __future__ import annotations

from pmcd.errors import Unavailable
from pmcd.events.files import read_text
from pmcd.events.jsonfolder import matches
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu
from pmcd.events.spec import parse_number, quote
from pmcd.linux.cpulist import parse_cpus
from pmcd.metrics.setting import Setting

# Each is the number of different values that these files have, among the online CPUs.
_PLACES = {
    "#num_packages": ("physical_package_id",),
    "#num_dies": ("physical_package_id", "die_id"),
    "#num_cores": ("physical_package_id", "die_id", "core_id"),
}
_ARM_VERSION = 0xF0000F  # the variant and revision in a MIDR


def literal(name: str, setting: Setting, core: Pmu | None) -> float | str:
    """A CPU that is known by name alone is taken for one core without SMT."""
    machine = setting.catalogue.machine
    match name.lower():
        case "#smt_on":
            return float(setting.smt)
        case "#core_wide":
            return float(setting.counts_whole_cores)
        case "#has_pmem":
            return float(
                bool(machine.sysfs and (machine.sysfs / "firmware/acpi/tables/NFIT").exists())
            )
        case "#num_cpus":
            return float(len(_cpus(machine, "present")))
        case "#num_cpus_online":
            return float(len(_cpus(machine, "online")))
        case place if place in _PLACES:
            return float(len({_place(machine, cpu, place) for cpu in _cpus(machine, "online")}))
        case "#system_tsc_freq":
            # Only the daemon measures it. `explain` shows the name.
            return setting.cycle_rate() if setting.cycle_rate else name
        case "#slots":
            if width := setting.width(core):
                return width
            raise Unavailable("this CPU does not tell the width of its pipeline")
    raise Unavailable(f"its formula has {quote(name)}, which pmcd does not know")


def is_cpu(identity: str, core: Pmu) -> bool:
    """perf's strcmp_cpuid_str. On Arm, a later revision of the core matches too."""
    midr = parse_number(identity)
    if midr is None or core.model.arch != "arm64":
        return matches(identity, core.cpuid)
    if parse_number(core.cpuid) != midr & ~_ARM_VERSION:
        return False
    variant, _, revision = core.revision[1:].partition("p")
    return not core.revision or (int(variant), int(revision)) >= (midr >> 20 & 15, midr & 15)


def _cpus(machine: Machine, which: str) -> tuple[int, ...]:
    text = machine.sysfs and read_text(machine.sysfs / "devices/system/cpu" / which)
    return parse_cpus(text or "0")


def _place(machine: Machine, cpu: int, place: str) -> tuple[str | None, ...]:
    if machine.sysfs is None:
        return ()
    folder = machine.sysfs / f"devices/system/cpu/cpu{cpu}/topology"
    return tuple(read_text(folder / file) for file in _PLACES[place])
