"""The requests for intervals: `watch` sends them in batches, and `feed` in shared memory."""

from __future__ import annotations

import math
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, contextmanager

import trio

from pmcd.access import Lens
from pmcd.errors import Denied, UsageError
from pmcd.measurements.ledger import rate_of
from pmcd.measurements.measurement import Measurement, Run
from pmcd.measurements.orders import period_for
from pmcd.perf.feed import Feed
from pmcd.perf.view import Ticker
from pmcd.protocol.table import HAS_GAP, HEADER, any_flag, split, table_size
from pmcd.server.session import Message, Session

DEFAULT_LATENCY = 0.1
MAX_LATENCY = 2.0


@contextmanager
def _admitted(session: Session, request: Message) -> Iterator[tuple[Measurement, Run, Lens, int]]:
    """Also gives the period. The stream counts against the caller's quota meanwhile."""
    caller, ledger = session.caller, session.ledger
    measurement, lens = ledger.find(caller, request)
    period = period_for(caller, request.get("interval", 1), fresh=lens.fresh)
    if request.get("count", 1) < 1 or not 0 <= request.get("latency", 0) <= MAX_LATENCY:
        raise UsageError(f"count must be at least 1, and latency from 0 to {MAX_LATENCY:g} s")
    run = measurement.run
    if not run:
        own = measurement.owner == caller.uid
        raise ledger.not_running(caller, measurement.name if own else measurement.label)
    rate = rate_of(run, period) * lens.fresh
    wanted = ledger.usage(caller.uid).values_per_second + rate
    caller.check_quota("values_per_second", wanted, "choose a longer interval")
    ledger.streamed[caller.uid] += rate
    try:
        yield measurement, run, lens, period
    finally:
        ledger.streamed[caller.uid] -= rate


async def watch(session: Session, request: Message) -> Message:
    with _admitted(session, request) as (measurement, run, lens, period):
        stream = _Stream(session, measurement, run, lens, request)
        await session.wire.until_interrupted(lambda: stream.pour(period))
    return await _done(session, measurement, run)


async def feed(session: Session, request: Message) -> Message:
    """Hands over shared memory that the C loop fills, for as long as the connection lasts."""
    feeds, counting = session.service.feeds, session.ledger.counting
    room = session.ledger.orders.kernel.charged(3, "shared memory")
    with _admitted(session, request) as (measurement, run, lens, period), room:
        if not lens.fresh:
            session.caller.check_fresh("a live view of the machine")
        if request.get("totals") and not lens.whole:
            raise Denied(f"{measurement.label} has events that you may not see; watch it instead")
        # Commands that watch the same events of the same CPUs share one, whoever runs them.
        common = measurement.holder and not run.claim.scope.task and not request.get("totals")
        own_view = lens.whole and not common
        latency = request.get("latency", DEFAULT_LATENCY)
        key = (run if own_view else (run.view.layout(), lens.events), period, latency)
        if key not in feeds:
            view = run.view if own_view else run.view.twin(lens.events)
            feeds[key] = Feed(
                view, period, latency, borrowed=own_view, on_end=lambda: feeds.pop(key)
            )
        shared = run.feeds[session] = feeds[key]
        shared.join(session)
        try:
            earlier = run.earlier.pack() if run.earlier and own_view else None
            reply = {"about": measurement.describe(lens), "rows": shared.rows, "earlier": earlier}
            with open(os.dup(shared.fd), "rb", buffering=0) as memory:  # the feed may end meanwhile
                await session.wire.send(reply, fd=memory.fileno())
            async with counting.paced(run.claim, period):
                await session.wire.until_interrupted(run.ended.wait)
        finally:
            run.feeds.pop(session, None)
            shared.leave(session)
    return await _done(session, measurement, run)


async def _done(session: Session, measurement: Measurement, run: Run) -> Message:
    """With `again`, the measurement goes on under another run, which can be watched anew."""
    await session.ledger.settled(measurement)
    return {"done": True, "again": measurement.run not in (None, run)}


class _Stream:
    def __init__(
        self, session: Session, measurement: Measurement, run: Run, lens: Lens, request: Message
    ) -> None:
        self._session = session
        self._measurement = measurement
        self._run = run
        self._lens = lens
        self._request = request
        self._left = request.get("count", 2**63)
        self._about = measurement.describe(lens)
        self._size = table_size(len(lens.events), len(self._about["cpus"]))

    async def pour(self, period: int) -> None:
        source = self._ticker_rows(period) if self._lens.fresh else self._public_rows(period)
        async with aclosing(source):
            await anext(source)
            await self._session.wire.send({"about": self._about})
            async for rows in source:
                await self._send(rows[: self._left * self._size])
                if not self._left:
                    break

    async def _send(self, rows: bytes) -> None:
        if not rows:
            return
        measurement, message = self._measurement, {"rows": rows}
        self._left -= len(rows) // self._size
        if any_flag(rows, self._size, HAS_GAP):
            await self._session.ledger.counting.caught_up()
            end, elapsed = HEADER.unpack_from(rows)[:2]
            gaps = measurement.gaps_for(self._lens)
            recent = [gap for gap in gaps if gap["to"] > (end - elapsed) / 1e9]
            await self._session.wire.send(message | {"gaps": recent}, patient=True)
        else:
            await self._session.wire.send(message, patient=True)

    def _seen(self, rows: bytes, size: int) -> bytes:
        if self._lens.whole:
            return rows
        tables = map(self._measurement.table, split(rows, size))
        lens = self._lens
        return b"".join(table.select(lens.events, per_cpu=lens.fresh).pack() for table in tables)

    async def _ticker_rows(self, period: int) -> AsyncGenerator[bytes, None]:
        """Like `_public_rows`, it first yields nothing, once no interval can be missed."""
        run, counting = self._run, self._session.ledger.counting
        latency = self._request.get("latency", DEFAULT_LATENCY)
        from_start = self._request.get("from_start", False)
        async with counting.paced(run.claim, period):
            with closing(Ticker(run.view, period, from_start=from_start)) as ticker:
                yield b""
                over = False
                while not over:
                    with trio.move_on_after(ticker.next_harvest(latency, self._left)):
                        await run.ended.wait()
                    over = run.ended.is_set()
                    yield self._seen(ticker.harvest(), run.view.table_size)

    async def _public_rows(self, period: int) -> AsyncGenerator[bytes, None]:
        measurement, keeper = self._measurement, self._session.service.keeper
        before = measurement.public
        assert before
        yield b""
        while not self._run.ended.is_set():
            await keeper.next_tick()
            now = measurement.public
            assert now
            waited = math.floor((now.elapsed - before.elapsed) / 1e9 + 0.5) * 10**9
            if waited >= period or (waited and self._run.ended.is_set()):
                row = now.since(before, measurement.levels).pack()
                before = now
                yield self._seen(row, len(row))
