"""Boot a guest.

It has no disk or network. Under `-icount sleep=off` an idle guest's clock leaps to its next timer,
so a wait for the host's I/O could set off any timeout. From memory, it never waits for the host.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.vm import console, emulator
from tests.vm.guests import Guest

KERNEL_OPTIONS = [
    *("loglevel=3", "systemd.show_status=no"),  # A panic raises the log level again.
    *("oops=panic", "panic=-1"),  # With -no-reboot, these end QEMU at once.
    "mitigations=off",
    "systemd.unit=job.service",
]


@dataclass(frozen=True)
class Setup:
    """What one boot chooses."""

    cpu: str
    kernel: str
    smp: str
    cpu_properties: list[str]
    kernel_options: list[str]


def boot(guest: Guest, setup: Setup, kernel: Path, initrd: Path, timeout: float) -> int:
    """Run the job in `initrd`, showing its output, and return its exit status."""
    options = [*KERNEL_OPTIONS, *guest.kernel_options, *setup.kernel_options]
    options.append(f"systemd.setenv=PMC_TEST_CPU={setup.cpu}")
    command = [
        *([guest.qemu] if guest.qemu_package else emulator.command()),
        *(*guest.qemu_options, "-accel", "tcg", "-smp", setup.smp, "-m", "3G"),
        *("-cpu", ",".join([guest.cpus[setup.cpu], *setup.cpu_properties])),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", kernel, "-initrd", initrd),
        *("-append", " ".join([f"console={guest.console}", *options])),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as qemu:
        try:
            return console.follow(qemu.stdout.fileno(), sys.stdout.buffer, timeout)
        finally:
            qemu.kill()
