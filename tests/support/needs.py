"""Marks that skip a test, with the reason, where this machine or user cannot run it.

With PMC_TEST_STRICT=1, a skip for lack of privilege or of a tool is a failure.
"""

import os
import shutil
from pathlib import Path

import pytest

from pmcd.events.event import Encoding
from pmcd.events.machine import Machine
from pmcd.perf.kernel import Kernel, Place

_kernel = Kernel()
_kernel.learn_powers()
_STRICT = os.environ.get("PMC_TEST_STRICT") == "1"
_WATCH = Encoding("breakpoint", 5, 0, 4096, 4, bp_type=2, exclude_kernel=True, exclude_hv=True)
_INSTRUCTIONS = Encoding("cpu", 0, 1, exclude_kernel=True, exclude_hv=True)
CPUS = sorted(os.sched_getaffinity(0))


def _unless(condition, reason):
    return pytest.mark.skipif(not (condition or _STRICT), reason=reason)


def _opens(encoding):
    return not _kernel.try_open(encoding, Place(pid=0))


def tool(name):
    return _unless(shutil.which(name), f"{name} is not installed")


EVENT_JSON = Path(os.environ.get("PMC_TEST_EVENT_JSON", "/nonexistent"))
event_json = _unless(EVENT_JSON.is_dir(), "PMC_TEST_EVENT_JSON is not set; see docs/testing.md")
root = _unless(os.geteuid() == 0 and shutil.which("setpriv"), "it needs root, and setpriv")
tasks = _unless(_kernel.counts_tasks, "the kernel lets this user count nothing")
machine = _unless(_kernel.counts_cpus, "the kernel does not let this user count whole CPUs")
breakpoints = pytest.mark.skipif(not _opens(_WATCH), reason="no breakpoint can be opened here")
pmu = pytest.mark.skipif(not _opens(_INSTRUCTIONS), reason="no hardware counter can be opened here")
no_pmu = pytest.mark.skipif(bool(Machine.here().core_pmus), reason="this machine has a PMU")
two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="it needs two CPUs")
paranoid_2 = pytest.mark.skipif(
    Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() != "2",
    reason="it needs kernel.perf_event_paranoid=2",
)
