"""The cffi build of the C loop, run by setup.py."""

from pathlib import Path

import cffi

HERE = Path(__file__).parent
SOURCES = [f"pmcd/native/{path.name}" for path in sorted(HERE.glob("*.c"))]
HEADERS = ["kernel.h", "loop.h", "chunk.h", "workload.h"]

ffi = cffi.FFI()
for header in HEADERS:
    lines = (HERE / header).read_text().splitlines()
    ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
ffi.set_source(
    "pmcd.native._loop",
    "\n".join(f'#include "{header}"' for header in HEADERS),
    sources=SOURCES,
    depends=[f"pmcd/native/{path.name}" for path in sorted(HERE.glob("*.h"))],
    include_dirs=["pmcd/native"],
    libraries=["m"],
    extra_compile_args=["-O2", "-pthread", "-Wall", "-Wextra"],
    extra_link_args=["-pthread"],
)
