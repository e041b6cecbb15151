"""A counter: one event on one PMU, which everyone who asks for it in a lane shares."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from pmcd.events.event import Encoding


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Counter:
    """Compared by identity: `Counter.of` gives equal requests the same one."""

    encodings: tuple[Encoding, ...]  # several only for a task on a hybrid CPU
    estimated: bool  # whether time off the PMU may be estimated
    level: bool
    portable: bool
    pinned: bool  # it was asked for with --exact

    @staticmethod
    def of(
        encodings: tuple[Encoding, ...],
        *,
        estimated: bool = False,
        level: bool = False,
        portable: bool = False,
        pinned: bool = False,
        apart: Hashable = None,
    ) -> Counter:
        """Counters that differ in `apart` do not share descriptors."""
        key = (tuple(encoding.key for encoding in encodings), estimated, level, pinned, apart)
        return _known.setdefault(key, Counter(encodings, estimated, level, portable, pinned))

    def set_apart(self, apart: Hashable, *, pinned: bool) -> Counter:
        return Counter.of(
            self.encodings,
            estimated=self.estimated,
            level=self.level,
            portable=self.portable,
            pinned=pinned,
            apart=apart,
        )

    @property
    def encoding(self) -> Encoding:
        return self.encodings[0]


Bundle = tuple[Counter, ...]

_known: WeakValueDictionary[Hashable, Counter] = WeakValueDictionary()
