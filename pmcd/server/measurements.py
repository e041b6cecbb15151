"""The requests that start, read, stop and remove measurements, and reserve the PMU."""

from __future__ import annotations

import math
import time

import trio

from pmcd.access import Lens
from pmcd.engine.claim import Claim
from pmcd.errors import UsageError
from pmcd.measurements.measurement import Measurement
from pmcd.protocol.table import HAS_GAP, flags_of, table_size
from pmcd.scope import Scope
from pmcd.server.session import Message, Session

_DEAR_READ = 0.001
_STOPPED_ATTACHED = 16  # unnamed results that a connection can still read


async def start(session: Session, request: Message) -> Message:
    if "record" in request and ("name" not in request or request.get("attached")):
        raise UsageError("only a kept measurement can be recorded; give it a name")
    if request.get("attached") is False and "name" not in request:
        raise UsageError("a measurement that is not attached needs a name")
    measurement = await session.ledger.start(session.caller, request, session)
    if measurement.holder:
        over = [old for old in session.attached if not old.run][:-_STOPPED_ATTACHED]
        session.attached = [old for old in session.attached if old not in over] + [measurement]
        await session.ledger.release(over)
    lens = measurement.lens(session.caller)
    assert lens
    await _await_tick(session, measurement, lens)
    return {"about": measurement.describe(lens)}


async def read(session: Session, request: Message) -> Message:
    measurement, lens = session.ledger.find(session.caller, request)
    if request.get("fresh"):
        await _await_tick(session, measurement, lens)
    await session.service.keeper.catch_up(measurement)
    rests, uid = session.service.rests, session.caller.uid
    while rests.get(uid, 0) > time.monotonic():
        await trio.sleep(max(0, rests[uid] - time.monotonic()))
    began = time.monotonic()
    reply = await _reading(session, measurement, lens, request)
    # Nobody else is answered during a read, so dear ones get at most a fifth of the time.
    if (spent := time.monotonic() - began) > _DEAR_READ and session.caller.column == "anyone":
        rests[uid] = time.monotonic() + min(4 * spent, 1)
    return reply


async def stop(session: Session, request: Message) -> Message:
    if request.get("all"):
        return await _stop_all(session)
    measurement, lens = session.ledger.find(session.caller, request)
    session.caller.check_control(measurement.owner, measurement.label)
    if measurement.stopped and "id" not in request:
        raise session.ledger.not_running(session.caller, request.get("name", measurement.name))
    await _await_tick(session, measurement, lens)
    return await _stop(session, measurement, lens, request)


async def _stop_all(session: Session) -> Message:
    """Attached measurements are left to the commands that hold them."""
    caller = session.caller
    own = [m for m in session.ledger.running.values() if m.owner == caller.uid and not m.holder]
    lenses = [measurement.lens(caller) for measurement in own]
    if any(lens and not lens.fresh for lens in lenses):
        await session.service.keeper.next_tick()
    stopped = []
    for measurement, lens in zip(own, lenses, strict=True):
        if lens:
            stopped.append(await _stop(session, measurement, lens, {}))
        else:  # the caller's rights have shrunk since
            await session.ledger.end(measurement)
    return {"stopped": stopped}


async def _stop(
    session: Session, measurement: Measurement, lens: Lens, request: Message
) -> Message:
    await session.service.keeper.catch_up(measurement)
    measurement.stopped = True
    unsaved = await session.ledger.end(measurement)
    reply = await _reading(session, measurement, lens, request)
    return reply | {"warning": f"the result is not saved yet: {unsaved}"} if unsaved else reply


async def rm(session: Session, request: Message) -> Message:
    measurement, _ = session.ledger.find(session.caller, request)
    session.caller.check_control(measurement.owner, measurement.label)
    await session.ledger.remove(measurement)
    return {}


async def runs(session: Session, request: Message) -> Message:
    """Keeps the totals of all the runs of `stat -r` with the last, which is the measurement."""
    measurement, _ = session.ledger.find(session.caller, request)
    tables, size = request.get("tables", []), table_size(len(measurement.classes), 0)
    if measurement.owner != session.caller.uid or measurement.run or not measurement.kept:
        raise UsageError("runs can be added only to a stopped measurement of your own")
    if any(len(table) != size for table in tables):
        raise UsageError(f"each run must be a table of {size} bytes, without per-CPU values")
    async with session.ledger.at_rest(measurement):
        measurement.order["runs"] = tables
        session.ledger.journal.save(measurement, running=False)
        await session.ledger.journal.flush(durable=True)
    return {}


async def reserve(session: Session, request: Message) -> Message:
    """Confirms, then holds until the client lets go or its time is up."""
    caller, counting = session.caller, session.ledger.counting
    seconds = caller.reservation("`pmcctl reserve`")
    claim = Claim(caller.uid, caller.name, Scope("machine"), [], exclusive=True)
    await counting.add(claim)
    try:
        await session.wire.send({"seconds": None if math.isinf(seconds) else seconds})
        released = await session.wire.until_interrupted(lambda: trio.sleep(seconds))
    finally:
        await counting.call(counting.engine.remove, claim)
    return {"done": True, "expired": not released}


async def _await_tick(session: Session, measurement: Measurement, lens: Lens) -> None:
    if measurement.run and not lens.fresh:
        await session.service.keeper.next_tick()


async def _reading(
    session: Session, measurement: Measurement, lens: Lens, request: Message
) -> Message:
    reply = measurement.reading(lens)
    if flags_of(reply["table"]) & HAS_GAP:
        await session.ledger.counting.caught_up()
        reply["gaps"] = measurement.gaps_for(lens)
    if "id" not in request or request.get("describe"):
        reply["about"] = measurement.describe(lens)
        if lens.whole and (lens.fresh or measurement.owner == session.caller.uid):
            reply["runs"] = measurement.order.get("runs")
    return reply
