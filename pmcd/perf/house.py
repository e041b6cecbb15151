"""Groups that stay on for good, while their members come and go."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pmcd.perf.counter import Counter
from pmcd.perf.group import Ground, Group
from pmcd.perf.kernel import CPU_CLOCK, DUMMY

# A group's reading holds 1,022 members, counting those that have left but are not closed yet.
MAX_MEMBERS = 500


class House:
    """One group, unless there are too many members. On a whole CPU its leader can tick."""

    def __init__(self, ground: Ground) -> None:
        self._ground = ground
        self.groups: list[Group] = []

    def members(self) -> set[Counter]:
        return {counter for group in self.groups for counter in group.members}

    def keep_only(self, counters: Collection[Counter]) -> None:
        for group in list(self.groups):
            leaving = {counter for counter in group.members if counter not in counters}
            if len(leaving) == len(group.members):
                self.discard(group)
            elif leaving:
                group.remove(leaving)

    def discard(self, group: Group) -> None:
        self.groups.remove(group)
        group.close()

    def take_in(self, counters: Sequence[Counter]) -> None:
        present = self.members()
        new = [counter for counter in counters if counter not in present]
        place = self._ground.places[0]
        for group in self.groups if place.cpu >= 0 else ():
            room = MAX_MEMBERS - len(group.members)
            if new and room > 0:
                group.add(new[:room])
                del new[:room]
        for start in range(0, len(new), MAX_MEMBERS):
            bundle = tuple(new[start : start + MAX_MEMBERS])
            if place.pid == -1:
                group = Group(self._ground, bundle, leader=CPU_CLOCK, samples=True)
            elif place.cgroup:
                group = Group(self._ground, bundle, leader=DUMMY)
            else:  # a task's members never change, so the first can lead
                group = Group(self._ground, bundle, armed=self._ground.before_exec)
            self.groups.append(group)
            group.run(True)
