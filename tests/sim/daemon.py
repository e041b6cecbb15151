"""pmcd on a simulated machine: python -m tests.sim.daemon LIBRARY MEMORY ROOT [OPTION...]

ROOT holds the machine's `sys` and `proc`.
"""

import ctypes
import os
import resource
import sys
from pathlib import Path

from pmcd.events.machine import Machine
from pmcd.main import main
from pmcd.native._loop import ffi, lib


def launch(library, memory, root, *options):
    seam = int(ffi.cast("uintptr_t", ffi.addressof(lib, "pmc_kernel")))
    with open(memory, "r+b") as file:
        simulator = ctypes.CDLL(library, use_errno=True)
        paper = simulator.sim_install(file.fileno(), ctypes.c_void_p(seam))
    if paper < 0:
        return f"the simulator cannot start: {os.strerror(ctypes.get_errno())}"
    if paper:  # then no real limit applies
        resource.getrlimit = lambda _: (paper, paper)
        resource.setrlimit = lambda *_: None
    procfs = Path(root, "proc")
    machine = Machine(Path(root, "sys"), cpuinfo=(procfs / "cpuinfo").read_text())
    return main(options, machine, procfs)


if __name__ == "__main__":
    sys.exit(launch(*sys.argv[1:]))
