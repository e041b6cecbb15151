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
from tests.vm.guests import GUESTS, Guest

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
    cpus = GUESTS[options.guest].cpus
    options.cpu = options.cpu or cpus[0]
    if options.cpu not in cpus:
        parser.error(f"--cpu for {options.guest} is one of: {', '.join(cpus)}")
    if rest and options.script:
        parser.error(f"unrecognized arguments: {shlex.join(rest)}")
    return options, rest


def run(guest: Guest, cpu: str, script: str, timeout: float) -> int:
    host.check(guest)
    base = image.get(guest)
    with tempfile.TemporaryDirectory(prefix="pmcd-vm-") as scratch:
        initrd = Path(scratch, "initrd")
        shutil.copyfile(base.root, initrd)
        initramfs.append(payload.build(guest, base, script, Path(scratch)), initrd)
        host.say(f"booting {guest.arch} ({cpu})")
        return qemu.boot(guest, cpu, base.kernel, initrd, timeout)


def main() -> int:
    options, rest = parse()
    guest = GUESTS[options.guest]
    os.umask(0o022)  # The guest sees the modes that files get here.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # QEMU ends with us.
    script = options.script.read() if options.script else f"exec {shlex.join(PYTEST + rest)}\n"
    try:
        return run(guest, options.cpu, script, options.deadline)
    except host.RigError as error:
        host.say(str(error))
        return RIG_FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
