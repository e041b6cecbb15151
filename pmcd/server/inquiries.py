"""The requests that change nothing: `list`, `status` and `machine`."""

from __future__ import annotations

import math
import os
from dataclasses import asdict, astuple

import pmcd
from pmcd.engine.pools import OF_A_PACKAGE
from pmcd.events.event import Event
from pmcd.listing import listing
from pmcd.protocol.frames import VERSION
from pmcd.server.history import kept_history
from pmcd.server.session import Message, Session


async def list_events(session: Session, request: Message) -> Message:
    orders, caller = session.ledger.orders, session.caller
    if not orders.kernel.counts_tasks:
        raise orders.kernel.refusal("even its own processes", 2)

    def countable(event: Event) -> Event:
        if event.kind in OF_A_PACKAGE and not orders.kernel.counts_cpus:
            raise orders.kernel.refusal("whole CPUs", 0)
        return orders.countable(caller, event)

    return await session.in_thread(
        lambda: listing(
            orders.catalogue,
            request.get("pattern", ""),
            everything=request.get("all", False),
            tracepoints=caller.may_count(["tracepoint"]),
            countable=countable,
        )
    )


async def status(session: Session, request: Message) -> Message:
    service, ledger, caller = session.service, session.ledger, session.caller
    rights, engine = caller.rights, ledger.counting.engine
    usage = ledger.usage(caller.uid)
    usage.connections = service.connections[caller.uid]
    measurements = []
    for measurement in ledger:
        if lens := measurement.lens(caller):
            state = {"running": measurement.run is not None, "ended": measurement.why_ended or None}
            own = {"own": measurement.owner == caller.uid, "ordinary": measurement.ordinary}
            measurements.append(measurement.describe(lens) | state | own)
    history = await session.in_thread(kept_history, session)  # which also finds damage
    retention = ledger.journal.store.retention
    sees_all = rights.others == "all"
    public = list(filter(None, [ledger.journal.trouble]))
    problems = [
        *public,
        *filter(None, [service.bad_config]),
        *service.config.warnings,
        *ledger.problems.all(),
        *ledger.journal.store.damage.all(),
    ]
    return {
        "daemon": {
            "version": pmcd.__version__,
            "protocol": VERSION,
            "pid": os.getpid(),
            "uid": os.geteuid(),
            "private": service.private,
            "socket": str(service.socket_path),
            "state_dir": str(service.state_dir),
            "started": service.born,
            "counts_cpus": engine.kernel.counts_cpus,
            "descriptor_limit": engine.kernel.limit,
            "descriptors": engine.kernel.held if sees_all else None,
        },
        "caller": {
            "name": caller.name,
            "uid": caller.uid,
            "column": caller.column,
            "group": caller.policy.group,
            "events": sorted(rights.events),
            "machine": rights.machine,
            "scopes": sorted(rights.scopes),
            "reserve": None if math.isinf(rights.reserve) else rights.reserve,
        },
        "quotas": {
            name: {"used": round(used), "limit": getattr(rights.quotas, name)}
            for name, used in asdict(usage).items()
        },
        "no_pmu": ledger.orders.catalogue.machine.no_pmu_reason() or None,
        "pmus": [p for p in engine.summary if sees_all or caller.may_count([p["class"]])],
        "holder": engine.holder,
        "measurements": measurements,
        "history": history,
        "retention": {
            **{
                name: None if math.isinf(age) else age
                for name, age in zip(
                    ("full", "seconds", "minutes", "hours"), astuple(retention), strict=False
                )
            },
            "size": retention.total_bytes,
            "size_per_user": retention.user_bytes,
        },
        # The others quote the configuration, so most callers get only their number.
        "problems": problems if sees_all else public,
        "problem_count": len(problems),
    }


async def machine(session: Session, request: Message) -> Message:
    orders = session.ledger.orders
    counting = session.ledger.counting
    pmus = await counting.call(counting.engine.survey)

    def describe() -> Message:
        host, cpus = orders.catalogue.machine, sorted(orders.topology.present())
        listed = {pmu.name: pmu.read_cpus() for pmu in host.core_pmus}
        kinds = [
            next((name for name, own in listed.items() if own is None or cpu in own), None)
            for cpu in cpus
        ]
        return {
            "model": host.model,
            "pmus": pmus,
            "counters": min((pmu["counters"] or 0 for pmu in pmus), default=0),
            "counter_bits": host.counter_bits,
            "cycles_per_second": orders.cycle_rate.per_second(),
            "cpus": cpus,
            "places": orders.topology.places() | {"pmu": kinds},
        }

    return await session.in_thread(describe)
