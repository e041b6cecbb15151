"""Adds per-CPU values up by core, socket, node or kind of core."""

from __future__ import annotations

from pmcd.errors import Denied, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmcctl.client import Client
    from pmcctl.snapshot import About, Count, Number


class Places:
    def __init__(self, kind: str, names: dict[int, str | None] | None = None) -> None:
        self.kind = kind
        self._names = names

    @classmethod
    def asked(cls, kind: str | None, about: About, client: Client) -> Places | None:
        """For `--per`, which is refused where there are no per-CPU values."""
        if not kind:
            return None
        if not about.fresh:
            raise Denied(
                "only root and group pmc may see values per CPU; leave out --per for the total"
            )
        if not about.cpus:
            raise UsageError(f"a {about.scope['kind']} has no values per CPU; leave out --per")
        if kind == "cpu":
            return cls(kind)
        machine = client.machine
        return cls(kind, dict(zip(machine["cpus"], machine["places"][kind], strict=True)))

    def name(self, cpu: int) -> str:
        return str(cpu) if self._names is None else self._names.get(cpu) or "unknown"

    def label(self, name: str) -> str:
        return f"CPU{name}" if self.kind == "cpu" else name

    def names(self, about: About) -> list[str]:
        return list(dict.fromkeys(map(self.name, about.cpus)))

    def values(self, count: Count) -> dict[str, Number]:
        sums: dict[str, Number] = {}
        for cpu, value in (count.per_cpu or {}).items():
            sums[self.name(cpu)] = sums.get(self.name(cpu), 0) + value
        return sums


BY_CPU = Places("cpu")
