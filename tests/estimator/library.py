"""The production estimator and scheduler, compiled with the replay driver."""

import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import cffi

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "pmcd" / "native"
FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]


@functools.cache
def load():
    """Return cffi's (ffi, lib), compiling on the first call."""
    sources = [NATIVE / "estimate.c", NATIVE / "schedule.c", HERE / "replay.c"]
    ffi = cffi.FFI()
    for source in sources:
        lines = source.with_suffix(".h").read_text().splitlines()
        ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/replay.so"
        subprocess.run(
            [*compiler, *FLAGS, "-shared", "-fPIC", f"-I{NATIVE}", *sources, "-lm", "-o", path],
            check=True,
        )
        return ffi, ffi.dlopen(path)
