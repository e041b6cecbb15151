"""Scheduler and estimator together, on synthetic workloads whose counts are known."""

import dataclasses

import pytest

from tests.estimator.replay import BARE, FIXED, KERNEL, PMUS, replay, score
from tests.estimator.traces import CLASSES, MS, SECOND, recorded, synthetic

each_class = pytest.mark.parametrize("kind", CLASSES)
each_pmu = pytest.mark.parametrize("pmu", PMUS, ids=lambda pmu: pmu.name)


def traces(kind, seeds=8):
    return [synthetic(kind, seed) for seed in range(seeds)]


@each_class
@each_pmu
def test_windows_of_a_second(kind, pmu):
    ours, kernel = score(traces(kind), pmu), score(traces(kind), KERNEL)
    assert ours.held >= 0.9
    assert ours.width <= 6 * ours.error
    # With a fourth group, noise alone is the square root of 3/2 times the kernel's.
    assert ours.error <= kernel.error * (1.1 if pmu.groups == 3 else 1.35)


@pytest.mark.parametrize("kind", ["phased", "bursty"])
def test_references_beat_the_kernel(kind):
    assert score(traces(kind), FIXED).error * 1.5 <= score(traces(kind), KERNEL).error


@each_class
@each_pmu
@pytest.mark.parametrize("seconds", [0.1, 1, 5])
def test_short_totals_lie_within_their_interval(kind, pmu, seconds):
    assert score(traces(kind), pmu, window_ns=round(seconds * SECOND), windows=1).held >= 0.9


@each_class
def test_windows_of_one_rotation_read_every_millisecond(kind):
    assert score(traces(kind), FIXED, runs=3, window_ns=30 * MS, windows=99, tick_ns=MS).held >= 0.9


@each_class
def test_no_bias_builds_up_over_an_hour(kind):
    options = {"runs": 1, "window_ns": 3600 * SECOND, "windows": 1}
    for truth, value, half_width in replay(traces(kind, 2), FIXED, **options):
        assert abs(value - truth) <= min(2 * half_width, 0.02 * truth)


@each_class
def test_reading_every_millisecond_adds_no_bias(kind):
    options = {"runs": 1, "window_ns": 100 * SECOND, "windows": 1}
    plain = replay(traces(kind, 2), FIXED, **options)
    ticked = replay(traces(kind, 2), FIXED, tick_ns=MS, **options)
    for (truth, value, _), (_, ticked_value, _) in zip(plain, ticked, strict=True):
        assert abs(ticked_value - value) <= 0.01 * truth


def test_twelve_breakpoints_on_a_steady_load_come_within_five_percent():
    frequent = [dataclasses.replace(trace, events=trace.events[:3]) for trace in traces("steady")]
    for truth, value, _ in replay(frequent, BARE, window_ns=5 * SECOND, windows=1):
        assert value == pytest.approx(truth, rel=0.05)


def test_a_recorded_trace_is_read_by_its_header(tmp_path):
    path = tmp_path / "work.csv"
    path.write_text("INST_RETIRED.ANY,CPU_CLK_UNHALTED.THREAD,MISSES\n" + "20,10,1000\n" * 200)
    trace = recorded(path)
    assert (trace.ns, trace.cycles[1], trace.instructions[1]) == (2 * SECOND, 10, 20)
    assert score([trace], KERNEL).error < 0.001
