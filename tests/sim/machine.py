"""A simulated machine: its sysfs and procfs, what happens on it, and the truth about that."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pmcd.linux.cpulist import format_cpus, parse_cpus
from tests import machines
from tests.sim.library import CHECKOUT, ffi, library, library_path

CALLS = ("open", "close", "read", "ioctl", "map")
# As Intel's driver has them: a mask, the first and last code under it, and the counters to use.
EVENT, WITH_UNIT_MASK = 0xFF, 0xFFFF
_HASWELL = [(WITH_UNIT_MASK, code, code, 0x4) for code in (0x148, 0x8A3, 0xCA3)]
_ICE_LAKE = [(EVENT, *codes, 0xF) for codes in ((3, 0xA), (0x1F, 0x28), (0x48, 0x56), (0x60, 0x8B))]
_ICE_LAKE += [(EVENT, *codes, 0xF) for codes in ((0xA8, 0xB0), (0xB7, 0xBD), (0xD0, 0xE6))]
_GOLDEN_COVE = [(WITH_UNIT_MASK, code, code, 0x1) for code in (0x4A4, 0x8A4, 0x2CD)]
_GOLDEN_COVE += [(EVENT, 0x2E, 0x2E, 0xFF), (EVENT, 1, 0x8F, 0xF), (EVENT, 0xD0, 0xDF, 0xF)]
CONSTRAINTS = {"intel-haswell": _HASWELL, "intel-icelake": _ICE_LAKE}
CONSTRAINTS |= dict.fromkeys(("intel-sapphirerapids", "intel-alderlake"), _GOLDEN_COVE)


class Machine:
    """`counters` are each core PMU's general ones. Intel models have fixed ones too.

    With `uncore`, each socket has two memory controllers and an energy meter.
    """

    def __init__(self, model="amd-zen4", cpus=2, *, counters=4, sockets=1, uncore=False):
        self.lib = library()
        self.root = Path(tempfile.mkdtemp(prefix="pmc-machine-"))
        self.sysfs = self.root / "sys"
        self.cpus = list(range(cpus)) if isinstance(cpus, int) else sorted(cpus)
        self._memory = os.memfd_create("simulator")
        self.world = self.lib.sim_create(self._memory)
        assert self.world, os.strerror(ffi.errno)
        self.top_speed = 1
        cpuinfo = machines.fake_machine(self.root, model, self.cpus, sockets=sockets)._cpuinfo
        machines.write(self.root / "proc", {"cpuinfo": cpuinfo, "cmdline": "quiet"})
        self.sysctl(perf_event_paranoid=2, perf_event_max_sample_rate=100_000, nmi_watchdog=0)
        firsts = {}
        for place, cpu in enumerate(self.cpus):
            socket = place * sockets // len(self.cpus)
            firsts.setdefault(socket, cpu)
            self.world.contexts[cpu].online = True
            self.world.contexts[cpu].package = self.package(socket)
        if uncore:
            machines.add_uncore(self.sysfs, cpumask=format_cpus(firsts.values()))
            machines.add_energy(self.sysfs, cpumask=format_cpus(firsts.values()))
        self._hybrid = {}  # Intel lists only the online CPUs of each kind
        self._add_pmus(counters, fixed=model.startswith("intel"))
        self.world.pmus[1].constraints = CONSTRAINTS.get(model, [])

    def close(self):
        self.lib.sim_destroy(self.world)
        os.close(self._memory)
        shutil.rmtree(self.root)

    @property
    def program(self):
        """The command that runs pmcd on it."""
        memory = f"/proc/{os.getpid()}/fd/{self._memory}"
        launcher = [sys.executable, "-m", "tests.sim.daemon", library_path(), memory, self.root]
        return ["env", f"--chdir={CHECKOUT}", *launcher]

    @contextmanager
    def locked(self):
        """Nothing else happens meanwhile, and no time passes."""
        self.lib.sim_lock(self.world)
        try:
            self.lib.sim_advance_all(self.world)
            yield self.world
        finally:
            self.lib.sim_unlock(self.world)

    def sysctl(self, **values):
        for name, value in values.items():
            _replace(self.root / "proc/sys/kernel" / name, value)

    def publish(self, path, text):
        """Changes a file of sysfs."""
        _replace(self.sysfs / path, text)

    # What the machine does, and the truth.

    def set_speed(self, speed):
        with self.locked() as world:
            world.speed = speed
        self.top_speed = max(self.top_speed, speed)

    @contextmanager
    def still(self):
        """No event occurs meanwhile."""
        speed = self.world.speed
        self.set_speed(0)
        try:
            yield
        finally:
            self.set_speed(speed)

    def add(self, event, count, context):
        """It is left out of `truth`."""
        with self.locked() as world:
            self.lib.sim_add(world, context, event.type, event.config, count)

    def work(self, contexts=None):
        """The work done so far in each context: by default, on each CPU."""
        with self.locked() as world:
            return {c: world.contexts[c].work for c in contexts or self.cpus}

    def rate(self, event, context):
        return self.lib.sim_rate(event.type, event.config, event.modes, context)

    def truth(self, event, before, after):
        """How often the event occurred in each context, between two results of `work`."""
        return {c: self.rate(event, c) * (after[c] - before[c]) for c in before}

    def package(self, socket):
        return self.lib.SIM_PACKAGE + socket

    def task(self, pid):
        with self.locked() as world:
            return self.lib.sim_task(world, pid)

    def run(self, pid, cpu):
        """Moves a process to a CPU that has no other, or with None puts it to sleep."""
        task = self.task(pid)
        with self.locked() as world:
            if (old := world.contexts[task].partner) >= 0:
                world.contexts[old].partner = -1
                self.lib.sim_schedule(world, old)
            world.contexts[task].partner = -1 if cpu is None else cpu
            if cpu is not None:
                assert world.contexts[cpu].partner < 0
                world.contexts[cpu].partner = task
                self.lib.sim_schedule(world, cpu)

    def switch_cgroup(self, cpu, folder):
        """From now on that cgroup runs on the CPU; with None, one that nobody counts."""
        with self.locked() as world:
            self.lib.sim_switch_cgroup(world, cpu, folder.stat().st_ino if folder else 0)

    def exec(self, pid):
        task = self.task(pid)
        with self.locked() as world:
            self.lib.sim_exec(world, task)

    # What goes wrong.

    def hold(self, counters=0, *, watchdog=False, cpus=None):
        """Another tool pins this many general counters, and the NMI watchdog counts cycles."""
        self.sysctl(nmi_watchdog=int(watchdog))
        with self.locked() as world:
            for cpu in cpus or self.cpus:
                world.contexts[cpu].held, world.contexts[cpu].watchdog = counters, watchdog
                self.lib.sim_schedule(world, cpu)

    def never_rotate(self):
        """Otherwise a trial group that does not fit may, by chance, displace one that does."""
        with self.locked() as world:
            world.rotation_ns = 2**62

    def online(self):
        return [cpu for cpu in self.cpus if self.world.contexts[cpu].online]

    def set_online(self, cpu, online):
        with self.locked() as world:
            if online:
                world.contexts[cpu].online = True
            else:
                self.lib.sim_unplug(world, cpu)
            self.publish("devices/system/cpu/online", format_cpus(self.online()))
            for index, folder in self._hybrid.items():
                own = (c for c in self.online() if world.contexts[c].core == index)
                _replace(folder / "cpus", format_cpus(own))

    def fail(self, call, error, *, after=0, times=1):
        with self.locked() as world:
            world.faults[CALLS.index(call)] = (after, times, error)

    @contextmanager
    def stalled_opens(self):
        self.world.stalling = True
        try:
            yield
        finally:
            self.world.stalling = self.world.stalled = False

    def pending(self):
        """How many planted failures have yet to come."""
        return sum(fault.times for fault in self.world.faults)

    def mend(self):
        """Lets every call succeed, and returns how many planted failures never came."""
        with self.locked() as world:
            left = self.pending()
            for fault in world.faults:
                fault.times = 0
        return left

    # What the daemon has done.

    def calls(self, call):
        return self.world.calls[CALLS.index(call)]

    def held(self):
        """The descriptors and rings that the daemon has."""
        with self.locked() as world:
            return sum(c.open for c in world.contexts) + sum(r.fd > 0 for r in world.rings)

    def opened(self):
        """The latest attributes that reached perf_event_open, whether or not it took them."""
        with self.locked() as world:
            return [_copy(world.log[i]) for i in range(min(world.logged, len(world.log)))]

    def events(self):
        """Copies of those that are open."""
        with self.locked() as world:
            return [_copy(event) for event in world.events[0 : world.last_fd + 1] if event.open]

    def groups(self, context):
        """The configs in each group that takes counters, enabled or not."""
        groups = {}
        for event in self.events():
            if event.pmu and event.context == context:
                groups.setdefault(event.leader, set()).add(event.attr.config)
        return list(groups.values())

    def _add_pmus(self, counters, *, fixed):
        folders = (self.sysfs / "bus/event_source/devices").iterdir()
        by_type = {int((folder / "type").read_text()): folder for folder in folders}
        hardware = sorted(by_type.keys() - {1, 2, 5})
        for index, type_ in enumerate(hardware, 1):
            folder = by_type[type_]
            if (folder / "cpumask").exists():
                self.world.pmus[index] = (type_, 64 if folder.name == "power" else 4, True, False)
                continue
            self.world.pmus[index] = (type_, counters, False, fixed)
            own = folder / "cpus"
            if folder.name.startswith("cpu_"):
                self._hybrid[index] = folder
            for cpu in parse_cpus(own.read_text().strip()) if own.exists() else self.cpus:
                self.world.contexts[cpu].core = index
        self.world.contexts[self.lib.SIM_OWN_CPU].core = self.world.contexts[self.cpus[0]].core


def _copy(struct):
    return ffi.new(ffi.getctype(ffi.typeof(struct), "*"), struct)


def _replace(path, text):
    """The daemon must never find it half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_text(f"{text}\n")
    path.with_suffix(".new").replace(path)
