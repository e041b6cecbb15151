"""Stand-in sysfs trees, with the files that each CPU's drivers publish.

They are written out here, not taken from pmcd's own tables, so that the two check each other.

    machine = fake_machine(tmp_path, "amd-zen4", cpus=256)
    add_uncore(machine.sysfs, boxes=6, cpumask="0,128")     # before the machine is first used
"""

from pathlib import Path

from pmcd.events.machine import Machine
from pmcd.linux.cpulist import format_cpus

X86_FORMAT = {
    "event": "config:0-7",
    "umask": "config:8-15",
    "edge": "config:18",
    "inv": "config:23",
    "cmask": "config:24-31",
}
AMD_FORMAT = X86_FORMAT | {"event": "config:0-7,32-35"}
INTEL_FORMAT = X86_FORMAT | {
    "pc": "config:19",
    "offcore_rsp": "config1:0-63",
    "ldlat": "config1:0-15",
    "frontend": "config1:0-23",
}
ARM_FORMAT = {
    "event": "config:0-15",
    "long": "config1:0",
    "rdpmc": "config1:1",
    "threshold_count": "config1:2",
    "threshold_compare": "config1:3-4",
    "threshold": "config1:5-16",
}
POWER_FORMAT = {"pmcxsel": "config:0-7", "unit": "config:12-15", "pmc": "config:16-19"}

HARDWARE = ("cpu-cycles", "instructions", "branch-instructions", "branch-misses")
HARDWARE += ("cache-references", "cache-misses", "stalled-cycles-frontend")
TOPDOWN = {"slots": "event=0x00,umask=0x4"} | {
    f"topdown-{name}": f"event=0x00,umask={0x80 + number:#x}"
    for number, name in enumerate(("retiring", "bad-spec", "fe-bound", "be-bound"))
}
# All that QEMU implements, and what a real core adds.
ARM_EMULATED = {"inst_retired": 0x08, "cpu_cycles": 0x11}
ARM_EVENTS = ARM_EMULATED | {
    "l1i_cache_refill": 0x01,
    "l1i_tlb_refill": 0x02,
    "l1d_cache_refill": 0x03,
    "l1d_cache": 0x04,
    "l1d_tlb_refill": 0x05,
    "br_mis_pred": 0x10,
    "l1i_cache": 0x14,
    "l2d_cache": 0x16,
    "l2d_cache_refill": 0x17,
    "br_retired": 0x21,
    "br_mis_pred_retired": 0x22,
    "stall_frontend": 0x23,
    "stall_backend": 0x24,
    "ll_cache_rd": 0x36,
    "ll_cache_miss_rd": 0x37,
    "l2d_cache_lmiss_rd": 0x4009,
}

# Vendor, family and model. The hybrid ones have `cpu_core` and `cpu_atom`.
X86 = {
    "amd-k7": ("AuthenticAMD", 6, 0x08),
    "amd-k8": ("AuthenticAMD", 15, 0x6B),
    "amd-fam10h": ("AuthenticAMD", 16, 0x08),
    "amd-zen1": ("AuthenticAMD", 23, 0x08),
    "amd-zen2": ("AuthenticAMD", 23, 0x31),
    "amd-zen3": ("AuthenticAMD", 25, 0x21),
    "amd-zen4": ("AuthenticAMD", 25, 0x61),
    "amd-zen5": ("AuthenticAMD", 26, 0x44),
    "amd-zen6": ("AuthenticAMD", 26, 0x50),
    "amd-future": ("AuthenticAMD", 27, 0x01),
    "intel-p6": ("GenuineIntel", 6, 0x08),
    "intel-haswell": ("GenuineIntel", 6, 0x3C),
    "intel-broadwellx": ("GenuineIntel", 6, 0x4F),
    "intel-future": ("GenuineIntel", 19, 0x77),
    "intel-skylake": ("GenuineIntel", 6, 0x9E),
    "intel-skylakex": ("GenuineIntel", 6, 0x55),
    "intel-icelake": ("GenuineIntel", 6, 0x7E),
    "intel-icelakex": ("GenuineIntel", 6, 0x6A),
    "intel-tigerlake": ("GenuineIntel", 6, 0x8C),
    "intel-sapphirerapids": ("GenuineIntel", 6, 0x8F),
    "intel-emeraldrapids": ("GenuineIntel", 6, 0xCF),
    "intel-graniterapids": ("GenuineIntel", 6, 0xAD),
    "intel-alderlake": ("GenuineIntel", 6, 0xB7),
    "intel-alderlake-p": ("GenuineIntel", 6, 0x97),  # with no small cores
    "intel-sierraforest": ("GenuineIntel", 6, 0xAF),
    "intel-meteorlake": ("GenuineIntel", 6, 0xAA),
    "intel-arrowlake": ("GenuineIntel", 6, 0xC6),
    "intel-lunarlake": ("GenuineIntel", 6, 0xBD),
}
HYBRID = ("intel-alderlake", "intel-alderlake-p", "intel-meteorlake", "intel-arrowlake")
HYBRID += ("intel-lunarlake",)
# PVR, driver, and the codes of the generic events.
POWER = {
    "ppc970": ("0039 0202", "PPC970/FX/MP", ()),
    "power5": ("003a 0200", "POWER5", ()),
    "power6": ("003e 0200", "POWER6", ()),
    "power8": ("004d 0200", "POWER8", (0x1E, 0x02, 0x10068, 0x400F6)),
    "power9": ("004e 1202", "POWER9", (0x1E, 0x02, 0x4D05E, 0x400F6)),
    "power10": ("0080 0200", "POWER10", (0x600F4, 0x500FA, 0x2F04A, 0x3E098)),
}
OTHERS = ("arm-pmuv3", "arm-neoverse-n1", "arm-qemu", "arm-big-little", "xscale1", "xscale")
MODELS = (*X86, *POWER, *OTHERS, "no-pmu")
ATOM_TYPE, ARM_TYPE, XSCALE_TYPE, UNCORE_TYPE, ENERGY_TYPE, MSR_TYPE = 40, 41, 43, 100, 44, 45


def fake_machine(root, model, cpus=4, *, sockets=1):
    """A machine whose /sys is `root`/sys. `cpus` is their number, or the online ones.

    `model` is one of MODELS, and pmcd has to recognise it as it would a real one.
    """
    sysfs = Path(root) / "sys"
    online = list(range(cpus)) if isinstance(cpus, int) else sorted(cpus)
    add_cpus(sysfs, online, sockets)
    for name, type_ in (("software", 1), ("tracepoint", 2), ("breakpoint", 5)):
        add_pmu(sysfs, name, type_)
    if model in POWER:
        cpuinfo = _add_power(sysfs, *POWER[model])
    elif model in OTHERS:
        cpuinfo = _add_arm(sysfs, model, online)
    else:
        cpuinfo = _add_x86(sysfs, model, online)
    return Machine(sysfs, cpuinfo=cpuinfo)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


def add_cpus(sysfs, online, sockets=1):
    """One thread per core, and the CPUs divided evenly among the sockets."""
    every = format_cpus(range(online[-1] + 1))
    files = {"online": format_cpus(online), "possible": every, "present": every, "isolated": ""}
    for place, cpu in enumerate(online):
        files[f"cpu{cpu}/topology/physical_package_id"] = place * sockets // len(online)
        files[f"cpu{cpu}/topology/core_id"] = cpu
    write(sysfs / "devices/system/cpu", files)


def add_pmu(sysfs, name, type_, formats=None, events=None, **files):
    files |= {f"format/{term}": bits for term, bits in (formats or {}).items()}
    files |= {f"events/{event}": terms for event, terms in (events or {}).items()}
    write(sysfs / "bus/event_source/devices" / name, {"type": type_} | files)


def add_uncore(sysfs, boxes=2, cpumask="0"):
    """Sapphire Rapids' memory controllers."""
    formats = X86_FORMAT | {"umask": "config:8-15,32-55"}
    formats["thresh"] = formats.pop("cmask")
    events = {"clockticks": "event=0x01,umask=0x01"}
    for name, umask in (("cas_count_read", 0xCF), ("cas_count_write", 0xF0)):
        events[name] = f"event=0x05,umask={umask:#x}"
        events |= {f"{name}.scale": "6.103515625e-5", f"{name}.unit": "MiB"}
    for box in range(boxes):
        add_pmu(sysfs, f"uncore_imc_{box}", UNCORE_TYPE + box, formats, events, cpumask=cpumask)


def add_energy(sysfs, cpumask="0"):
    events = {}
    for code, domain in enumerate(("cores", "pkg", "ram"), 1):
        events[f"energy-{domain}"] = f"event={code:#04x}"
        events[f"energy-{domain}.scale"] = "2.3283064365386962890625e-10"
        events[f"energy-{domain}.unit"] = "Joules"
    add_pmu(sysfs, "power", ENERGY_TYPE, {"event": "config:0-7"}, events, cpumask=cpumask)


def add_msr(sysfs):
    events = {"tsc": "event=0x00", "aperf": "event=0x01", "cpu_thermal_margin": "event=0x07"}
    events |= {"cpu_thermal_margin.snapshot": 1, "cpu_thermal_margin.unit": "C"}
    add_pmu(sysfs, "msr", MSR_TYPE, {"event": "config:0-63"}, events)


def add_tracepoints(sysfs, ids):
    """`ids` maps `system:event` to its number."""
    files = {f"{name.replace(':', '/')}/id": number for name, number in ids.items()}
    files |= {f"{name.split(':')[0]}/enable": 0 for name in ids}
    write(sysfs / "kernel/tracing/events", files | {"enable": 0})


def _x86_events(*codes):
    terms = (f"event={c & 0xFF:#04x}" + (f",umask={c >> 8:#04x}" if c >> 8 else "") for c in codes)
    return dict(zip(HARDWARE, terms, strict=False))


def _add_x86(sysfs, model, online):
    vendor, family, number = X86["amd-zen4" if model == "no-pmu" else model]
    intel = _x86_events(0x3C, 0xC0, 0xC4, 0xC5, 0x4F2E, 0x412E)
    intel["ref-cycles"] = "event=0x00,umask=0x03"
    if model in HYBRID:
        big, small = (format_cpus(online), "") if model.endswith("-p") else _halves(online)
        add_pmu(sysfs, "cpu_core", 4, INTEL_FORMAT, intel | TOPDOWN, cpus=big)
        add_pmu(sysfs, "cpu_atom", ATOM_TYPE, INTEL_FORMAT, intel, cpus=small)
    elif model == "intel-p6":
        add_pmu(sysfs, "cpu", 4, X86_FORMAT, _x86_events(0x79, 0xC0, 0xC4, 0xC5, 0xF2E, 0x12E))
    elif model.startswith(("intel-haswell", "intel-broadwell", "intel-skylake")):
        add_pmu(sysfs, "cpu", 4, INTEL_FORMAT | {"any": "config:21"}, intel)
    elif vendor == "GenuineIntel":
        add_pmu(sysfs, "cpu", 4, INTEL_FORMAT, intel | TOPDOWN)
    elif model != "no-pmu":
        rest = (0xFF60, 0x964, 0xA9) if family >= 23 else (0x77D, 0x77E, 0xD0)
        add_pmu(sysfs, "cpu", 4, AMD_FORMAT, _x86_events(0x76, 0xC0, 0xC2, 0xC3, *rest))
    flags = "fpu tsc hypervisor" if model == "no-pmu" else "fpu tsc"
    alias = f"cpu:type:x86,ven{2 * (vendor == 'AuthenticAMD'):04X}fam{family:04X}mod{number:04X}"
    features = ":feature:,0000,0004" + ",009F" * (model == "no-pmu")
    write(sysfs / "devices/system/cpu", {"modalias": alias + features})
    return (
        f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {number}\n"
        f"model name\t: {model}\nstepping\t: 2\nflags\t\t: {flags}\n\n"
    )


def _add_power(sysfs, pvr, driver, codes):
    formats = POWER_FORMAT | {"event": "config:0-59" if driver == "POWER10" else "config:0-51"}
    events = {name: f"event={code:#x}" for name, code in zip(HARDWARE, codes, strict=False)}
    add_pmu(sysfs, "cpu", 4, formats if codes else {}, events, **{"caps/pmu_name": driver})
    return f"processor\t: 0\ncpu\t\t: {driver}\nrevision\t: 2.0 (pvr {pvr})\n\n"


def _add_arm(sysfs, model, online):
    def add(name, type_, cpus, events):
        terms = {event: f"event={code:#06x}" for event, code in events.items()}
        add_pmu(sysfs, name, type_, ARM_FORMAT, terms, cpus=cpus)

    if model.startswith("xscale"):
        name = "armv5_xscale1" if model == "xscale1" else "armv5_xscale2"
        add_pmu(sysfs, name, XSCALE_TYPE, cpus=format_cpus(online))
    elif model == "arm-big-little":
        big, small = _halves(online)
        add("armv8_cortex_a76", ARM_TYPE, big, ARM_EVENTS | {"l3d_cache": 0x2B})
        add("armv8_cortex_a55", ARM_TYPE + 1, small, ARM_EVENTS)
    else:
        events = ARM_EMULATED if model == "arm-qemu" else ARM_EVENTS
        add("armv8_pmuv3_0", ARM_TYPE, format_cpus(online), events)
    if midr := {"arm-neoverse-n1": 0x413FD0C1, "arm-qemu": 0x411FD070}.get(model):
        files = {f"cpu{cpu}/regs/identification/midr_el1": f"{midr:#018x}" for cpu in online}
        write(sysfs / "devices/system/cpu", files)
    return ""


def _halves(online):
    middle = (len(online) + 1) // 2
    return format_cpus(online[:middle]), format_cpus(online[middle:])
