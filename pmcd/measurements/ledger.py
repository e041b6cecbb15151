"""All measurements, by owner and name: starting, finding, ending and removing them."""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import trio

from pmcd.access import Caller, Lens
from pmcd.engine.claim import Claim
from pmcd.errors import Busy, Error, NotFound
from pmcd.history.model import SYSTEM
from pmcd.measurements.beginning import carry_on, new_measurement
from pmcd.measurements.counting import Counting
from pmcd.measurements.journal import Journal
from pmcd.measurements.measurement import Measurement, Run
from pmcd.measurements.orders import Orders, period_for
from pmcd.measurements.recorder import Recorder
from pmcd.protocol.requests import check_name

DEFAULT_NAME = "default"


@dataclass(slots=True)
class Usage:
    """What counts against a user's quotas."""

    connections: int = 0
    measurements: int = 0
    stopped: int = 0
    events: int = 0
    task_counters: int = 0
    values_per_second: float = 0


class Ledger:
    def __init__(self, orders: Orders, counting: Counting, journal: Journal) -> None:
        self.orders = orders
        self.counting = counting
        self.journal = journal
        self.problems = counting.problems
        self.running: dict[int, Measurement] = {}
        self.changed = trio.Event()  # set and replaced when one starts or ends
        self.streamed: defaultdict[int, float] = defaultdict(float)  # values a second, by user
        self._ending: dict[Measurement, trio.Event] = {}
        self._uids: dict[str, int] = {}  # of owners, so that no look-up can block
        self._held: dict[Claim, ExitStack] = {}
        self._by_id: dict[int, Measurement] = {}
        self._by_owner: defaultdict[int, dict[str, Measurement]] = defaultdict(dict)
        # One user's many requests wait for each other, and only one of them for other users'.
        self._turns: defaultdict[int, trio.Lock] = defaultdict(trio.Lock)

    def __iter__(self) -> Iterator[Measurement]:
        return iter(list(self._by_id.values()))

    def usage(self, uid: int) -> Usage:
        usage = Usage(values_per_second=self.streamed.get(uid, 0))
        for measurement in self._by_owner.get(uid, {}).values():
            if run := measurement.run:
                usage.measurements += 1
                usage.events += len(measurement.classes)
                usage.task_counters += run.task_counters
                if run.recorder:
                    usage.values_per_second += rate_of(run, run.recorder.period)
            else:
                usage.stopped += 1
        return usage

    def key_of(self, caller: Caller, text: str) -> tuple[int | None, str]:
        """The owner and name that `[OWNER/]NAME` means. An unknown owner is None."""
        owner, slash, name = text.strip().rpartition("/")
        name = check_name(name)
        if not slash:
            standing = name not in self._by_owner[caller.uid] and name in self._by_owner[SYSTEM]
            return SYSTEM if standing else caller.uid, name
        if owner == "system" or (owner.isascii() and owner.isdecimal() and len(owner) < 11):
            return SYSTEM if owner == "system" else int(owner), name
        return self._uids.get(owner), name

    def named(self, owner: int | None, name: str) -> Measurement | None:
        return None if owner is None else self._by_owner.get(owner, {}).get(name)

    def find(self, caller: Caller, request: dict[str, Any]) -> tuple[Measurement, Lens]:
        """One that the caller may not see is refused in the same words as one that is absent."""
        text = request.get("name", DEFAULT_NAME)
        if "id" in request:
            measurement = self._by_id.get(request["id"])
        else:
            measurement = self.named(*self.key_of(caller, text))
        if measurement and caller.last_seen and caller.last_seen[0] == measurement.about["id"]:
            return measurement, caller.last_seen[1]
        if measurement and (lens := measurement.lens(caller)):
            caller.last_seen = (measurement.about["id"], lens)
            return measurement, lens
        if "id" in request:
            raise NotFound("the measurement has been removed or replaced, or ended with its daemon")
        own = sorted(self._by_owner[caller.uid])
        hint = f"yours are {', '.join(own[:8])}" if own else "`pmcctl start` begins one"
        raise NotFound(f"there is no measurement {text.strip()!r} that you can read; {hint}")

    def not_running(self, caller: Caller, name: str) -> NotFound:
        own = [m.name for m in self._by_owner[caller.uid].values() if m.run and not m.holder]
        others = f". Yours that are: {', '.join(own[:8])}" * bool(own)
        return NotFound(
            f"{name!r} is not running; `pmcctl read {name}` shows its final values{others}"
        )

    async def start(
        self, caller: Caller, request: dict[str, Any], holder: object = None
    ) -> Measurement:
        """Takes effect wholly or not at all. Attached ones end when `holder` is released."""
        kept = "name" in request
        name = check_name(request["name"]) if kept else f"attached-{secrets.token_hex(6)}"
        async with self._turns[caller.uid]:
            if old := self.named(caller.uid, name):
                await self.settled(old)
            if old and old.run:
                raise Busy(
                    f"the measurement {name!r} is running; `pmcctl stop {name}` ends it, and "
                    "--name gives the new one another name"
                )
            usage = self.usage(caller.uid)
            caller.check_quota("measurements", usage.measurements + 1, "stop some")
            if kept and not old:
                caller.check_quota("stopped", usage.stopped + 1, "remove some with `pmcctl rm`")
            with trio.CancelScope(shield=True):
                claim = await trio.to_thread.run_sync(self.orders.claim, caller, request)
                measurement = new_measurement(caller, request, claim, name, kept)
                if request.get("attached", not kept):
                    measurement.holder = holder
                try:
                    await self.launch(measurement, caller, claim)
                except BaseException:
                    self.journal.drop_checkpoints(measurement)
                    raise
                if kept and not measurement.holder:
                    await self._save_or_undo(measurement, old)
                self.enter(measurement)
        return measurement

    def enter(self, measurement: Measurement) -> None:
        if old := self.named(*measurement.key):
            self._drop(old)
        self.problems.clear(measurement.key)
        self._by_id[measurement.about["id"]] = measurement
        self._uids[measurement.about["owner"]] = measurement.owner
        self._by_owner[measurement.owner][measurement.name] = measurement
        if measurement.run:
            self.running[measurement.about["id"]] = measurement
            self.announce()

    async def launch(self, measurement: Measurement, caller: Caller, claim: Claim) -> None:
        """Gives a measurement its run, carrying on from its totals if it has any."""
        try:
            usage, scope = self.usage(caller.uid), claim.scope
            # Its checkpoints, and its target's folder, pidfd and sentinel.
            files = 2 * measurement.kept + 3 * bool(scope.target)
            held = self._held[claim] = ExitStack()
            held.enter_context(self.orders.kernel.charged(files, "another measurement"))
            caller.check_quota("events", usage.events + len(claim.events), "count fewer")
            task_counters = len(claim.events) * len(scope.task.threads()) if scope.task else 0
            if not measurement.final:  # one that is resumed was counting these threads already
                wanted = usage.task_counters + task_counters
                caller.check_quota("task_counters", wanted, "count fewer")
            claim.gaps, claim.columns = measurement.gaps, tuple(measurement.about["cpus"])
            claim.id = measurement.about["id"] + measurement.order.get("salt", 0)
            claim.lasting = measurement.kept and not measurement.holder
            view, refused = await self.counting.add(claim)
            measurement.run = run = Run(claim, view, task_counters, caller.policy)
            if scope.task:  # the task may have changed while its counters were opened
                caller.check_task(scope.task.asked, scope.task.credentials_now())
            measurement.order["threads"] = list(claim.threads)
            carry_on(measurement, run, refused, self.orders.cycle_rate)
            await self._equip(measurement, run, caller, usage)
        except BaseException:
            await self._dismantle(measurement, claim)
            raise

    async def end(self, measurement: Measurement, why: str = "") -> str:
        """Returns why its result could not be stored yet, if so."""
        await self.settled(measurement)
        if run := measurement.run:
            measurement.why_ended = why or _ESCAPED * note_escape(measurement)
            try:
                async with self.ending(measurement, run):
                    pass
            except Error as error:
                return str(error)
        return ""

    @asynccontextmanager
    async def ending(self, measurement: Measurement, run: Run) -> AsyncIterator[None]:
        """Ends a run. The block may give the measurement another, and the outcome is stored."""
        note_escape(measurement)
        if (scope := run.claim.scope).task and scope.before_exec:
            measurement.about["scope"]["command"] = scope.task.command_now()
        del self.running[measurement.about["id"]]
        self._close_run(measurement, run)
        if measurement.kept:  # in one batch with its last intervals
            self.journal.save(measurement, running=False)
            self.journal.batch.durable = True  # whoever writes it
        async with self.unsettled(measurement):
            await self._let_go(run.claim)
            yield
            self.announce()
            if measurement.kept:
                if measurement.run:
                    self.journal.save(measurement, running=not measurement.holder)
                await self.journal.flush(durable=True)
                if not measurement.run:
                    self.journal.drop_checkpoints(measurement)

    @asynccontextmanager
    async def unsettled(self, measurement: Measurement) -> AsyncIterator[None]:
        """For a change of runs, which cannot be cancelled and which `settled` waits for."""
        self._ending[measurement] = trio.Event()
        try:
            with trio.CancelScope(shield=True):
                yield
        finally:
            self._ending.pop(measurement).set()

    async def settled(self, measurement: Measurement) -> None:
        """Waits if it is between running and having ended."""
        while measurement in self._ending:
            await self._ending[measurement].wait()

    async def release(self, measurements: list[Measurement]) -> None:
        """A connection has closed."""
        for measurement in measurements:
            await self.end(measurement, "its client went away")
            if not measurement.kept:
                self._drop(measurement)

    async def shut_down(self) -> None:
        """Ends everything, and saves the kept measurements for the next daemon to resume."""
        running = list(self.running.values())
        for measurement in running:  # first, so that none counts the others' closing
            assert measurement.run
            measurement.run.close_view()
        with trio.CancelScope(shield=True):
            for measurement in running:
                assert measurement.run
                self._close_run(measurement, measurement.run)
                if measurement.kept:
                    self.journal.save(measurement, running=not measurement.holder)
            self.running.clear()
            with suppress(Error):  # the journal has reported it, and the checkpoints remain
                await self.journal.flush(durable=True)

    @asynccontextmanager
    async def at_rest(self, measurement: Measurement) -> AsyncIterator[None]:
        """For changing a stopped measurement, which no start can replace meanwhile."""
        async with self._turns[measurement.owner]:
            await self.settled(measurement)
            current, name = self.named(*measurement.key), measurement.name
            if current and current.run:
                raise Busy(f"{name!r} is running; end it first with `pmcctl stop {name}`")
            if current is not measurement:
                raise NotFound(f"{name!r} has just been removed or replaced")
            yield

    async def remove(self, measurement: Measurement) -> None:
        async with self.at_rest(measurement):
            if measurement.kept:
                await self.journal.remove(measurement)
            self._drop(measurement)
        while await self.journal.maintain():  # gives the space back
            pass

    def announce(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    async def _equip(
        self, measurement: Measurement, run: Run, caller: Caller, usage: Usage
    ) -> None:
        if measurement.kept and not measurement.holder:
            try:
                run.checkpoints = await trio.to_thread.run_sync(
                    self.journal.checkpoints, measurement
                )
            except OSError as error:
                raise Error(f"the state folder cannot be written: {error.strerror}") from None
        if (seconds := measurement.order["request"].get("record")) is not None:
            lens = measurement.lens(caller)
            assert lens
            period = period_for(caller, seconds, fresh=lens.fresh)
            rate = usage.values_per_second + rate_of(run, period)
            caller.check_quota("values_per_second", rate, "record less often")
            store = self.journal.store
            run.recorder = await trio.to_thread.run_sync(
                lambda: Recorder(measurement, run, period, store, fresh=lens.fresh)
            )
            await self.counting.set_period(run.claim, period, on=True)

    def _close_run(self, measurement: Measurement, run: Run) -> None:
        run.close_view()
        measurement.final = measurement.total()
        measurement.gaps.end_now()  # the engine can add more until it has let go
        measurement.public_gaps.close()
        if run.recorder:
            run.recorder.finish(self.journal.batch)
        for checkpoint in run.checkpoints:
            checkpoint.close()
        measurement.run = None
        run.ended.set()

    async def _dismantle(self, measurement: Measurement, claim: Claim) -> None:
        if measurement.run:
            self._close_run(measurement, measurement.run)
        await self._let_go(claim)

    async def _let_go(self, claim: Claim) -> None:
        await self.counting.call(self.counting.engine.remove, claim)
        claim.gaps.close()
        self._held.pop(claim).close()
        if claim.scope.target:
            claim.scope.target.close()

    async def _save_or_undo(self, measurement: Measurement, old: Measurement | None) -> None:
        assert measurement.run
        self.journal.save(measurement, running=True)
        try:
            await self.journal.flush(durable=True)
        except Error as error:
            await self._dismantle(measurement, measurement.run.claim)
            self.journal.drop_checkpoints(measurement)
            if old:
                self.journal.save(old, running=False)
            else:
                self.journal.forget(measurement.key)
            raise Error(f"nothing was started, as it could not be saved: {error}") from None

    def _drop(self, measurement: Measurement) -> None:
        if self._by_id.pop(measurement.about["id"], None):
            del self._by_owner[measurement.owner][measurement.name]


_ESCAPED = "the process ran a setuid or unreadable program, which the kernel lets nobody count"


def note_escape(measurement: Measurement) -> bool:
    """Whether its task is no longer counted. If so, the time since the last look is a gap."""
    run = measurement.run
    if not (run and run.claim.sentinel):
        return False
    if not run.escaped:
        since, run.trusted_until = run.trusted_until, time.time()
        if run.claim.sentinel.detached():
            run.escaped = True
            measurement.lose(since, time.time(), _ESCAPED)
    return run.escaped


def rate_of(run: Run, period: int) -> float:
    return max(run.view.accounts, run.task_counters, run.view.table_size // 64) * 1e9 / period
