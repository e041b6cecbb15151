"""Packs what everyone asks of one PMU into what stays on it and the fewest turns for the rest."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pmcd.multiplex.shares import Need, duties

C = TypeVar("C", bound=Hashable)  # a counter

# Each try costs system calls, so a bundle tries only this many of the turns that have room.
TURNS_TRIED = 32


@dataclass(frozen=True, slots=True)
class Demand(Generic[C]):
    bundle: tuple[C, ...]  # counters that must be on together, in an order that opens
    user: int
    ordinary: bool = False
    exact: bool = False
    ties: tuple[Hashable, ...] = ()  # demands that share one are better off in one turn


@dataclass(frozen=True, slots=True)
class Budget(Generic[C]):
    fits: Callable[[tuple[C, ...]], bool]  # whether these run together, opened in this order
    counters: int  # general ones: a guide for sharing, as `fits` has the last word
    ordinary: int  # the most that ordinary users may hold at once
    cost: Callable[[C], int] = lambda counter: 1  # 0 for one that has a counter of its own
    references: tuple[C, ...] = ()  # worth keeping on while others rotate, the best first


@dataclass(frozen=True, slots=True)
class Turn(Generic[C]):
    bundles: tuple[tuple[C, ...], ...]
    share: float


@dataclass(frozen=True, slots=True)
class Plan(Generic[C]):
    resident: tuple[tuple[C, ...], ...] = ()
    turns: tuple[Turn[C], ...] = ()
    unplaced: tuple[tuple[C, ...], ...] = ()

    def shares(self) -> dict[C, float]:
        """Each placed counter's fraction of time."""
        shares: dict[C, float] = {}
        for turn in self.turns:
            for counter in members(turn.bundles):
                shares[counter] = shares.get(counter, 0.0) + turn.share
        return shares | dict.fromkeys(members(self.resident), 1.0)


def members(bundles: Iterable[tuple[C, ...]]) -> tuple[C, ...]:
    return tuple(dict.fromkeys(counter for bundle in bundles for counter in bundle))


def arrange(bundle: tuple[C, ...], fits: Callable[[tuple[C, ...]], bool]) -> tuple[C, ...] | None:
    """An order in which the bundle opens. POWER checks every prefix, so the order matters."""
    opened: tuple[C, ...] = ()
    waiting = list(bundle)
    while waiting:
        following = next((counter for counter in waiting if fits((*opened, counter))), None)
        if following is None:
            return None
        waiting.remove(following)
        opened += (following,)
    return opened


@dataclass(eq=False, slots=True)
class _Item(Generic[C]):
    bundle: tuple[C, ...]
    users: set[int] = field(default_factory=set)
    ordinary: bool = True
    exact: bool = False
    ties: list[Hashable] = field(default_factory=list)


def plan(demands: Sequence[Demand[C]], budget: Budget[C]) -> Plan[C]:
    """Earlier demands win ties, so that a newcomer disturbs as little as it can."""
    items: dict[frozenset[C], _Item[C]] = {}
    for demand in demands:
        item = items.setdefault(frozenset(demand.bundle), _Item(demand.bundle))
        item.users.add(demand.user)
        item.ordinary &= demand.ordinary
        item.exact |= demand.exact
        item.ties += demand.ties
    return _Planner(list(items.values()), budget).plan()


class _Planner(Generic[C]):
    def __init__(self, items: list[_Item[C]], budget: Budget[C]) -> None:
        self._items = items
        self._budget = budget
        self._privileged = set(members(item.bundle for item in items if not item.ordinary))
        self._resident: list[_Item[C]] = []

    def plan(self) -> Plan[C]:
        for item in self._items:
            if item.exact and self._fit([item]):
                self._resident.append(item)
        refused = [item for item in self._items if item.exact and item not in self._resident]
        waiting = [item for item in self._items if not item.exact]
        # What the others would keep on the PMU without ordinary users, they keep.
        self._seat([item for item in waiting if not item.ordinary])
        waiting = self._seat(self._unseated(waiting))
        refused += [item for item in waiting if not self._fit([item])]
        waiting = self._seat([item for item in waiting if item not in refused])
        turns = self._pack_with_references(waiting)
        if len(turns) == 1:
            self._resident += turns.pop()[0]
        whole = sum(duty for _, duty in turns)
        return Plan(
            tuple(item.bundle for item in self._resident),
            tuple(Turn(tuple(i.bundle for i in items), duty / whole) for items, duty in turns),
            tuple(item.bundle for item in refused),
        )

    def _cost(self, counters: Iterable[C]) -> int:
        return sum(map(self._budget.cost, counters))

    def _room(self, items: Sequence[_Item[C]] = ()) -> tuple[int, int]:
        """The counters left beside the residents and these: in all, and to ordinary users."""
        counters = members(item.bundle for item in (*self._resident, *items))
        ordinary = self._cost(c for c in counters if c not in self._privileged)
        return self._budget.counters - self._cost(counters), self._budget.ordinary - ordinary

    def _fit(self, items: Sequence[_Item[C]]) -> bool:
        """Whether these run beside the residents."""
        counters = members(item.bundle for item in (*self._resident, *items))
        return self._room(items)[1] >= 0 and self._budget.fits(counters)

    def _unseated(self, items: list[_Item[C]]) -> list[_Item[C]]:
        seated = set(members(item.bundle for item in self._resident))
        return [item for item in items if not seated.issuperset(item.bundle)]

    def _duties(self, items: list[_Item[C]], least_cost: int = 0) -> list[float]:
        seated = set(members(item.bundle for item in self._resident))
        costs = [self._cost(c for c in item.bundle if c not in seated) for item in items]
        needs = [
            Need(max(cost, least_cost), frozenset(item.users), item.ordinary)
            for item, cost in zip(items, costs, strict=True)
        ]
        room, ordinary_room = self._room()
        return duties(needs, max(room, least_cost), max(ordinary_room, least_cost))

    def _try_seat(self, item: _Item[C], others: list[_Item[C]]) -> bool:
        """Seats an item, unless that would shut out another that could have had turns."""
        if not self._fit([item]):
            return False
        for other in others:
            if other is not item and not self._fit([item, other]) and self._fit([other]):
                return False
        self._resident.append(item)
        return True

    def _seat(self, items: list[_Item[C]]) -> list[_Item[C]]:
        """Makes residents of the items whose fair share is all the time. Returns the rest."""
        if not items or self._fit(items):
            self._resident += items
            return []
        for item, duty in zip(items, self._duties(items), strict=True):
            if duty >= 1:
                self._try_seat(item, self._unseated(items))
        return self._unseated(items)

    def _pack_with_references(self, waiting: list[_Item[C]]) -> list[tuple[list[_Item[C]], float]]:
        """A reference is worth a general counter only if that adds no turn."""
        if not waiting:
            return []
        if not all(item.ordinary for item in waiting):
            self._privileged.update(self._budget.references)
        references = self._unseated([_Item((counter,)) for counter in self._budget.references])
        paid = [item for item in references if self._cost(item.bundle)]
        for item in references:
            if item not in paid:
                self._try_seat(item, self._unseated(waiting))
        turns = self._pack(self._unseated(waiting))
        if paid and len(turns) > 1 and self._try_seat(paid[0], self._unseated(waiting)):
            guided = self._pack(self._unseated(waiting))
            if len(guided) <= len(turns):
                return guided
            self._resident.pop()
        return turns

    def _pack(self, items: list[_Item[C]]) -> list[tuple[list[_Item[C]], float]]:
        """Tied items stay together only if that adds no turn, so nobody pays for it."""
        duty_of = dict(zip(items, self._duties(items, least_cost=1), strict=True))
        turns = self._first_fit([[item] for item in items], duty_of)
        if len(turns) > 1 and len(parties := self._parties(items)) < len(items):
            return min(self._first_fit(parties, duty_of), turns, key=len)
        return turns

    def _parties(self, items: list[_Item[C]]) -> list[list[_Item[C]]]:
        """Joins tied items that fit together. Last come those with many ties, as instructions."""
        tied: dict[Hashable, list[_Item[C]]] = {}
        for item in items:
            for tie in item.ties:
                tied.setdefault(tie, []).append(item)
        party_of = {item: [item] for item in items}
        for own in sorted(tied.values(), key=lambda own: max(len(item.ties) for item in own)):
            party = list(dict.fromkeys(other for item in own for other in party_of[item]))
            if len(party) > 1 and self._fit(party):
                party_of |= dict.fromkeys(party, party)
        return list({id(party): party for party in party_of.values()}.values())

    def _first_fit(
        self, parties: list[list[_Item[C]]], duty_of: dict[_Item[C], float]
    ) -> list[tuple[list[_Item[C]], float]]:
        """By falling duty and size. A turn's duty is its first party's."""
        ranked = sorted(
            ((party, max(duty_of[item] for item in party)) for party in parties),
            key=lambda pair: (-round(pair[1], 6), -sum(len(item.bundle) for item in pair[0])),
        )
        turns: list[tuple[list[_Item[C]], float]] = []
        roomy: list[list[_Item[C]]] = []
        turn_of: dict[C, list[_Item[C]]] = {}
        for party, duty in ranked:
            counters = members(item.bundle for item in party)
            sharing = [turn_of[counter] for counter in counters if counter in turn_of]
            tried = (*sharing, *roomy[-TURNS_TRIED:])
            turn = next((turn for turn in tried if self._fit([*turn, *party])), None)
            if turn is None:
                turns.append((turn := [], duty))
                roomy.append(turn)
            turn += party
            turn_of |= dict.fromkeys(counters, turn)
            if self._room(turn)[0] <= 0:
                roomy = [other for other in roomy if other is not turn]
        return turns
