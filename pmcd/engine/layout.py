"""Carries out one pool's plan in one lane.

A change has two steps. `shrink` takes off what the new plan moves or drops, and `grow` opens what
is missing. In between, only what stays is on the PMU, so that new groups can be tried beside it.
"""

from __future__ import annotations

import random
from collections import Counter as Tally
from collections.abc import Collection, Iterator
from typing import Any

from pmcd.engine.pool import Pool, mode_of
from pmcd.engine.pools import OF_A_PACKAGE
from pmcd.events.event import Kind
from pmcd.multiplex.planner import Plan, members
from pmcd.native._loop import ffi, lib
from pmcd.perf.counter import Bundle, Counter
from pmcd.perf.group import Ground, Group, close_copies, open_companion, open_copies
from pmcd.perf.house import House
from pmcd.perf.kernel import checked

MEAN_SLICE_NS = 10_000_000


class Layout:
    """Each bundle is a group of its own, switched on and off but never regrouped."""

    def __init__(self, ground: Ground, pool: Pool) -> None:
        self._ground = ground
        self._pool = pool
        self._rotor: Any = None
        self._groups: dict[tuple[Bundle, bool], Group] = {}
        self._pinned: Collection[Bundle] = ()
        self._companion = -1
        self.plan: Plan[Counter] = Plan()
        self.built = True

    @property
    def _for_life(self) -> bool:
        """A task's descriptors cannot be reopened: its children have inherited them."""
        return self._ground.places[0].cpu < 0

    def groups(self) -> list[Group]:
        return list(self._groups.values())

    def guests(self) -> Bundle:
        """The residents that live in the lane's software house."""
        return ()

    def counted(self) -> set[Counter]:
        running = members([*self._always(), *(b for turn in self._turns() for b in turn)])
        if self.built:
            return set(running)
        return {c for bundle in self._always() if self._key(bundle) in self._groups for c in bundle}

    def shrink(self, plan: Plan[Counter], pinned: Collection[Bundle]) -> None:
        if plan == self.plan and set(pinned) == set(self._pinned):
            return
        self.pause()
        self.plan = plan
        if not (self._for_life and self._groups):
            self._pinned = pinned
        always = set(map(self._key, self._always()))
        kept = always | {self._key(bundle) for turn in self._turns() for bundle in turn}
        for key, group in list(self._groups.items()):
            if key not in kept and not self._for_life:
                self.discard(group)
            elif key not in always:
                group.run(False)

    def pause(self) -> None:
        """Stops rotating until the next `grow`."""
        if self._rotor:
            lib.pmc_rotor_destroy(self._rotor)
        self._rotor = None
        self.built = False

    def discard(self, group: Group) -> None:
        self.pause()
        self._groups = {key: kept for key, kept in self._groups.items() if kept is not group}
        group.close()
        self._drop_companion()

    def close(self) -> None:
        for group in self.groups():
            self.discard(group)
        self.pause()
        self._drop_companion()

    def grow(self) -> None:
        if self.built:
            return
        armed = self._ground.before_exec
        for bundle in self._always():
            self._group(bundle, armed).run(True)
        for bundle in self.plan.unplaced if self._for_life else ():
            self._group(bundle, armed=False).run(False)
        if self.plan.turns:
            self._rotate(self._turn_groups(armed), 0 if armed else None)
        self.built = True

    def _always(self) -> list[Bundle]:
        return list(self.plan.resident)

    def _turns(self) -> list[list[Bundle]]:
        return [list(turn.bundles) for turn in self.plan.turns]

    def _turn_groups(self, armed: bool) -> list[list[Group]]:
        return [
            [self._group(bundle, armed and not index) for bundle in turn]
            for index, turn in enumerate(self._turns())
        ]

    def _key(self, bundle: Bundle) -> tuple[Bundle, bool]:
        return bundle, bundle in self._pinned

    def _group(self, bundle: Bundle, armed: bool) -> Group:
        key = self._key(bundle)
        if key not in self._groups:
            pinned, cgroup = key[1], self._ground.places[0].cgroup
            if cgroup and self._pool.kind is Kind.CORE and not pinned and self._companion < 0:
                self._companion = open_companion(self._ground, bundle)
            self._groups[key] = Group(
                self._ground,
                bundle,
                armed=armed,
                migrates=self._pool.kind in OF_A_PACKAGE,
                competes=not pinned,
                companion=self._companion,
                pinned=pinned,
            )
        return self._groups[key]

    def _drop_companion(self) -> None:
        """With the last group, so that it is opened anew after its CPU has been offline."""
        if self._companion >= 0 and not self._groups:
            self._ground.kernel.close(self._companion)
            self._companion = -1

    def _rotate(self, turns: list[list[Group]], first: int | None) -> None:
        references = [
            self._ground.cells[counter] if counter else ffi.NULL
            for counter in self._pool.references_among(members(self.plan.resident))
        ]
        shares = [turn.share for turn in self.plan.turns]
        if first is None:  # at random, or frequent replanning would favour the first
            first = random.choices(range(len(turns)), shares)[0]
        self._rotor = checked(
            lib.pmc_rotor_create(
                self._ground.lane, len(turns), MEAN_SLICE_NS, random.getrandbits(64), *references
            )
        )
        try:
            for index, groups in enumerate(turns):
                for group in groups:
                    group.run(False)
                handles = [group.handle for group in groups]
                checked(
                    lib.pmc_rotor_set_turn(self._rotor, index, shares[index], handles, len(groups))
                )
            checked(lib.pmc_rotor_start(self._rotor, first))
        except OSError:
            self.pause()
            raise


class PackedLayout(Layout):
    """For a core PMU on a whole CPU: one group of residents, and one for each turn. So a tick or
    a switch costs the same however many events there are."""

    def __init__(self, ground: Ground, pool: Pool) -> None:
        super().__init__(ground, pool)
        self._house = House(ground)

    def groups(self) -> list[Group]:
        return self._house.groups + super().groups()

    def counted(self) -> set[Counter]:
        return self._house.members() | super().counted()

    def shrink(self, plan: Plan[Counter], pinned: Collection[Bundle]) -> None:
        super().shrink(plan, pinned)
        self._house.keep_only(set(self._housed()))

    def discard(self, group: Group) -> None:
        if group in self._house.groups:
            self.pause()
            self._house.discard(group)
        else:
            super().discard(group)

    def grow(self) -> None:
        self._house.take_in(self._housed())
        super().grow()

    def trials(self) -> Iterator[tuple[Bundle, Bundle]]:
        """What must run for the plan to work: all that is on at once, and the part not on yet."""
        resident, on = members(self.plan.resident), self.counted()
        for turn in [turn.bundles for turn in self.plan.turns] or [()]:
            together = members([resident, *turn])
            yield together, tuple(counter for counter in together if counter not in on)

    def _stands_alone(self, bundle: Bundle) -> bool:
        return bundle in self._pinned or bundle[-1].encoding.leader is not None

    def _always(self) -> list[Bundle]:
        return [bundle for bundle in self.plan.resident if self._stands_alone(bundle)]

    def _housed(self) -> Bundle:
        alone = set(members(self._always()))
        return tuple(counter for counter in members(self.plan.resident) if counter not in alone)

    def _turns(self) -> list[list[Bundle]]:
        resident = set(members(self.plan.resident))
        turns = []
        for turn in self.plan.turns:
            alone = [bundle for bundle in turn.bundles if self._stands_alone(bundle)]
            elsewhere = resident.union(members(alone))
            rest = tuple(counter for counter in members(turn.bundles) if counter not in elsewhere)
            turns.append([*alone, rest] if rest else alone)
        return turns


class SlotLayout(Layout):
    """For breakpoints, which hold a register from open to close, enabled or not. The rotating ones
    share a few descriptors, the slots, which are pointed at one address after another."""

    def __init__(self, ground: Ground, pool: Pool) -> None:
        super().__init__(ground, pool)
        self._slots: dict[tuple[object, int], list[list[int]]] = {}
        self._targets: list[Group] = []

    def groups(self) -> list[Group]:
        return list(self._targets)

    def guests(self) -> Bundle:
        return members(self.plan.resident)

    @property
    def slots(self) -> int:
        return len(self._slots)

    def pause(self) -> None:
        super().pause()
        while self._targets:
            self._targets.pop().close()
        while self._slots:
            close_copies(self._ground.kernel, self._slots.popitem()[1])

    def discard(self, group: Group) -> None:
        self.pause()

    def _always(self) -> list[Bundle]:
        return []

    def _turns(self) -> list[list[Bundle]]:
        resident = set(self.guests())
        return [
            [(counter,) for counter in members(turn.bundles) if counter not in resident]
            for turn in self.plan.turns
        ]

    def grow(self) -> None:
        if not self.built:
            self.pause()
            self._prove_targets()
            if self.plan.turns:
                armed = self._ground.before_exec
                self._rotate(self._turn_groups(armed), 0 if armed else None)
            self.built = True

    def _prove_targets(self) -> None:
        """The loop could only fail on a bad address, so each is opened once while there is room."""
        for (counter,) in (bundle for turn in self._turns() for bundle in turn):
            if counter not in self._pool.proven:
                kernel = self._ground.kernel
                kernel.close(kernel.open(counter.encoding, self._ground.places[0]))
                self._pool.proven.add(counter)

    def _turn_groups(self, armed: bool) -> list[list[Group]]:
        turns: list[list[Group]] = []
        for bundles in self._turns():
            used: Tally[object] = Tally()
            first = armed and not turns
            turns.append([])
            for bundle in bundles:
                mode = mode_of(bundle[0])  # retargeting cannot change a slot's mode
                key = (mode, used[mode])
                used[mode] += 1
                if key not in self._slots:
                    self._slots[key] = open_copies(self._ground, None, bundle, on_exec=first)
                self._targets.append(
                    Group(self._ground, bundle, slot=self._slots[key], armed=first)
                )
                turns[-1].append(self._targets[-1])
        return turns
