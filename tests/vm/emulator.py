"""Builds the x86 guest's emulator: Debian's QEMU, with the PMU model of tests/vm/x86."""

import os
import shutil
from pathlib import Path

from tests.vm import cache, debian
from tests.vm.host import run

MODEL = Path(__file__).with_name("x86")
PROGRAM = "qemu-system-x86_64"
FIRMWARE = ("/usr/share/seabios", "/usr/share/qemu")
CONFIGURE = [
    *("--target-list=x86_64-softmmu", "--with-devices-x86_64=pc", "--meson=/usr/bin/meson"),
    *("--without-default-features", "--without-default-devices", "--with-git-submodules=ignore"),
    *("--disable-install-blobs", "--disable-werror", "--disable-debug-info"),
    # Optimising further costs more time to build than it saves in a run of the tests.
    *("--disable-stack-protector", "--extra-cflags=-O1"),
]


def command() -> list[str | Path]:
    """The start of the emulator's command line. It is built if the cache lacks it."""
    files = [Path(__file__), MODEL / "pmu.c", MODEL / "qemu.patch"]
    folder = cache.get("emulator", [debian.release()], files, _build)
    return [folder / PROGRAM, *(word for path in FIRMWARE for word in ("-L", path))]


def _build(scratch: Path, result: Path) -> None:
    source = scratch / "qemu"
    debian.Archive("amd64", scratch / "apt", sources=True).unpack_source("qemu", source)
    run("patch", "-p1", "-d", source, "-i", MODEL / "qemu.patch")
    shutil.copyfile(MODEL / "pmu.c", source / "target/i386/tcg/sysemu/pmu.c")
    # Only the pc machine, which needs no device tree library.
    (source / "configs/devices/x86_64-softmmu/pc.mak").write_text("CONFIG_I440FX=y\n")
    run("sed", "-i", "/TARGET_NEED_FDT/d", source / "configs/targets/x86_64-softmmu.mak")
    build = source / "build"
    build.mkdir()
    # Debian's meson runs only on Debian's Python.
    environment = os.environ | {"PATH": f"/usr/bin:{os.environ['PATH']}"}
    run("../configure", *CONFIGURE, cwd=build, env=environment)
    run("ninja", PROGRAM, cwd=build, env=environment)
    shutil.move(build / PROGRAM, result)
