from hypothesis import given, settings
from hypothesis import strategies as st

from pmcd.multiplex.planner import Budget, Demand, arrange, members, plan
from pmcd.multiplex.shares import Need, allot, duties

seeded = settings(derandomize=True, deadline=None, max_examples=200)


def plain(counters, **more):
    return Budget(lambda group: len(group) <= counters, counters, counters // 2, **more)


def singles(names, user=0, **how):
    return [Demand((name,), user, **how) for name in names]


def test_what_fits_stays_on():
    made = plan(singles("abcd") + singles("ab", user=1), plain(4))
    assert (members(made.resident), made.turns) == (tuple("abcd"), ())


def test_twelve_events_make_three_equal_turns():
    made = plan(singles(range(12)), plain(4))
    assert [len(members(turn.bundles)) for turn in made.turns] == [4, 4, 4]
    assert {round(share, 6) for share in made.shares().values()} == {round(1 / 3, 6)}


def test_two_hundred_events_do_not_starve_two():
    shares = plan(singles(range(200)) + singles("ab", user=1), plain(4)).shares()
    assert (shares["a"], shares["b"]) == (1, 1)
    assert min(shares.values()) > 0.009


def test_ordinary_users_never_displace_and_keep_to_half():
    ordinary = singles("wxyz", user=1, ordinary=True)
    assert len(plan(ordinary + singles("abcd"), plain(4)).unplaced) == 4
    shares = plan(ordinary + singles("abc"), plain(4)).shares()
    assert [shares[name] for name in "abcw"] == [1, 1, 1, 0.25]
    assert sum(plan(ordinary, plain(4)).shares().values()) == 2


def test_a_reference_takes_a_general_counter_only_if_that_adds_no_turn():
    budget = plain(4, references=("cycles",))
    assert "cycles" not in plan(singles(range(12)), budget).shares()
    assert plan(singles(range(9)), budget).shares()["cycles"] == 1


def test_a_resident_that_would_shut_another_out_takes_turns_instead():
    budget = Budget(lambda group: len(group) <= 4 and not {"a", 0} <= set(group), 4, 2)
    made = plan(singles("a", user=1) + singles(range(8)), budget)
    assert not made.unplaced
    assert 0 < made.shares()["a"] < 1


def test_arrange_finds_the_order_that_opens():
    assert arrange(("l2", "pmc4"), lambda group: group[0] == "pmc4") == ("pmc4", "l2")
    assert arrange(("a", "b"), lambda group: len(group) < 2) is None


demand_lists = st.lists(
    st.builds(
        lambda bundle, user, exact: Demand(tuple(bundle), user, user > 1, exact and user == 0),
        st.lists(st.integers(0, 14), min_size=1, max_size=3, unique=True),
        st.integers(0, 3),
        st.sampled_from([False] * 5 + [True]),
    ),
    max_size=20,
)


@seeded
@given(demand_lists, st.integers(2, 8), st.sets(st.tuples(st.integers(0, 14), st.integers(0, 14))))
def test_every_plan_is_one_that_runs(demands, counters, clashes):
    def fits(group):
        clash = any(a != b and a in group and b in group for a, b in clashes)
        return len(group) <= counters and not clash

    made = plan(demands, Budget(fits, counters, counters // 2))
    resident = members(made.resident)
    privileged = set(members(demand.bundle for demand in demands if not demand.ordinary))
    moments = [set(members([resident, *turn.bundles])) for turn in made.turns] or [set(resident)]
    for on in moments:
        assert fits(tuple(on))
        assert len(on - privileged) <= counters // 2
    refused = set(map(frozenset, made.unplaced))
    for demand in demands:
        if frozenset(demand.bundle) not in refused:
            assert any(on.issuperset(demand.bundle) for on in moments)
            assert not demand.exact or set(resident).issuperset(demand.bundle)
    assert not made.turns or abs(sum(turn.share for turn in made.turns) - 1) < 1e-9
    without = plan([d for d in demands if not d.ordinary], Budget(fits, counters, counters // 2))
    if not without.turns and not without.unplaced:
        assert set(resident) >= set(members(without.resident))


@seeded
@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 8))
def test_time_is_shared_max_min_fairly(appetites, room):
    needs = [
        Need(1, frozenset([user]), False) for user, n in enumerate(appetites) for _ in range(n)
    ]
    shares = duties(needs, room, room)
    got = [
        sum(s for s, n in zip(shares, needs, strict=True) if u in n.users)
        for u in range(len(appetites))
    ]
    assert abs(sum(got) - min(room, len(needs))) < 1e-6
    for mine, wanted in zip(got, appetites, strict=True):
        assert mine > wanted - 1e-6 or mine > max(got) - 1e-6


def test_counters_are_dealt_to_needs_first_and_then_evenly():
    assert allot(4, {"u": 1, "k": 1}, {"u": 9, "k": 1}) == {"u": 3, "k": 1}
    assert allot(4, {"u": 3, "k": 3}, {"u": 9, "k": 9}) == {"u": 3, "k": 1}
