"""Brings back what the last daemon saved, and gives an interrupted measurement a new run."""

from __future__ import annotations

import logging
import os
import time
from contextlib import suppress

import trio

from pmcd.access import Caller, Policy
from pmcd.errors import Error, NotFound
from pmcd.history.model import SYSTEM
from pmcd.linux.processes import boot_id
from pmcd.measurements.bridge import anchor_ids, wholly_anchored
from pmcd.measurements.ledger import Ledger
from pmcd.measurements.measurement import Measurement
from pmcd.protocol.table import Table

log = logging.getLogger(__name__)

CGROUP_GONE = "the cgroup was removed, and its successor was not yet counted"


async def resume_all(ledger: Ledger, policy: Policy) -> None:
    saved = await trio.to_thread.run_sync(ledger.journal.load)
    # Mended recordings and their totals go to the store together, before any checkpoint is reused.
    for measurement, running in saved:
        if running:
            ledger.journal.save(measurement, running=True)
    with suppress(Error):
        await ledger.journal.flush(durable=True)
    heirlooms, call = ledger.orders.kernel.heirlooms, ledger.counting.call
    anchors = {measurement: anchor_ids(measurement) for measurement, running in saved if running}
    await call(heirlooms.discard_unclaimed, set().union(*anchors.values()))
    # Those whose counters are waiting go first, before others are planned onto them.
    saved.sort(key=lambda pair: (not anchors.get(pair[0]), pair[0].about["started"]))
    for measurement, running in saved:
        with ledger.problems.containing(measurement.key, f"{measurement.label} cannot be resumed"):
            if running:
                await _resume(ledger, policy, measurement)
                ledger.journal.save(measurement, running=measurement.run is not None)
            ledger.enter(measurement)
    await call(heirlooms.discard_unclaimed)
    with suppress(Error):
        await ledger.journal.flush(durable=True)
        ledger.journal.sweep(ledger.running.values())


async def relaunch(ledger: Ledger, measurement: Measurement) -> None:
    """Gives it a new run if it is outdated. Either way, returns once it is running or has ended."""
    await ledger.settled(measurement)
    run = measurement.run
    if run and run.claim.outdated:
        measurement.interruption = "the CPUs to count on changed"
        measurement.lose(run.claim.outdated, time.time(), measurement.interruption)
        with suppress(Error):  # the journal has reported it
            async with ledger.ending(measurement, run):
                await _resume(ledger, run.policy, measurement)
                ledger.enter(measurement)


async def revive(ledger: Ledger, policy: Policy, measurement: Measurement) -> None:
    """Carries a standing measurement on, in a new cgroup at the path of the one that ended."""
    async with ledger.at_rest(measurement), ledger.unsettled(measurement):
        measurement.interruption = CGROUP_GONE
        await _launch(ledger, policy, measurement)
        measurement.why_ended = ""
        ledger.journal.save(measurement, running=True)
        with suppress(Error):  # the journal has reported it
            await ledger.journal.flush(durable=True)
        ledger.enter(measurement)


async def _resume(ledger: Ledger, policy: Policy, measurement: Measurement) -> None:
    order, about = measurement.order, measurement.about
    if time.time() >= order["ends"]:
        _leave_ended(ledger, measurement, order["ends"], "its time was up")
        return
    heirlooms = ledger.orders.kernel.heirlooms
    try:
        try:
            await _launch(ledger, policy, measurement)
        except Error as error:
            if isinstance(error, NotFound) or not heirlooms.unclaimed:
                raise
            await ledger.counting.call(heirlooms.discard_unclaimed)  # a gap is better than an end
            await _launch(ledger, policy, measurement)
    except Error as error:
        gone = isinstance(error, NotFound) and order["target"]
        why = f"the {about['scope']['kind']} ended" if gone else f"it could not be resumed: {error}"
        log.warning("%s: %s", measurement.label, why)
        _leave_ended(ledger, measurement, time.time(), why)


async def _launch(ledger: Ledger, policy: Policy, measurement: Measurement) -> None:
    order = measurement.order
    gid, column, capabilities = order["caller"]
    owner = measurement.about["owner"]
    caller = Caller(measurement.owner, gid, os.getpid(), owner, column, policy, capabilities)
    request = order["request"] | {"patient": True}
    if time.time() >= order["lapses"]:
        request |= {"exact": False, "exclusive": False}
    claim = await trio.to_thread.run_sync(ledger.orders.claim, caller, request)
    if target := claim.scope.target:
        found = [boot_id(), target.birth]
        if found != order["target"] and measurement.owner != SYSTEM:  # a standing one follows
            target.close()
            raise NotFound("another has its name now")
        order["target"] = found
    # A task's descriptors are taken over all together or not at all.
    if wholly_anchored(measurement, ledger.orders.kernel.heirlooms.unclaimed_ids()):
        claim.threads = tuple(order["threads"])
    else:
        order["salt"] = order.get("salt", 0) + 1
        if claim.scope.task:  # the old ones covered its children too
            claim.scope.task.follow_children(order["began"], caller.may_trace)
    await ledger.launch(measurement, caller, claim)


def _leave_ended(ledger: Ledger, measurement: Measurement, until: float, why: str) -> None:
    """Nothing was counted from its last total until its end."""
    last = measurement.table(measurement.final)
    end = max(last.end + 1, int(until * 1e9))
    gap = Table.lost(end, end - last.end, len(last.sums), len(measurement.about["cpus"]))
    gap.cycles = ledger.orders.cycle_rate.cycles_in(gap.elapsed)
    measurement.gaps.add(*gap.span, measurement.interruption)
    measurement.final, measurement.why_ended = last.then(gap, measurement.levels).pack(), why
    if measurement.public:
        gap.per_cpu = ()
        measurement.public = measurement.public.then(gap, measurement.levels)
