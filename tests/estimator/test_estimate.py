"""The estimator's invariants and edge cases, one call at a time."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.estimator.library import load
from tests.estimator.traces import MS, SECOND

HOUR = 3600 * SECOND
seeded = settings(deadline=None, derandomize=True)


class Estimator:
    def __init__(self):
        ffi, self.lib = load()
        self.state = ffi.new("struct pmc_estimator *")

    def observe(self, count, ns, cycles=0, instructions=0):
        self.lib.pmc_estimator_observe(self.state, count, (ns, cycles, instructions))

    def miss(self, ns, cycles=0, instructions=0):
        self.lib.pmc_estimator_miss(self.state, (ns, cycles, instructions))

    def guess(self):
        guess = self.lib.pmc_estimator_guess(self.state)
        return guess.missed, guess.spread

    def rotate(self, rounds, count, cycles=0):
        """10 ms on and 20 ms off at an even pace. Return the growth of the guess."""
        missed, spread = self.guess()
        for _ in range(rounds):
            self.observe(count, 10 * MS, cycles, 2 * cycles)
            self.miss(20 * MS, 2 * cycles, 4 * cycles)
        now = self.guess()
        return now[0] - missed, math.sqrt(now[1] - spread)


def test_it_is_small():
    assert load()[0].sizeof("struct pmc_estimator") <= 256


amounts = st.just(0) | st.builds(
    lambda bits, shift: bits >> shift, st.integers(0, 2**64 - 1), st.integers(0, 63)
)
fields = amounts.map(float) | st.floats()


@settings(seeded, max_examples=300)
@given(st.lists(st.tuples(st.none() | amounts, fields, fields, fields), max_size=40))
def test_guesses_stay_finite_and_never_fall_whatever_comes(steps):
    estimator, last = Estimator(), (0, 0)
    for count, *span in steps:
        if count is None:
            estimator.miss(*span)
        else:
            estimator.observe(count, *span)
        missed, spread = estimator.guess()
        assert missed >= last[0]
        assert last[1] <= spread < math.inf
        assert estimator.guess() == (missed, spread)
        last = missed, spread


@pytest.mark.parametrize("seed", range(20))
def test_random_duty_cycles_neither_lower_nor_inflate_a_total(seed):
    rng, estimator, last, truth = random.Random(seed), Estimator(), 0, 0
    for _ in range(300):
        on, off = (round(10 ** rng.uniform(3, 9)) for _ in range(2))
        estimator.observe(on, on)
        estimator.miss(off)
        truth += off
        missed, _ = estimator.guess()
        assert last <= missed <= truth + 1
        last = missed
    estimator.observe(10 * MS, 10 * MS)
    assert estimator.guess()[0] == pytest.approx(truth, rel=1e-6)


def test_an_event_that_never_left_the_pmu_has_no_guess():
    estimator = Estimator()
    for count in range(100):
        estimator.observe(count**3, SECOND, 3e9, 1e9)
        estimator.miss(0)
    assert estimator.guess() == (0, 0)


def test_nothing_is_guessed_until_the_event_has_run():
    estimator = Estimator()
    estimator.miss(SECOND, 3e9, 1e9)
    estimator.observe(0, 0)
    assert estimator.guess() == (0, 0)
    estimator.observe(100, 10 * MS, 3e7, 1e7)
    missed, spread = estimator.guess()
    assert missed == 10_000
    assert math.sqrt(spread) >= missed


def test_a_first_microsecond_gives_no_spike():
    estimator = Estimator()
    estimator.miss(20 * MS)
    estimator.observe(1, 1000)
    missed, spread = estimator.guess()
    assert missed <= 20
    assert math.sqrt(spread) >= 20_000  # the rate may really be that high


@pytest.mark.parametrize("rounds", [1, 2, 30, 3000])
def test_seeing_nothing_is_not_certainty(rounds):
    estimator = Estimator()
    missed, half_width = estimator.rotate(rounds, 0)
    assert missed == 0
    assert half_width >= 6  # the rule of three, for twice the time observed
    assert estimator.rotate(33, 0)[1] >= 3


@pytest.mark.parametrize("rounds", [1, 2])
def test_few_slices_give_a_wide_interval_even_if_they_agree(rounds):
    missed, half_width = Estimator().rotate(rounds, 10**6)
    assert half_width >= missed == rounds * 2 * 10**6


def noisy_rounds(seed, rounds=200):
    """Yield (count or None, ns, cycles, instructions); each divides by 1000."""
    rng = random.Random(seed)
    for on in [True, False] * rounds:
        ns = rng.randrange(6, 14) * (1 if on else 2) * MS
        cycles = ns * rng.randrange(1, 4)
        count = cycles // MS * rng.randrange(5, 15) * 1000
        yield count if on else None, ns, cycles, cycles * rng.randrange(1, 4)


def feed(steps, pieces, ask):
    estimator = Estimator()
    for count, *span in steps:
        for share in pieces:
            piece = [field * share // 1000 for field in span]
            if count is None:
                estimator.miss(*piece)
            else:
                estimator.observe(count * share // 1000, *piece)
            if ask:
                estimator.guess()
    return estimator.guess()


cuttings = st.sets(st.integers(1, 999), max_size=8).map(
    lambda cuts: [b - a for a, b in itertools.pairwise([0, *sorted(cuts), 1000])]
)


@settings(seeded, max_examples=25)
@given(st.integers(0, 1000), cuttings)
def test_cutting_changes_nothing_and_asking_little(seed, pieces):
    missed, spread = feed(noisy_rounds(seed), [1000], ask=False)
    assert feed(noisy_rounds(seed), pieces, ask=False) == (missed, spread)
    asked = feed(noisy_rounds(seed), pieces, ask=True)
    assert missed <= asked[0] <= missed * 1.01
    assert spread <= asked[1] <= spread * 1.25


def test_hours_on_the_pmu_do_not_outweigh_the_present():
    estimator = Estimator()
    estimator.observe(10**12, 5 * HOUR)
    for _ in range(10):
        estimator.observe(10_000, 100 * MS)
    missed, half_width = estimator.rotate(33, 1000)
    assert missed == pytest.approx(66_000, rel=0.01)
    assert 0 < half_width < missed


def test_the_guess_stops_growing_once_the_event_is_resident_again():
    estimator = Estimator()
    estimator.rotate(50, 1000, 3e7)
    estimator.observe(9000, 50 * MS, 1e8, 1e8)
    settled = estimator.guess()
    for count in range(200):
        estimator.observe(count**3, 7 * MS, 1e7, count * 1e5)
        assert estimator.guess() == settled


def test_counts_stay_exact_past_2_to_the_53():
    estimator = Estimator()
    assert estimator.rotate(64, 2**48)[0] > 2**54
    estimator.rotate(3000, 7)
    estimator.rotate(1, 7)
    missed, half_width = estimator.rotate(1000, 7)
    assert missed == pytest.approx(14_000, abs=1)
    assert half_width > 0


def test_fractions_of_a_count_add_up():
    estimator = Estimator()
    for _ in range(1000):
        estimator.observe(1, 10 * MS)
        estimator.miss(MS)
    assert estimator.guess()[0] == 100


def test_a_quiet_phase_does_not_pay_for_a_busy_ones_overshoot():
    estimator = Estimator()
    estimator.rotate(100, 10**9)
    estimator.rotate(3, 1000)
    assert estimator.rotate(33, 1000)[0] == pytest.approx(66_000, rel=0.01)


def test_references_may_come_and_go():
    estimator = Estimator()
    for cycles in [0, 3e7, 0, 3e7, 3e5, 0]:
        missed, half_width = estimator.rotate(33, 1000, cycles)
        assert abs(missed - 66_000) <= min(half_width, 3300)


@pytest.mark.parametrize("reference", [0, 1])
def test_an_event_that_is_a_reference_follows_it(reference):
    rng, estimator, truth = random.Random(1), Estimator(), 0
    for _ in range(300):
        on, off = ([ms * rng.randrange(10**6, 3 * 10**6) for _ in range(2)] for ms in (10, 20))
        estimator.observe(on[reference], 10 * MS, *on)
        estimator.miss(20 * MS, *off)
        truth += off[reference]
    assert estimator.guess()[0] == pytest.approx(truth, rel=0.002)


def test_an_idle_cpu_is_filled_with_next_to_nothing():
    estimator = Estimator()
    estimator.rotate(100, 10**6, 3e7)
    assert estimator.rotate(100, 0)[0] < 10**4


@pytest.mark.parametrize("read_ns", [MS, SECOND])
def test_the_kernels_multiplexing_is_scaled_read_by_read(read_ns):
    rng, estimator, last = random.Random(1), Estimator(), 0
    for _ in range(100):
        count = rng.randrange(1, 10**6)
        estimator.miss(read_ns * 3 / 8)
        estimator.observe(count, read_ns / 4)
        estimator.miss(read_ns * 3 / 8)
        missed, _ = estimator.guess()
        assert missed - last == pytest.approx(3 * count, abs=1)
        last = missed
