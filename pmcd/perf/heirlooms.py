"""Descriptors that outlive the daemon in systemd's store, and go on counting meanwhile.

Each is stored under `GROUP.WHAT`: a tag of its group, and a digest of what it counts and where.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from hashlib import blake2s

from pmcd.events.event import Encoding
from pmcd.linux import systemd
from pmcd.native._loop import lib

# The names come back in one environment variable, which holds 128 KiB.
MAX_STORED = 4096


def digest(encoding: Encoding, place: object) -> str:
    key = repr(encoding.key if encoding.key is not None else encoding)
    return blake2s(f"{key} {place!r}".encode(), digest_size=8).hexdigest()


class Heirlooms:
    def __init__(self, inherited: Iterable[tuple[str, int]] = (), *, storing: bool = False) -> None:
        self.storing = storing
        self.generation = 0  # grows when something new is stored
        self._unclaimed = dict(inherited)
        self._stored: dict[int, str] = {}

    @property
    def unclaimed(self) -> bool:
        return bool(self._unclaimed)

    def unclaimed_ids(self) -> set[int]:
        return set(map(lib.pmc_id, self._unclaimed.values()))

    def has(self, what: str) -> bool:
        return any(name.endswith(what) for name in self._unclaimed)

    def adopt_group(self, whats: Sequence[str]) -> list[int] | None:
        """The descriptors of all of these, the leader's first, if one group has them."""
        for name in self._unclaimed:
            tag, _, what = name.partition(".")
            if what == whats[-1] and all(f"{tag}.{other}" in self._unclaimed for other in whats):
                return [self._claim(f"{tag}.{other}") for other in whats]
        return None

    def adopt_member(self, leader: int, what: str) -> int | None:
        name = f"{self._stored.get(leader, '').partition('.')[0]}.{what}"
        return self._claim(name) if name in self._unclaimed else None

    def store(self, copies: Sequence[Sequence[tuple[int, str]]]) -> bool:
        """Stores what is new in these groups of descriptors, each with its digest: all or none."""
        new = sum(fd not in self._stored for copy in copies for fd, _ in copy)
        if len(self._stored) + new > MAX_STORED:
            return False
        for copy in copies if new else ():
            tag = self._stored.get(copy[0][0], secrets.token_hex(4)).partition(".")[0]
            for fd, what in copy:
                if fd not in self._stored:
                    self._stored[fd] = f"{tag}.{what}"
                    # An unmapped perf descriptor always polls as hung up, and would be dropped.
                    systemd.notify(f"FDSTORE=1\nFDPOLL=0\nFDNAME={self._stored[fd]}", [fd])
        self.generation += bool(new)
        return True

    def withdraw(self, fds: Iterable[int]) -> None:
        """Returns once systemd has let go, as its copy would keep a counter in use."""
        self._remove([self._stored.pop(fd) for fd in self._stored.keys() & fds])

    def discard_unclaimed(self, keep_ids: Collection[int] = ()) -> None:
        """Closes all but the counters with these ids, and the rest of the tasks' groups."""
        ids = {name: lib.pmc_id(fd) for name, fd in self._unclaimed.items()}
        leaders: dict[str, str] = {}
        for name in sorted(ids, key=ids.__getitem__):
            leaders.setdefault(name.partition(".")[0], name)
        kept = {name for name in ids if ids[name] in keep_ids or (keep_ids and "t" in name)}
        kept |= {leaders[name.partition(".")[0]] for name in kept}
        names = sorted(ids.keys() - kept, key=ids.__getitem__, reverse=True)
        self._remove(names)
        for name in names:
            with suppress(OSError):
                os.close(self._unclaimed.pop(name))

    def _claim(self, name: str) -> int:
        fd = self._unclaimed.pop(name)
        self._stored[fd] = name
        return fd

    @staticmethod
    def _remove(names: list[str]) -> None:
        for name in names:
            systemd.notify(f"FDSTOREREMOVE=1\nFDNAME={name}")
        if names:
            systemd.barrier()
