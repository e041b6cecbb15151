"""The x86 guest is fit to test in, shown without pmcd."""

from pathlib import Path

import pytest

from tests.vm.guest import perf, x86


def test_the_nmi_watchdog_holds_a_counter():
    assert Path("/proc/sys/kernel/nmi_watchdog").read_text() == "1\n"


def test_perf_counts_at_the_known_rate():
    event = f"{x86.BIG_PMU}/r1a8/u"
    idle, busy = (perf.stat(event, x86.phases(millions))[event] for millions in (1, 101))
    assert busy - idle == pytest.approx(10**8 * x86.rate(0x1A8), rel=0.01)
