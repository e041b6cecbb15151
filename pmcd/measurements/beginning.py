"""A measurement's beginning: as a new one, or where the last daemon left it."""

from __future__ import annotations

import math
import re
import secrets
import time
from typing import Any

from pmcd.access import Caller, classes_of
from pmcd.errors import Error
from pmcd.events.event import Kind
from pmcd.history.model import SYSTEM
from pmcd.linux.processes import birth_clock, boot_id
from pmcd.measurements.bridge import downtime
from pmcd.measurements.measurement import Measurement, Run
from pmcd.measurements.orders import Order
from pmcd.perf.cycles import CycleRate
from pmcd.protocol.table import ABSENT, Table


def new_measurement(
    caller: Caller, request: dict[str, Any], claim: Order, name: str, kept: bool
) -> Measurement:
    now, scope = time.time(), claim.scope
    about = {
        "id": secrets.randbits(53),
        "name": name,
        "owner": caller.name,
        "scope": scope.describe(),
        "cpus": [],
        "events": [
            {
                "event": _label(e.name),
                "spec": e.spec,
                "unit": e.unit,
                "scale": e.scale,
                "level": e.level,
            }
            for e in claim.events
        ],
        "metrics": [metric for metric in claim.metrics if "vendor" not in metric],
        "started": now,
        "record": request.get("record"),
        "attached": request.get("attached", not kept),
        **{option: request.get(option, False) for option in ("private", "exact", "exclusive")},
    }
    # Apart, since a client that does not know of them does not know their operators either.
    if vendors := [metric for metric in claim.metrics if "vendor" in metric]:
        about["vendor_metrics"] = vendors
    for event, description in zip(claim.events, about["events"], strict=True):
        description |= {"native": event.native, "reason": None}
        if (
            scope.task
            and event.kind is Kind.CORE
            and 0 < len(event.encodings) < claim.kinds_of_core
        ):
            description["only_on"] = event.encodings[0].pmu
    # The events as resolved, so that sets, globs, masks and modes mean the same when it is resumed.
    specs = [",".join(e.unlabelled or e.name for e in bundle) for bundle in claim.bundles]
    resumed = request | {"events": [f"{{{s}}}" for s in specs], "masks": [None] * 3, "exec": False}
    resumed |= {"resolved": True, "sets": [], "metrics": [], "related": claim.related}
    if scope.task:
        resumed["pid" if scope.task.whole else "tid"] = scope.task.pid
    if scope.cgroup:
        resumed["cgroup"] = scope.cgroup.path
    reserved = claim.exact or claim.exclusive
    order = {
        "request": resumed,
        "declared": request if caller.uid == SYSTEM else None,
        "caller": [caller.gid, caller.column, caller.capabilities],
        "target": scope.target and [boot_id(), scope.target.birth],
        "began": birth_clock(),
        "ends": now + request.get("duration", math.inf),
        "coarse": scope.kind == "machine" and caller.rights.machine != "fresh",
        "lapses": now + caller.rights.reserve if reserved else math.inf,
    }
    return Measurement(caller.uid, about, [classes_of(e) for e in claim.events], order, kept)


def _label(name: str) -> str:
    """perf's term `name=` says what to call the event."""
    given = re.search(r"[/,]name=['\"]?([^,/'\"]+)", name)
    return given[1] if given else name


def carry_on(
    measurement: Measurement, run: Run, refused: dict[int, str], cycle_rate: CycleRate
) -> None:
    about = measurement.about
    if measurement.final:
        counted = {index for index, event in enumerate(about["events"]) if not event["reason"]}
        if lost := counted & refused.keys():
            raise Error(refused[min(lost)])
        last = _in_columns(measurement.table(measurement.final), about["cpus"], run.view.cpus)
        down = downtime(measurement, run, last)
        down.cycles = cycle_rate.cycles_in(down.elapsed)
        if any(down.sums[index].lost for index in counted):
            measurement.gaps.add(*down.span, measurement.interruption)
        if not all(down.sums[index].lost for index in counted):
            run.downtime = down
        run.earlier = last.then(down, measurement.levels)
    else:
        for index, reason in refused.items():
            about["events"][index]["reason"] = reason
    about["cpus"] = list(run.view.cpus)
    if run.claim.public and not measurement.public:
        measurement.public = measurement.empty(per_cpu=False)


def _in_columns(table: Table, cpus: list[int], wanted: tuple[int, ...]) -> Table:
    """The machine may have other CPUs than it had."""
    rows = (dict(zip(cpus, table.cpus_of(event), strict=True)) for event in range(len(table.sums)))
    table.per_cpu = [row.get(cpu, ABSENT) for row in rows for cpu in wanted]
    return table
