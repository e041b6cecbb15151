"""Max-min fair shares: of time among users, and of whole counters among scopes and modes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Need:
    cost: int  # in general counters
    users: frozenset[int]
    ordinary: bool


def duties(needs: Sequence[Need], room: int, ordinary_room: int) -> list[float]:
    """The fraction of time for each need, when every user may spend the same counter time.

    A user who needs less leaves the rest to the others. Ordinary users together get no more than
    `ordinary_room`.
    """
    spending: dict[int, int] = {}
    for need in needs:
        for user in need.users:
            spending[user] = spending.get(user, 0) + need.cost
    # A shared need goes by its thriftiest user.
    appetites = [max(1, min(spending[user] for user in need.users)) for need in needs]

    def fill(chosen: list[int], counters: float) -> dict[int, float]:
        slope = sum(needs[i].cost / appetites[i] for i in chosen)
        level = float("inf")
        for i in sorted(chosen, key=appetites.__getitem__):
            if needs[i].cost and appetites[i] * slope > counters + 1e-9:
                level = counters / slope
                break
            counters -= needs[i].cost
            slope -= needs[i].cost / appetites[i]
        return {i: min(1.0, level / appetites[i] + 1e-9) if needs[i].cost else 1.0 for i in chosen}

    everyone = list(range(len(needs)))
    ordinary = [i for i in everyone if needs[i].ordinary]
    shares = fill(everyone, max(room, 0))
    if sum(shares[i] * needs[i].cost for i in ordinary) > ordinary_room + 1e-6:
        shares = fill(ordinary, max(ordinary_room, 0))
        shares |= fill([i for i in everyone if not needs[i].ordinary], room - ordinary_room)
    return [shares[i] for i in everyone]


def allot(counters: int, least: Mapping[K, int], most: Mapping[K, int]) -> dict[K, int]:
    """Deals out whole counters: first the least that each party needs, in order, then evenly."""
    given = {}
    for party in most:
        given[party] = min(least[party], most[party], max(counters, 0))
        counters -= given[party]
    for _ in range(counters):
        if wanting := [party for party in most if given[party] < most[party]]:
            given[min(wanting, key=given.__getitem__)] += 1
    return given
