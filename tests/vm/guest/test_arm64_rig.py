"""The arm64 guest is fit to test in, shown without pmcd."""

from tests.vm.guest import perf


def test_perf_counts_a_loop_of_known_length(one_cpu):
    idle, busy = (perf.stat("instructions:u", perf.loop(n))["instructions:u"] for n in (0, 10**7))
    assert busy - idle == 2 * 10**7
