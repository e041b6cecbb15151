"""The tools that the rig needs on the host, and running them.

`python3 -m tests.vm.host` lists their Debian packages, with the standard library alone.
"""

import platform
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.vm.guests import GUESTS, Guest

CHECKOUT = Path(__file__).resolve().parents[2]
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_TO_BUILD_QEMU = {
    "dpkg-dev": "dpkg-source",
    "gcc": "gcc",
    "libglib2.0-dev": "/usr/include/glib-2.0/glib.h",
    "libpixman-1-dev": "/usr/include/pixman-1/pixman.h",
    "meson": "/usr/bin/meson",
    "ninja-build": "ninja",
    "pkg-config": "pkg-config",
    "qemu-system-data": "/usr/share/qemu/linuxboot_dma.bin",
    "seabios": "/usr/share/seabios/bios-256k.bin",
    "xz-utils": "xz",
    "zlib1g-dev": "/usr/include/zlib.h",
}


class RigError(Exception):
    """The rig failed, as opposed to a test."""


def say(message: str) -> None:
    print(f"vm: {message}", file=sys.stderr, flush=True)


def run(*command: str | Path, **options) -> str:
    """Return a command's output. If it fails, raise RigError with all that it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise RigError(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def pyproject() -> dict:
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def needs(guest: Guest) -> dict[str, str]:
    """Map each Debian package that the host needs to a command or file that shows it is there."""
    if platform.machine() == guest.machine:
        toolchain = {"gcc": guest.compiler, "libc6-dev": "/usr/include/stdio.h"}
    else:
        toolchain = {
            f"gcc-{guest.triplet.replace('_', '-')}": guest.compiler,
            f"libc6-dev-{guest.arch}-cross": f"/usr/{guest.triplet}/include/stdio.h",
        }
    emulator = {guest.qemu_package: guest.qemu} if guest.qemu_package else _TO_BUILD_QEMU
    return {
        "apt": "apt-get",
        "cpio": "cpio",
        "debian-archive-keyring": KEYRING,
        **emulator,
        **toolchain,
    }


def check(guest: Guest) -> None:
    missing = {
        package: sign
        for package, sign in needs(guest).items()
        if not (Path(sign).exists() if sign.startswith("/") else shutil.which(sign))
    }
    if missing:
        raise RigError(
            f"the {guest.name} guest needs {', '.join(missing.values())}. "
            f"Run: apt-get install {' '.join(missing)}"
        )


if __name__ == "__main__":
    print(*sorted({package for guest in GUESTS.values() for package in needs(guest)}), sep="\n")
