"""Brings back what the last daemon saved, and keeps the standing measurements as configured."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import trio

from pmcd.access import Caller, Policy
from pmcd.errors import Error, NotFound
from pmcd.history.model import SYSTEM
from pmcd.ledger.ledger import Ledger
from pmcd.ledger.measurement import Measurement
from pmcd.targets import boot_id

log = logging.getLogger(__name__)


async def resume_all(ledger: Ledger, policy: Policy) -> None:
    saved = await trio.to_thread.run_sync(ledger.journal.load)
    # Mended recordings and their totals go to the store together, before any checkpoint is reused.
    for measurement, running in saved:
        if running:
            ledger.journal.save(measurement, running=True)
    with suppress(Error):
        await ledger.journal.flush(durable=True)
    for measurement, running in sorted(saved, key=lambda pair: pair[0].about["started"]):
        if running:
            await _resume(ledger, policy, measurement)
            ledger.journal.save(measurement, running=measurement.run is not None)
        ledger.enter(measurement)
    with suppress(Error):
        await ledger.journal.flush(durable=True)
        ledger.journal.sweep(ledger.running.values())


async def _resume(ledger: Ledger, policy: Policy, measurement: Measurement) -> None:
    order, about = measurement.order, measurement.about
    stopped_at = measurement.table(measurement.final).span[1]
    until = min(time.time(), order["ends"])
    measurement.lose(stopped_at, max(until, stopped_at), "the daemon was not running", passed=True)
    if until == order["ends"]:
        measurement.why_ended = "its time was up"
        return
    gid, column, capabilities = order["caller"]
    caller = Caller(
        measurement.owner, gid, os.getpid(), about["owner"], column, policy, capabilities
    )
    request = order["request"] | {"patient": True}
    if time.time() >= order["lapses"]:
        request |= {"exact": False, "exclusive": False}
    try:
        claim = await trio.to_thread.run_sync(ledger.orders.claim, caller, request)
        if claim.scope.target and [boot_id(), claim.scope.target.birth] != order["target"]:
            claim.scope.target.close()
            raise NotFound("another has its name now")
        await ledger.launch(measurement, caller, claim)
    except Error as error:
        gone = isinstance(error, NotFound) and order["target"]
        measurement.why_ended = (
            f"the {about['scope']['kind']} ended" if gone else f"it could not be resumed: {error}"
        )
        log.warning("%s: %s", measurement.label, measurement.why_ended)


async def keep_standing(
    ledger: Ledger, policy: Policy, standing: Mapping[str, dict[str, Any]]
) -> dict[str, str]:
    """Returns why some could not be started. One that is unchanged runs on undisturbed."""
    for measurement in list(ledger.running.values()):
        if measurement.owner == SYSTEM:
            if measurement.order["declared"] != standing.get(measurement.name):
                await ledger.end(measurement, "the configuration changed")
    system = Caller(SYSTEM, 0, os.getpid(), "system", "root", policy)
    failed = {}
    for name, request in standing.items():
        current = ledger.named(SYSTEM, name)
        if not (current and current.run):
            try:
                await ledger.start(system, request)
            except Error as error:
                failed[name] = str(error)
                log.error("system/%s is not running: %s", name, error)
    return failed
