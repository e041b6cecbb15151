"""What the x86 guest's tests share: its CPU, and the rates of tests/vm/x86/pmu.c."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from pmcctl.cli.child import Child

CPU = os.environ["PMC_TEST_CPU"]
AMD = CPU.startswith("zen")
HYBRID = CPU == "alderlake"
HAS_SLOTS = CPU.startswith(("icelake", "sapphirerapids", "alderlake"))
BIG_PMU = "cpu_core" if CPU.startswith("alderlake") else "cpu"
PHASES = str(Path(os.environ["PMC_TEST_WORKLOADS"], "phases"))
INSTRUCTIONS, CYCLES = 0xC0, 0x76 if AMD else 0x3C
# From the vendors' manuals. The first is for CPU 0, and the last for CPU 1.
L2_ACCESS = {"icelake": [0xE724], "icelakex": [0xE724], "alderlake": [0xFF24, 0x24]}.get(
    CPU, [0xFF64 if AMD else 0xFF24]
)
# `phases` does not count the few instructions with which it chooses the next phase.
UNACCOUNTED = 2000


def only(condition, what):
    return pytest.mark.skipif(not condition, reason=f"it needs {what}")


def rate(code, config1=0, phase=0):
    """Events for each instruction."""
    cycles = 2 + phase % 3
    special = {INSTRUCTIONS: 1, CYCLES: cycles}
    if not AMD:
        special |= {0x13C: 1.5, 0x300: 1.5, 0x1A4: 4 * cycles, 0x400: 4 * cycles}
        if code in (0x1B7, 0x1BB, 0x12A, 0x12B):
            code = 0x1B7 + config1 % 997
    return special.get(code) or (1 + code * (phase + 1) % 997) / 1024


def phases(millions, cpu=0, *, varying=False):
    return ["taskset", "-c", str(cpu), PHASES, str(millions), *["3"] * varying]


def work(millions, cpu=0, *, cgroup=None):
    joining = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs; exec "$@"', "sh"] if cgroup else []
    subprocess.run([*joining, *phases(millions, cpu)], check=True, stdout=subprocess.DEVNULL)


class Run:
    """`phases`, counted from its exec on one CPU, beside its instructions in user mode."""

    def __init__(self, client, specs, millions=30, cpu=0, *, varying=True, **options):
        with tempfile.NamedTemporaryFile("r") as output:
            command = f"exec {' '.join(phases(millions, cpu, varying=varying)[3:])} >{output.name}"
            with Child(["sh", "-c", command]) as child:
                os.sched_setaffinity(child.pid, [cpu])
                counted = client.start(
                    [*specs, "instructions:u"], pid=child.pid, at_exec=True, **options
                )
                assert child.run(lambda: None).status == 0
            self.snapshot = counted.stop()
            self._phases = list(map(int, output.read().split()))
        self.counts = self.snapshot.counts
        self._phases[0] += self.counts[-1].value - sum(self._phases)  # starting and ending

    def truth(self, code, config1=0):
        total = sum(count * rate(code, config1, phase) for phase, count in enumerate(self._phases))
        return pytest.approx(total, abs=UNACCOUNTED * max(1, rate(code, config1)))

    def assert_exact(self, *words):
        """Each event's code, or code and config1."""
        for count, own in zip(self.counts, words, strict=False):
            truth = self.truth(*own) if isinstance(own, tuple) else self.truth(own)
            assert (count.state, count.value) == ("exact", truth), (count.as_dict(), own)
