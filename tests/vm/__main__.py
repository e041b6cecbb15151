"""Run the tests in tests/vm/guest, or a script, as root in a QEMU guest."""

import argparse
import os
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.vm import host, image, initramfs, payload, qemu
from tests.vm.guests import GUESTS, USUAL_KERNEL, Guest

RIG_FAILED = 125
PYTEST = [
    *("python3", "-m", "pytest", "-o", "testpaths=tests/vm/guest", "-p", "no:cacheprovider"),
    # pytest recompiles each package that it autoloads a plugin from, and hypothesis is large.
    *("--disable-plugin-autoload", "-p", "pytest_timeout", "-p", "pytest_trio.plugin"),
]


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m tests.vm",
        description=__doc__,
        epilog=f"Other arguments go to pytest. Exit status {RIG_FAILED} means that the rig failed.",
        allow_abbrev=False,
    )
    parser.add_argument("guest", choices=GUESTS)
    models = ", ".join(cpu for guest in GUESTS.values() for cpu in guest.cpus)
    parser.add_argument("--cpu", help=f"the CPU model: {models}")
    parser.add_argument("--kernel", help=f"Linux {USUAL_KERNEL}, or on x86_64 also 6.12")
    parser.add_argument("--smp", default="2", help="QEMU's -smp; 2,threads=2 turns SMT on")
    parser.add_argument(
        "--set", action="append", default=[], help="a property of the CPU, like x-pmu-counters=8"
    )
    parser.add_argument(
        "--append", action="append", default=[], help="a kernel option, like nmi_watchdog=0"
    )
    parser.add_argument(
        "--deadline",
        type=float,
        default=600,
        metavar="SECONDS",
        help="how long the guest may run, by the host's clock (default: %(default)s)",
    )
    parser.add_argument(
        "--script", type=argparse.FileType(), help="run this bash script (- for standard input)"
    )
    options, rest = parser.parse_known_args()
    guest = GUESTS[options.guest]
    options.cpu = options.cpu or next(iter(guest.cpus))
    if options.cpu not in guest.cpus:
        parser.error(f"--cpu for {guest.name} is one of: {', '.join(guest.cpus)}")
    needed = guest.needs_newer_kernel.get(options.cpu)
    kernels = [needed] if needed else list(guest.kernels)
    options.kernel = options.kernel or kernels[0]
    if options.kernel not in kernels:
        parser.error(f"--kernel for {options.cpu} is one of: {', '.join(kernels)}")
    if rest and options.script:
        parser.error(f"unrecognized arguments: {shlex.join(rest)}")
    return options, rest


def run(guest: Guest, setup: qemu.Setup, script: str, timeout: float) -> int:
    host.check(guest)
    base = image.get(guest)
    with tempfile.TemporaryDirectory(prefix="pmcd-vm-") as scratch:
        initrd = Path(scratch, "initrd")
        shutil.copyfile(base.root, initrd)
        initramfs.append(payload.build(guest, base, script, Path(scratch)), initrd)
        host.say(f"booting {guest.name} ({setup.cpu}, Linux {setup.kernel})")
        return qemu.boot(guest, setup, base.kernel(setup.kernel), initrd, timeout)


def main() -> int:
    options, rest = parse()
    guest = GUESTS[options.guest]
    os.umask(0o022)  # The guest sees the modes that files get here.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # QEMU ends with us.
    script = options.script.read() if options.script else f"exec {shlex.join(PYTEST + rest)}\n"
    setup = qemu.Setup(options.cpu, options.kernel, options.smp, options.set, options.append)
    try:
        return run(guest, setup, script, options.deadline)
    except host.RigError as error:
        host.say(str(error))
        return RIG_FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
