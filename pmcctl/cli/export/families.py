"""A scrape, as Prometheus's metric families."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from prometheus_client import Metric, generate_latest

from pmcctl.cli.export.source import Scrape
from pmcctl.cli.export.units import base_unit
from pmcctl.cli.output.places import Places
from pmcctl.snapshot import About, Count, Snapshot
from pmcctl.text import printable
from pmcd.linux.cpulist import format_cpus
from pmcd.linux.processes import boot_id
from pmcd.protocol.table import Sum

Labels = dict[str, str]

_PMU_GAUGES = {
    "counters": ("pmc_pmu_counters", "The PMU's general counters."),
    "usable": ("pmc_pmu_usable_counters", "Those that other tools leave to the daemon."),
    "resident": ("pmc_pmu_resident_events", "Events that are always on the PMU."),
    "turns": ("pmc_pmu_rotating_groups", "Groups of events that take turns on the PMU."),
    "unplaced": ("pmc_pmu_unplaced_events", "Events for which the PMU has no room."),
    "starved": ("pmc_pmu_starved_events", "Events that other tools keep off the PMU."),
}


class _Families:
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def add(self, name: str, labels: Labels, value: float, help: str) -> None:
        """A name that ends in _total is a counter's."""
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(name.removesuffix("_total"), help, kind)
        self._families[name].add_sample(name, labels, value)


def exposition(scrape: Scrape | None) -> bytes:
    """None is a daemon that could not be read."""
    out = _Families()
    out.add("pmc_up", {}, scrape is not None, "Whether the daemon was read. If not, this is all.")
    if scrape:
        _add_daemon(out, scrape)
        for reading in scrape.readings:
            _add_measurement(out, reading, scrape.places)
    return generate_latest(out)


def _add_daemon(out: _Families, scrape: Scrape) -> None:
    status, daemon = scrape.status, scrape.status["daemon"]
    out.add("pmc_daemon_info", {"version": daemon["version"]}, 1, "The daemon's version.")
    out.add("pmc_daemon_start_time_seconds", {}, daemon["started"], "When the daemon started.")
    out.add("pmc_daemon_problems", {}, status["problem_count"], "See `sudo pmcctl status`.")
    out.add("pmc_pmu_present", {}, not status["no_pmu"], "Whether the CPU's counters work here.")
    out.add("pmc_pmu_reserved", {}, bool(status["holder"]), "Whether one user has the whole PMU.")
    for pmu in status["pmus"]:
        for field, (name, help) in _PMU_GAUGES.items():
            if pmu[field] is not None:
                out.add(name, {"pmu": pmu["pmu"]}, pmu[field], help)
    for name, served in scrape.named.items():
        help = "Whether a NAME given to the exporter is running and visible to it."
        out.add("pmc_named_measurement_up", {"name": printable(name)}, served, help)


def _add_measurement(out: _Families, reading: Snapshot, places: Places | None) -> None:
    about = reading.about
    labels = {"owner": printable(about.owner), "measurement": about.name, "run": _run(about)}
    scope = {"scope": about.scope["kind"], "target": printable(_target(about))}
    out.add("pmc_measurement_info", labels | scope, 1, "Where a running measurement counts.")
    out.add("pmc_measurement_seconds_total", labels, reading.seconds, "The span of its values.")
    for index, (count, total) in enumerate(zip(reading.counts, reading.table.sums, strict=True)):
        own = labels | {"event": count.event}
        help = "Over the whole span: exact, estimated, partial or not-counted."
        out.add("pmc_event_state", own | {"state": count.state}, 1, help)
        if count.value is not None:
            _add_value(out, own, count, places, level=index in about.levels)
            _add_trust(out, own, count, total, about.events[index]["scale"])


def _add_value(
    out: _Families, labels: Labels, count: Count, places: Places | None, *, level: bool
) -> None:
    unit, factor = base_unit(count.unit)
    if count.unit and not unit:
        labels = labels | {"unit": count.unit}
    if level:
        name, help = f"level_{unit}".rstrip("_"), "A level, as last read"
    else:
        name, help = f"event_{unit}_total" if unit else "events_total", "The count since its start"
    out.add(f"pmc_{name}", labels, (count.value or 0) * factor, f"{help}.")
    if places:  # in a family of their own, so that no sum takes both the parts and the whole
        name, help = f"pmc_{places.kind}_{name}", f"{help}, for each {places.kind}."
        for place, value in places.values(count).items():
            out.add(name, labels | {places.kind: place}, value * factor, help)


def _add_trust(out: _Families, labels: Labels, count: Count, total: Sum, scale: float) -> None:
    unit, factor = base_unit(count.unit)
    help = "Half the width of the value's 95% interval; 0 if nothing was estimated."
    out.add(f"pmc_event_error_{unit}".rstrip("_"), labels, (count.error or 0) * factor, help)
    help = "The share of the whole span in which it was counted."
    out.add("pmc_event_coverage_ratio", labels, count.coverage, help)
    # Those two describe the whole span. These give the same for any window.
    help = "The square of the random part of the error, in the value's unit. It adds up over time."
    out.add("pmc_event_squared_error_total", labels, total.spread * (scale * factor) ** 2, help)
    help = "Time, added up over CPUs, in which it was counted, estimated, or lost to a gap."
    for how, time in (("counted", total.running), ("estimated", total.off), ("lost", total.lost)):
        out.add("pmc_event_time_seconds_total", labels | {"how": how}, time / 1e9, help)


def _run(about: About) -> str:
    """Differs wherever a total could be lower than the last, which Prometheus would take for a
    reset and count twice: a reused name, a power cut, or ticks after fresh readings."""
    identity = f"{about.id} {boot_id()} {about.fresh}"
    return hashlib.blake2s(identity.encode(), digest_size=4).hexdigest()


def _target(about: About) -> str:
    scope = about.scope
    if scope["kind"] == "cpus":
        return format_cpus(about.cpus)
    return f"{scope['pid']} {scope['command']}" if "pid" in scope else str(scope.get("path", ""))
