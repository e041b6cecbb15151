"""Compiles the simulator, once for each run of the tests."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import cffi

HERE = Path(__file__).parent
CHECKOUT = HERE.parent.parent
_built = tempfile.TemporaryDirectory(prefix="pmc-sim-")

ffi = cffi.FFI()
_header = (HERE / "world.h").read_text().splitlines()
ffi.cdef("\n".join(line for line in _header if not line.startswith("#")))


@cache
def library_path():
    target = f"{_built.name}/simulator.so"
    flags = ["-O2", "-g", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror"]
    flags += [f"-I{CHECKOUT}/pmcd/native", "-o", target]
    subprocess.run([*os.environ.get("CC", "cc").split(), *flags, *HERE.glob("*.c")], check=True)
    return target


@cache
def library():
    return ffi.dlopen(library_path())
