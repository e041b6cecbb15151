"""Who may do what. Nothing else decides it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from pmcd.errors import Denied, OverLimit
from pmcd.events.event import Event, Kind
from pmcd.linux.processes import Credentials
from pmcd.protocol.table import NOTHING, Sum, Table

EVENT_CLASSES = {
    "software": "software events",
    "portable": "portable and generic hardware events",
    "kernel": "kernel mode",
    "core": "native and raw hardware events",
    "uncore": "uncore events",
    "tsc": "the time-stamp counter",
    "energy": "energy",
    "tracepoint": "tracepoints",
    "breakpoint": "breakpoints",
    "other": "this PMU's events",
}
MACHINE = ("none", "ticks", "fresh")
SCOPES = ("own", "cgroup", "any")
OTHERS = ("none", "read", "all")
COLUMNS = ("anyone", "group", "root")
# Slices last 10 ms on average, so this is ten of them a second.
LEAST_PUBLIC_COVERAGE = 0.1
_NO_USER = 2**32 - 1  # the kernel gives this uid to nobody


@dataclass(frozen=True, slots=True)
class Quotas:
    connections: int
    measurements: int  # running
    stopped: int  # kept for reading
    events: int  # in running measurements
    task_counters: int  # events times threads, in running measurements
    values_per_second: int  # that streams and recordings read


@dataclass(frozen=True, slots=True)
class Rights:
    """One column of the access table."""

    events: frozenset[str]
    machine: str
    scopes: frozenset[str]
    others: str
    reserve: float  # seconds at a time
    quotas: Quotas
    admitted: bool = True


_ANYONE = frozenset({"software", "portable"})
DEFAULT_RIGHTS = {
    "anyone": Rights(
        _ANYONE, "ticks", frozenset({"own"}), "read", 0, Quotas(128, 64, 256, 1024, 16_384, 200_000)
    ),
    "group": Rights(
        _ANYONE | {"kernel", "core", "uncore", "tsc"},
        "fresh",
        frozenset({"own", "cgroup"}),
        "read",
        3600,
        Quotas(256, 512, 1024, 4096, 65_536, 10_000_000),
    ),
    "root": Rights(
        frozenset(EVENT_CLASSES),
        "fresh",
        frozenset(SCOPES),
        "all",
        math.inf,
        Quotas(4096, 4096, 16_384, 65_536, 1_048_576, 100_000_000),
    ),
}


@dataclass(frozen=True, slots=True)
class Policy:
    group: str = "pmc"
    columns: dict[str, Rights] = field(default_factory=DEFAULT_RIGHTS.copy)


def classes_of(event: Event) -> list[str]:
    """What a caller must be allowed, going by the encoding and never by the spelling."""
    if event.kind is Kind.CORE:
        needed = ["portable" if event.portable else "core"]
    elif event.kind is Kind.BREAKPOINT:
        needed = ["breakpoint"]
    else:
        return [event.kind.value]
    return needed + ["kernel"] * any(not encoding.exclude_kernel for encoding in event.encodings)


@dataclass(frozen=True, slots=True)
class Lens:
    """What a caller sees of one measurement."""

    events: tuple[int, ...]
    whole: bool  # every event
    fresh: bool  # at any moment and per CPU; otherwise totals at public ticks


@dataclass(slots=True)
class Caller:
    uid: int
    gid: int
    pid: int
    name: str
    column: str
    policy: Policy
    capabilities: int = 0
    last_seen: tuple[int, Lens] | None = field(default=None, init=False)  # by measurement id

    @property
    def rights(self) -> Rights:
        return self.policy.columns[self.column]

    def admit(self) -> None:
        if not self.rights.admitted:
            raise Denied(f"this daemon admits only root and {self._joining()}")

    def as_public(self) -> Caller:
        """The first column, owning nothing: for a caller who passes on what they read."""
        public = replace(self, uid=_NO_USER, gid=_NO_USER, column="anyone", capabilities=0)
        if not public.rights.admitted:
            raise Denied(f"nothing is public: this daemon admits only root and {self._joining()}")
        return public

    def may_count(self, classes: Iterable[str]) -> bool:
        allowed = self.rights.events
        return all(c in allowed or (c == "portable" and "core" in allowed) for c in classes)

    def widest(self, event: Event, *, kernel_mode: bool) -> Event:
        """The event in the widest mode open to the caller and, by `kernel_mode`, the daemon."""
        if event.user_only and not (kernel_mode and self.may_count(classes_of(event))):
            event = event.user_only
        refused = [needed for needed in classes_of(event) if not self.may_count([needed])]
        if refused and not event.unavailable:
            hint = "; user mode (:u) is open to you" * (refused == ["kernel"])
            who = self._who(lambda rights: rights.events.issuperset(refused))
            raise Denied(f"{event.name}: only {who} may count {EVENT_CLASSES[refused[0]]}{hint}")
        return event

    def check_machine(self) -> None:
        if self.rights.machine == "none":
            who = self._who(lambda rights: rights.machine != "none")
            raise Denied(f"only {who} may count the whole machine; try `pmcctl stat COMMAND`")

    def check_fresh(self, what: str) -> None:
        if self.rights.machine != "fresh":
            who = self._who(lambda rights: rights.machine == "fresh")
            raise Denied(
                f"only {who} may have {what}; others get whole-machine totals once a second"
            )

    def check_cgroup(self) -> None:
        if self.rights.scopes.isdisjoint({"cgroup", "any"}):
            who = self._who(lambda rights: not rights.scopes.isdisjoint({"cgroup", "any"}))
            raise Denied(f"only {who} may count a cgroup; -p counts a process of your own")

    def may_trace(self, target: Credentials) -> bool:
        """The kernel's rule for ptrace, which the daemon's capability would bypass."""
        return "any" in self.rights.scopes or (
            set(target.uids) == {self.uid}
            and set(target.gids) == {self.gid}
            and target.dumpable
            and not target.capabilities & ~self.capabilities
        )

    def check_task(self, pid: int, target: Credentials | None) -> None:
        if "any" in self.rights.scopes:
            return
        if "own" not in self.rights.scopes:
            who = self._who(lambda rights: not rights.scopes.isdisjoint({"own", "any"}))
            raise Denied(f"only {who} may count processes")
        if not (target and self.may_trace(target)):
            raise Denied(
                f"{pid} is another user's, or has raised its privileges: only "
                f"{self._who(lambda rights: 'any' in rights.scopes)} may count it"
            )

    def reservation(self, what: str) -> float:
        """For how many seconds at a time."""
        if not self.rights.reserve:
            raise Denied(f"only {self._who(lambda rights: rights.reserve > 0)} may use {what}")
        return self.rights.reserve

    def check_control(self, owner: int, label: str) -> None:
        if owner != self.uid and self.rights.others != "all":
            raise Denied(f"{label} is not yours: only its owner and root may stop or remove it")

    def check_quota(self, quota: str, wanted: float, remedy: str) -> None:
        limit = getattr(self.rights.quotas, quota)
        if wanted > limit:
            more = (
                "" if self.column != "anyone" else f" Group {self.policy.group} has larger quotas."
            )
            raise OverLimit(
                f"that would make {wanted:,.0f} {quota.replace('_', ' ')} for {self.name}, whose "
                f"quota is {limit:,}; {remedy}.{more}"
            )

    def lens(self, owner: int, scope: str, private: bool, classes: list[list[str]]) -> Lens | None:
        """None if the caller may not even know of the measurement."""
        rights = self.rights
        fresh = rights.machine == "fresh" or scope not in ("machine", "cpus")
        if owner != self.uid and rights.others != "all":
            if private or rights.others == "none" or scope not in ("machine", "cpus"):
                return None
        if not fresh and (scope == "cpus" or rights.machine == "none"):
            return None
        events = tuple(i for i, needed in enumerate(classes) if self.may_count(needed))
        if not events and owner != self.uid:
            return None
        return Lens(events, len(events) == len(classes), fresh)

    def _joining(self) -> str:
        group = self.policy.group
        return f"group {group} (`sudo usermod -aG {group} {self.name}`, then log in again)"

    def _who(self, allows: Callable[[Rights], bool]) -> str:
        return f"root and {self._joining()}" if allows(self.policy.columns["group"]) else "root"


def column_of(uid: int, in_group: bool, daemon_uid: int) -> str:
    """Whoever runs the daemon could read its memory anyway."""
    return "root" if uid in (0, daemon_uid) else "group" if in_group else "anyone"


def coarsen(interval: Table) -> Table:
    """An interval between public ticks, as the first column may see it.

    A raw count, or an estimate from a few slices, would tell what happened in those slices.
    """
    sums = []
    for part in interval.sums:
        time = part.running + part.off
        if part.running < LEAST_PUBLIC_COVERAGE * time:
            sums.append(NOTHING._replace(lost=time + part.lost))
        else:
            sums.append(Sum(part.value, part.value, *part[2:]))
    return Table(interval.end, interval.elapsed, sums, (), interval.cycles)
