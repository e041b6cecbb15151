"""The PMUs of this machine, of a stand-in sysfs tree, or of a CPU model known by name alone."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pmcd.errors import UsageError
from pmcd.events import generic, vendor
from pmcd.events.event import Encoding, Kind
from pmcd.events.files import list_names, read_table, read_text
from pmcd.events.identity import arm_revision, cpu_id, is_virtual
from pmcd.events.models import Model, identify, named_models
from pmcd.events.pmu import Pmu
from pmcd.events.spec import quote

DEVICES = "bus/event_source/devices"
_FIXED_TYPES = {
    "software": generic.SOFTWARE,
    "tracepoint": generic.TRACEPOINT,
    "breakpoint": generic.BREAKPOINT,
}
_FIRST_OTHER_TYPE = 12
_TOPDOWN = "retiring bad-spec fe-bound be-bound heavy-ops br-mispredict fetch-lat mem-bound"


class Machine:
    """`model` is a name for `--cpu`. Without it, `cpuinfo` (its text) or `sysfs` names the CPU."""

    def __init__(self, sysfs: Path | None, model: str | None = None, *, cpuinfo: str = "") -> None:
        self.sysfs = sysfs
        self.native = False  # the machine that this process runs on
        self._named = [] if model is None else named_models(model)
        self._cpuinfo = cpuinfo

    @classmethod
    def here(cls) -> Machine:
        machine = cls(Path("/sys"), cpuinfo=read_text(Path("/proc/cpuinfo")) or "")
        machine.native = True
        return machine

    @classmethod
    def described(cls, cpu: str | None, sysfs: Path | None) -> Machine:
        """The machine that `--cpu` and `--sysfs` ask for; this one if neither is given."""
        if sysfs is not None and not sysfs.is_dir():
            raise UsageError(f"{quote(str(sysfs))} is not a folder; --sysfs stands in for /sys")
        if cpu is None and (sysfs is None or sysfs.resolve() == Path("/sys")):
            return cls.here()
        return cls(sysfs, cpu)

    @cached_property
    def pmus(self) -> dict[str, Pmu]:
        pmus = {name: Pmu(name, type_, {}) for name, type_ in _FIXED_TYPES.items()}
        if self.sysfs is None:
            for model in self._named:
                pmus[model.pmu] = _described_pmu(model)
                for number, (name, folders) in enumerate(model.pmus.items()):
                    pmus[name] = Pmu(name, _FIRST_OTHER_TYPE + number, _files_of(folders))
            return pmus
        for name in list_names(self.sysfs / DEVICES):
            folder = self.sysfs / DEVICES / name
            if (type_ := read_text(folder / "type") or "").isdecimal():
                pmu = Pmu(name, int(type_), folder)
                if pmu.kind is Kind.CORE:
                    self._identify(pmu)
                    # A hybrid CPU's driver has a PMU for each kind of core, even an absent kind.
                    if pmu.cpus == frozenset() and self._all_online():
                        continue
                pmus[name] = pmu
        return pmus

    def _all_online(self) -> bool:
        assert self.sysfs
        cpus = self.sysfs / "devices/system/cpu"
        return read_text(cpus / "online") == read_text(cpus / "present")

    def _identify(self, pmu: Pmu) -> None:
        if self._named:
            pmu.cpuid = self._named[0].sample
        elif self.sysfs:
            pmu.cpuid = cpu_id(self.sysfs, self._cpuinfo, min(pmu.cpus or [0]))
        if self.sysfs:
            pmu.revision = arm_revision(self.sysfs, min(pmu.cpus or [0]))
        for model in self._named:
            if model.drives(pmu.name) or (pmu.name == "cpu" and model.arch == "x86"):
                pmu.model = model
                return
        driver = pmu.read("caps/pmu_name") or ""
        pmu.model = identify(pmu.name, pmu.cpuid, driver)
        # With only big cores, a hybrid CPU may have a plain `cpu`. A guest's may be on either kind.
        if pmu.model.base and pmu.name == "cpu" and not self.virtual:
            big = identify("cpu_core", pmu.cpuid, driver)
            pmu.model = pmu.model if big.base else big

    @cached_property
    def core_pmus(self) -> tuple[Pmu, ...]:
        """One for each kind of core, in the order of their types."""
        cores = (pmu for pmu in self.pmus.values() if pmu.kind is Kind.CORE)
        return tuple(sorted(cores, key=lambda pmu: pmu.type))

    @cached_property
    def naming_pmus(self) -> tuple[Pmu, ...]:
        """The core PMUs, or with none the one that the CPU has, so that its names stay known."""
        if self.core_pmus:
            return self.core_pmus
        cpuid = cpu_id(self.sysfs, self._cpuinfo, 0) if self.sysfs else ""
        known = (identify(name, cpuid, "") for name in ("cpu", "cpu_core", "armv8_"))
        exact = (model for model in known if model.cpuid and not model.base)
        model = next(iter(self._named), None) or next(exact, None) or identify("cpu", cpuid, "")
        pmu = _described_pmu(model)
        pmu.cpuid = pmu.cpuid if self._named else cpuid
        return (pmu,)

    @property
    def chosen_core(self) -> Model | None:
        """The one kind of core that `--cpu` named."""
        return self._named[0] if len(self._named) == 1 else None

    @property
    def model(self) -> str | None:
        known = [pmu.model for pmu in self.naming_pmus if not pmu.model.base]
        if not known:
            return None
        return (known[0].whole if len(known) > 1 else "") or known[0].name

    @property
    def x86(self) -> bool:
        if self.native:
            return os.uname().machine in ("x86_64", "i686", "i586")
        return self.naming_pmus[0].model.arch == "x86"

    @cached_property
    def virtual(self) -> bool:
        return self.sysfs is not None and is_virtual(self.sysfs, self._cpuinfo)

    @property
    def counters(self) -> int | None:
        """General counters on each CPU: the fewest, where the kinds of core differ."""
        return min((pmu.counters or 0 for pmu in self.core_pmus), default=0) or None

    @property
    def counter_bits(self) -> int | None:
        return min((pmu.model.bits or 0 for pmu in self.core_pmus), default=0) or None

    def no_pmu_reason(self) -> str:
        """Why there are no hardware counters; "" if there are."""
        if self.core_pmus or self.sysfs is None:
            return ""
        if not (self.sysfs / DEVICES).is_dir():
            return (
                f"{self.sysfs / DEVICES} is missing: sysfs is not mounted, or the kernel was built "
                "without CONFIG_PERF_EVENTS"
            )
        if self.virtual:
            return (
                "it is a virtual machine, and its hypervisor gives it no PMU (under QEMU use "
                "-cpu host; in a cloud, an instance type with a PMU)"
            )
        return (
            "the kernel has no driver for this CPU's PMU, or the firmware keeps it "
            "(see `dmesg | grep -i -e pmu -e perf`)"
        )

    def current_cpus(self, encoding: Encoding) -> frozenset[int] | None:
        """`encoding.cpus` as they are now: hotplug moves a cpumask."""
        if encoding.cpus is None:
            return None
        if encoding.per_package:
            return self.package_cpus()
        pmu = self.pmus.get(encoding.pmu)
        return pmu.read_cpus() if pmu else None

    def package_cpus(self) -> frozenset[int]:
        """The first online CPU of each package."""
        first: dict[str, int] = {}
        if self.sysfs:
            root = self.sysfs / "devices/system/cpu"
            numbers = (name.removeprefix("cpu") for name in list_names(root))
            for cpu in sorted(int(number) for number in numbers if number.isdecimal()):
                package = read_text(root / f"cpu{cpu}/topology/physical_package_id")
                if package is not None and read_text(root / f"cpu{cpu}/online") != "0":
                    first.setdefault(package, cpu)
        return frozenset(first.values() or [0])


def _described_pmu(model: Model) -> Pmu:
    """The sysfs files that the model's driver would publish."""
    files = {f"format/{name}": bits for name, bits in model.format.items() if bits}
    pmu = Pmu(model.pmu, model.type, files)
    pmu.kind, pmu.model, pmu.cpuid = Kind.CORE, model, model.sample
    if model.slots:
        files["caps/slots"] = str(model.slots)
    if model.arch == "arm64":
        listed = vendor.table_of(pmu)
        files |= {
            f"events/{name.lower()}": f"event={code}"
            for name, code, _ in read_table(model.common)
            if not listed or listed.coded(int(code, 16))
        }
    elif model.format:
        for event in generic.generic_events().values():
            code = model.generic.get(event.name, False)
            if event.type == generic.HARDWARE and not isinstance(code, bool):
                files[f"events/{event.sysfs_name}"] = f"config={code:#x}"
    if model.topdown:
        files["events/slots"] = "event=0x00,umask=0x4"
        for number, name in enumerate(_TOPDOWN.split()[: model.topdown]):
            files[f"events/topdown-{name}"] = f"event=0x00,umask={0x80 + number:#x}"
    return pmu


def _files_of(folders: Mapping[str, Any]) -> dict[str, str]:
    """The sysfs files of one of a model's other PMUs."""
    files = {} if folders.get("every_cpu") else {"cpumask": "0"}
    for folder in ("format", "events"):
        files |= {f"{folder}/{name}": text for name, text in folders.get(folder, {}).items()}
    return files
