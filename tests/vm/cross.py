"""Cross-compile the project's C code for a guest."""

import sys
from pathlib import Path

from tests.vm import python
from tests.vm.guests import Guest
from tests.vm.host import run

# In a process of its own, so that the rig never imports the code under test.
EMIT = """
import runpy, sys
build = runpy.run_path("pmcd/native/build.py")
build["ffi"].emit_c_code(sys.argv[1])
with open(sys.argv[2], "w") as listing:
    print(*build["SOURCES"], sep="\\n", file=listing)
"""


def extension(guest: Guest, headers: Path, source: Path, scratch: Path) -> None:
    """Build pmcd.native._loop in place, in the copy of the checkout at `source`."""
    glue, listing = scratch / "_loop.c", scratch / "sources"
    run(sys.executable, "-B", "-c", EMIT, glue, listing, cwd=source)
    run(
        *(guest.compiler, "-O2", "-shared", "-fPIC", "-pthread"),
        *("-Ipmcd/native", f"-I{headers}", f"-I{headers / python.NAME}"),
        *(glue, *listing.read_text().split(), "-lm", "-o", "pmcd/native/_loop.abi3.so"),
        cwd=source,
    )


def workloads(guest: Guest, source: Path, folder: Path) -> None:
    """Build each tests/workloads/NAME.c, and those in the guest's own folder, as `folder`/NAME."""
    folder.mkdir(parents=True)
    common = source / "tests/workloads"
    for program in (*common.glob("*.c"), *common.glob(f"{guest.name}/*.c")):
        run(guest.compiler, "-O2", "-pthread", program, "-o", folder / program.stem)
