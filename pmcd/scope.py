"""Where a measurement counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pmcd.linux.cgroups import Cgroup
from pmcd.linux.processes import Task


@dataclass(frozen=True, slots=True)
class Scope:
    kind: str  # machine, cpus, cgroup, process or thread
    cpus: tuple[int, ...] = ()
    task: Task | None = None
    cgroup: Cgroup | None = None
    before_exec: bool = False  # counting begins when the task next calls exec
    isolated: tuple[int, ...] = ()  # CPUs left out so as not to disturb them

    @property
    def target(self) -> Task | Cgroup | None:
        return self.task or self.cgroup

    def lacks_any(self, cpus: frozenset[int]) -> bool:
        """Whether it stands for every CPU, and began without one of these."""
        whole = self.kind in ("machine", "cgroup") and self.cpus
        return bool(whole and cpus.difference(self.cpus, self.isolated))

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = {"kind": self.kind}
        if self.task:
            description |= {
                "pid": self.task.asked,
                "command": "" if self.before_exec else self.task.command,
            }
        if self.cgroup:
            description["path"] = self.cgroup.path
        if self.isolated:
            description["isolated"] = list(self.isolated)
        return description
