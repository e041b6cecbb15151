"""Turns a start request into a claim: specs become events, and access is checked."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pmcd.access import Caller
from pmcd.engine.claim import Claim
from pmcd.engine.pools import OF_A_PACKAGE
from pmcd.errors import NotFound, Unavailable, UsageError
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Event
from pmcd.events.masks import Masks
from pmcd.linux.cgroups import Cgroup
from pmcd.linux.cpulist import format_cpus
from pmcd.linux.processes import Task
from pmcd.linux.topology import Topology
from pmcd.metrics.matching import Bound
from pmcd.metrics.model import unpack
from pmcd.metrics.program import inputs_of
from pmcd.metrics.selection import Bundles, Selector
from pmcd.metrics.setting import Setting
from pmcd.perf.cycles import CycleRate
from pmcd.perf.kernel import Kernel
from pmcd.protocol.requests import check_interval
from pmcd.scope import Scope

LONGEST_DURATION = 10 * 366 * 86400
_SCOPES = {"cpus": "cpus", "pid": "process", "tid": "thread", "cgroup": "cgroup"}


def period_for(caller: Caller, seconds: float, *, fresh: bool) -> int:
    """In nanoseconds. Without `fresh`, it must be a whole number of public ticks."""
    period = check_interval(seconds)
    if not fresh and period % 10**9:
        caller.check_fresh("an interval that is not whole seconds")
    return period


@dataclass(eq=False, slots=True)
class Order(Claim):
    """A claim, and the metrics that its events give."""

    metrics: list[Bound] = field(default_factory=list)
    kinds_of_core: int = 1


@dataclass(frozen=True, slots=True)
class Orders:
    """Its methods read files and open descriptors, so they are for worker threads."""

    catalogue: Catalogue
    kernel: Kernel
    topology: Topology
    cycle_rate: CycleRate

    def claim(self, caller: Caller, request: dict[str, Any]) -> Order:
        """The claim's scope may hold a target, which the caller of this must close."""
        self.kernel.learn_powers()
        for option in ("exact", "exclusive"):
            if request.get(option):
                caller.reservation(f"--{option}")
        if request.get("exact") and request.get("exclusive"):
            raise UsageError("--exact and --exclusive exclude each other; give one")
        if not 0 < request.get("duration", 1) <= LONGEST_DURATION:
            raise UsageError("--for must be above 0 and at most ten years")
        masks = request.get("masks", [None] * 3)
        if len(masks) != 3:
            raise UsageError("masks must be the counter, inv and edge lists, or nil for each")
        select = partial(self._select, caller, request, Masks.parse(*masks))
        bundles, metrics = select()
        if not bundles:
            raise UsageError("name at least one event, such as page-faults; see `pmcctl list`")
        if not request.get("patient"):
            for event in (event for bundle in bundles for event in bundle if event.unavailable):
                raise Unavailable(f"{event.name}: {event.unavailable}")
        scope = self._scope(caller, request)
        if scope.cgroup and scope.cgroup.path == "/":
            try:  # it holds the idle tasks, so its clocks run on as the machine's do
                bundles, metrics = select(like="machine")
            except BaseException:
                scope.cgroup.close()
                raise
        coarse = scope.kind == "machine" and caller.rights.machine != "fresh"
        return Order(
            caller.uid,
            caller.name,
            scope,
            bundles,
            ordinary=caller.column == "anyone",
            exact=request.get("exact", False),
            exclusive=request.get("exclusive", False),
            patient=request.get("patient", False),
            public=scope.kind == "machine" and (coarse or not request.get("private")),
            related=request.get("related") or [inputs_of(m["program"]) for m in metrics],
            metrics=metrics,
            kinds_of_core=len(self.catalogue.machine.core_pmus),
        )

    def countable(self, caller: Caller, event: Event) -> Event:
        """Raises if the caller may not count it; marks it unavailable if the daemon may not."""
        event = caller.widest(event, kernel_mode=self.kernel.counts_kernel_mode)
        if not self.kernel.counts_kernel_mode and any(
            not encoding.exclude_kernel for encoding in event.encodings
        ):
            why = str(self.kernel.refusal("kernel mode", 1))
            return event._replace(unavailable=why, encodings=())
        return event

    def _select(
        self, caller: Caller, request: dict[str, Any], masks: Masks, like: str | None = None
    ) -> tuple[Bundles, list[Bound]]:
        specs, tracepoints = request.get("events", []), caller.may_count(["tracepoint"])
        countable = partial(self.countable, caller)
        if request.get("resolved"):  # it is being resumed, and its events must stay as they are
            resolved = self.catalogue.resolve(specs, tracepoints=tracepoints)
            return [tuple(map(countable, bundle)) for bundle in resolved], []
        kind = next((kind for key, kind in _SCOPES.items() if key in request), "machine")

        def misplaced(event: Event) -> str:
            if event.kind in OF_A_PACKAGE and kind not in ("machine", "cpus"):
                return f"{event.name} counts a whole package, not a {kind}; count it machine-wide"
            listed = [self.catalogue.machine.current_cpus(e) for e in event.encodings]
            if all(cpus == frozenset() for cpus in listed):
                return f"{event.name} counts only on CPUs that are offline"
            if kind == "cpus" and all(
                cpus is not None and cpus.isdisjoint(request["cpus"]) for cpus in listed
            ):
                return f"{event.name} does not count on these CPUs; count it machine-wide"
            return ""

        own_sets, asked = unpack(request)
        setting = Setting(
            self.catalogue,
            like or kind,
            tracepoints=tracepoints,
            cycle_rate=self.cycle_rate.per_second,
        )
        return Selector(setting, own_sets, countable, misplaced).select(specs, masks, asked)

    def _scope(self, caller: Caller, request: dict[str, Any]) -> Scope:
        if sum(name in request for name in _SCOPES) > 1:
            raise UsageError("give only one scope: CPUs, a process, a thread or a cgroup")
        if request.get("exec") and "pid" not in request:
            raise UsageError("exec needs a pid")
        if "pid" in request or "tid" in request:
            return self._task_scope(caller, request)
        if "cgroup" in request:
            caller.check_cgroup()
        else:
            caller.check_machine()
        if "cpus" in request:
            caller.check_fresh("counts of chosen CPUs (-C)")
        if not self.kernel.counts_cpus:
            raise self.kernel.refusal("whole CPUs", 0)
        present, isolated = self.topology.present(), self.topology.isolated
        if "cpus" in request:
            cpus = set(request["cpus"])
            if not cpus:
                raise UsageError("-C names no CPU; write it like 0-3,8")
            online = self.topology.online()
            if missing := cpus - (present if request.get("patient") and cpus & online else online):
                raise NotFound(
                    f"CPU {format_cpus(missing):.60} is not among those online: "
                    f"{format_cpus(online)}"
                )
            return Scope("cpus", tuple(sorted(cpus)))
        if "cgroup" in request:  # its tasks may be the ones on the isolated CPUs
            return Scope("cgroup", tuple(sorted(present)), cgroup=Cgroup(request["cgroup"]))
        return Scope("machine", tuple(sorted(present - isolated)), isolated=tuple(sorted(isolated)))

    def _task_scope(self, caller: Caller, request: dict[str, Any]) -> Scope:
        if not self.kernel.counts_tasks:
            raise self.kernel.refusal("even its own processes", 2)
        whole = "pid" in request
        number = request["pid" if whole else "tid"]
        if not 0 < number < 2**31:
            raise UsageError(f"{number} is not a process or thread number")
        task = Task(number, caller.pid, whole=whole)
        try:
            caller.check_task(number, task.credentials)
        except BaseException:
            task.close()
            raise
        kind = "process" if whole else "thread"
        return Scope(kind, task=task, before_exec=request.get("exec", False))
