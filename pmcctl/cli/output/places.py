"""Adds per-CPU values up by core, socket, node or kind of core."""

from __future__ import annotations

from pmcd.errors import Denied, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmcctl.client import Client
    from pmcctl.metrics import Metric
    from pmcctl.snapshot import About, Count, Number, Snapshot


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
            group = client.status()["caller"]["group"]
            raise Denied(
                f"only root and group {group} may see values per CPU; leave out -A or --per"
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

    def derived(self, metric: Metric, snapshot: Snapshot) -> dict[str, float]:
        """A metric in each place that has a value for it. Only the total has an error."""
        counts = {place: snapshot.counts[place] for place in metric.formula.inputs}
        cpus = {frozenset(count.per_cpu or ()) for count in counts.values()}
        # A package's count is filed under one of its CPUs, and is no match for that CPU's own.
        if metric.value is None or (len(cpus) > 1 and self.kind != "socket"):
            return {}
        sums = {place: self.values(count) for place, count in counts.items()}
        results = {
            name: metric.formula.evaluate(
                {p: own[name] for p, own in sums.items()}, snapshot.seconds
            )
            for name in self.names(snapshot.about)
            if all(name in own for own in sums.values())
        }
        return {name: value for name, value in results.items() if value is not None}


BY_CPU = Places("cpu")
