"""The POWER guest is fit to test in, shown without pmcd."""

from tests.vm.guest import perf


def test_two_events_on_different_counters_count_together():
    counts = perf.stat("{r1001e,r20002}", perf.loop(10**6))
    assert counts["r1001e"] > 0
    assert counts["r20002"] >= 2 * 10**6


def test_two_events_that_need_one_counter_are_refused_as_a_group():
    assert perf.stat("r10002", perf.loop(10**6))["r10002"] >= 2 * 10**6
    assert perf.stat("{r1001e,r10002}", perf.loop(10**6))["r10002"] is None
