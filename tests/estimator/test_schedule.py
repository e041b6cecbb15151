"""The slice scheduler: shares, waits and lengths."""

import itertools
import math
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.estimator.library import load
from tests.estimator.traces import MS


def schedule(weights, slices, seed=0, mean_ns=10 * MS):
    """Return (turn, ns) of each slice."""
    ffi, lib = load()
    shares = ffi.new("struct pmc_share[]", [{"weight": weight} for weight in weights])
    state = ffi.new("uint64_t *", seed)
    chosen = (lib.pmc_schedule_next(shares, len(weights), mean_ns, state) for _ in range(slices))
    return [(piece.turn, piece.ns) for piece in chosen]


@pytest.mark.parametrize("weights", [[1], [1, 1, 1], [5, 1], [0.1, 0.6, 0.3], [100] + [1] * 100])
def test_time_follows_the_weights(weights):
    slices = schedule(weights, 40_000)
    spent = [0] * len(weights)
    for turn, ns in slices:
        spent[turn] += ns
    assert sum(spent) / len(slices) == pytest.approx(10 * MS, rel=0.01)
    assert [ns / sum(spent) for ns in spent] == pytest.approx(
        [weight / sum(weights) for weight in weights], rel=0.05
    )


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.lists(st.floats(1, 20), min_size=1, max_size=12))
def test_no_group_waits_long(weights):
    turns = [turn for turn, _ in schedule(weights, 2000)]
    for group, weight in enumerate(weights):
        own = [-1, *(at for at, turn in enumerate(turns) if turn == group), len(turns)]
        assert max(b - a for a, b in itertools.pairwise(own)) <= 3 * sum(weights) / weight


def test_equal_groups_all_run_in_every_round():
    turns = [turn for turn, _ in schedule([0.1] * 300, 3000)]
    for start in range(0, 3000, 300):
        assert sorted(turns[start : start + 300]) == list(range(300))


@pytest.mark.parametrize("nothing", [0, -1, math.nan])
def test_a_group_without_weight_gets_no_turn(nothing):
    slices = schedule([nothing, 1, 2], 100)
    assert {turn for turn, _ in slices} == {1, 2}
    assert len({ns for _, ns in slices}) > 10
    assert {turn for turn, _ in schedule([nothing] * 3, 10)} == {0}


@pytest.mark.parametrize("seed", [0, 1, 2**64 - 1])
def test_lengths_are_random_bounded_and_seeded(seed):
    lengths = [ns for _, ns in schedule([1, 1, 1], 3000, seed)]
    assert 6.5 * MS <= min(lengths) < max(lengths) <= 13.5 * MS
    assert statistics.stdev(lengths) > 1.5 * MS
    assert schedule([1, 1], 9, seed) == schedule([1, 1], 9, seed) != schedule([1, 1], 9, seed ^ 1)


def test_a_slice_is_never_empty():
    assert all(ns > 0 for _, ns in schedule([1, 1], 100, mean_ns=1))
