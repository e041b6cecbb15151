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
            f"gcc-{guest.triplet}": guest.compiler,
            f"libc6-dev-{guest.arch}-cross": f"/usr/{guest.triplet}/include/stdio.h",
        }
    return {
        "apt": "apt-get",
        "cpio": "cpio",
        "debian-archive-keyring": KEYRING,
        guest.qemu_package: guest.qemu,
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
            f"the {guest.arch} guest needs {', '.join(missing.values())}. "
            f"Run: apt-get install {' '.join(missing)}"
        )


if __name__ == "__main__":
    print(*sorted({package for guest in GUESTS.values() for package in needs(guest)}), sep="\n")
