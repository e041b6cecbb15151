"""Boot a guest.

It has no disk or network. Under `-icount sleep=off` an idle guest's clock leaps to its next timer,
so a wait for the host's I/O could set off any timeout. From memory, it never waits for the host.
"""

import subprocess
import sys
from pathlib import Path

from tests.vm import console
from tests.vm.guests import Guest

KERNEL_OPTIONS = [
    *("loglevel=3", "systemd.show_status=no"),  # A panic raises the log level again.
    *("oops=panic", "panic=-1"),  # With -no-reboot, these end QEMU at once.
    "mitigations=off",
    "systemd.unit=job.service",
]


def boot(guest: Guest, cpu: str, kernel: Path, initrd: Path, timeout: float) -> int:
    """Run the job in `initrd`, showing its output, and return its exit status."""
    command = [
        *(guest.qemu, *guest.qemu_options, "-accel", "tcg", "-cpu", cpu, "-smp", "2", "-m", "3G"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", kernel, "-initrd", initrd),
        *("-append", " ".join([f"console={guest.console}", *KERNEL_OPTIONS])),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as qemu:
        try:
            return console.follow(qemu.stdout.fileno(), sys.stdout.buffer, timeout)
        finally:
            qemu.kill()
