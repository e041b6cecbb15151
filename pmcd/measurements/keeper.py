"""What happens to running measurements as time passes. With none running, nothing wakes."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress

import trio

from pmcd.errors import Error
from pmcd.gaps import SUSPENDED
from pmcd.history.model import SYSTEM
from pmcd.measurements.ledger import Ledger, note_escape
from pmcd.measurements.measurement import Measurement, Run
from pmcd.measurements.resume import CGROUP_GONE, relaunch

_CALM_TEND_EVERY = 5  # ticks; a fault shows at any reading in between
_MAINTAIN_EVERY = 10  # ticks
_SAVE_EVERY = 300  # ticks; checkpoints cover the time between, unless the machine goes down
_CHECKPOINT_REST = 1000  # times as long as the last took: a process can have any number of threads
_LEAST_SUSPEND = 0.05


def _asleep() -> float:
    """The seconds that the machine has spent suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()


class Keeper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._ticked = trio.Event()
        self._attended: set[Run] = set()
        self._saved_gaps: dict[Run, int] = {}
        self._asleep = _asleep()
        self._ticks = 0

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._ledger.counting.answer_alarms)
            self._nursery.start_soon(self._attend_all)
            self._nursery.start_soon(self._tidy)
            await self._tick_every_second()

    async def next_tick(self) -> None:
        """It comes even if the last measurement ends meanwhile, provided one is running now."""
        await self._ticked.wait()

    async def catch_up(self, measurement: Measurement) -> None:
        """Before a reading: notices what would otherwise be noticed only at the next tick."""
        self._note_suspend()
        counting, run = self._ledger.counting, measurement.run
        if run and counting.engine.has_missed_hotplug(run.claim):
            await counting.call(counting.engine.repair)
        if not run or run.claim.outdated:
            await relaunch(self._ledger, measurement)
        run = measurement.run
        if run and (target := run.claim.scope.target):
            looked_at = time.time()
            # A process's end wakes its own task at once.
            if note_escape(measurement) or (run.claim.scope.kind != "process" and target.ended()):
                if measurement.owner == SYSTEM:  # it stands for any successor, which went uncounted
                    measurement.lose(run.trusted_until, time.time(), CGROUP_GONE)
                await self._end_with_target(measurement)
            elif run.claim.scope.cgroup:
                run.trusted_until = looked_at

    async def record_now(self) -> None:
        """Brings the newest intervals to the store."""
        self._collect()
        with suppress(Error):  # the journal has reported it
            await self._ledger.journal.flush()

    async def _tick_every_second(self) -> None:
        ledger, last = self._ledger, -math.inf
        while True:
            while not ledger.running:
                await ledger.changed.wait()
            if self._unhurried():
                with trio.move_on_after(_CALM_TEND_EVERY - 1):
                    await ledger.changed.wait()
            await trio.sleep(1 - time.time() % 1)
            # Stepping the wall clock must not bring two ticks close together.
            while time.monotonic() - last <= 0.5:
                await trio.sleep(1 - time.time() % 1)
            last = time.monotonic()
            self._tick()

    def _unhurried(self) -> bool:
        """Whether all that runs is private watches of CPUs, for which a tick has only upkeep."""
        return self._ledger.counting.engine.calm and not any(
            m.public or m.kept or m.about["scope"]["kind"] not in ("machine", "cpus")
            for m in self._ledger.running.values()
        )

    def _tick(self) -> None:
        ledger = self._ledger
        self._note_suspend()
        if any(measurement.public for measurement in ledger.running.values()):
            ledger.counting.engine.publish()
        for measurement in ledger.running.values():
            run = measurement.run
            assert run
            if measurement.public:
                total = measurement.tick()
                if run.recorder:
                    run.recorder.tick(total, ledger.journal.batch)
        self._collect()
        for measurement in ledger.running.values():
            run = measurement.run
            assert run
            if run.checkpoints:
                self._checkpoint(measurement, run)
            if run.claim.scope.target:
                self._nursery.start_soon(self.catch_up, measurement)
        self._ticks += 1
        self._ticked.set()
        self._ticked = trio.Event()

    def _collect(self) -> None:
        for measurement in self._ledger.running.values():
            if measurement.run and measurement.run.recorder:
                measurement.run.recorder.collect(self._ledger.journal.batch)

    def _checkpoint(self, measurement: Measurement, run: Run) -> None:
        journal = self._ledger.journal
        if not measurement.public and time.monotonic() >= run.checkpoint_at:
            began = time.thread_time()
            measurement.total()
            run.checkpoint_at = time.monotonic() + _CHECKPOINT_REST * (time.thread_time() - began)
        heirlooms = self._ledger.orders.kernel.heirlooms
        state = (
            measurement.gaps.changes + len(journal.holed) + heirlooms.generation * heirlooms.storing
        )
        if self._saved_gaps.get(run, 0) != state or self._ticks % _SAVE_EVERY == _SAVE_EVERY - 1:
            self._saved_gaps[run] = state
            journal.save(measurement, running=True)

    async def _tidy(self) -> None:
        """The work after a tick that blocks, and so must not delay the next."""
        ledger = self._ledger
        await self._maintain()
        while True:
            await self.next_tick()
            due = self._ticks % _CALM_TEND_EVERY == 0 or self._unhurried()
            if due or not ledger.counting.engine.calm:
                await ledger.counting.tend()
            for measurement in [
                m for m in ledger.running.values() if m.run and m.run.claim.outdated
            ]:
                await relaunch(ledger, measurement)
            with suppress(Error):
                await ledger.journal.flush()
            recording = any(m.run and m.run.recorder for m in ledger.running.values())
            if recording and self._ticks % _MAINTAIN_EVERY == 0:
                await self._maintain()

    async def _maintain(self) -> None:
        with suppress(Error), trio.move_on_after(0.5):
            while await self._ledger.journal.maintain():
                pass

    def _note_suspend(self) -> None:
        asleep = _asleep()
        if asleep - self._asleep > _LEAST_SUSPEND and _asleep() - self._asleep > _LEAST_SUSPEND:
            now = time.time()
            for measurement in self._ledger.running.values():
                start = max(now - (asleep - self._asleep), measurement.about["started"])
                if start < now - _LEAST_SUSPEND:
                    measurement.lose(start, now, SUSPENDED)
            self._asleep = asleep

    async def _attend_all(self) -> None:
        while True:
            changed = self._ledger.changed
            if not self._attended:  # a suspend while nothing ran is nobody's gap
                self._asleep = _asleep()
            for measurement in self._ledger.running.values():
                if measurement.run and measurement.run not in self._attended:
                    self._attended.add(measurement.run)
                    self._nursery.start_soon(self._attend, measurement, measurement.run)
            await changed.wait()

    async def _attend(self, measurement: Measurement, run: Run) -> None:
        """Ends a measurement, or its hold on the PMU, when its time comes."""
        async with trio.open_nursery() as nursery:
            if measurement.order["ends"] < math.inf:
                nursery.start_soon(self._end_in_time, measurement)
            if measurement.order["lapses"] < math.inf:
                nursery.start_soon(self._lapse_in_time, measurement, run)
            if run.claim.scope.kind == "process":
                nursery.start_soon(self._end_at_exit, measurement, run)
            await run.ended.wait()
            nursery.cancel_scope.cancel()
        self._attended.discard(run)
        self._saved_gaps.pop(run, None)

    async def _end_in_time(self, measurement: Measurement) -> None:
        await trio.sleep(max(0, measurement.order["ends"] - time.time()))
        if measurement.order["coarse"]:
            # Its owner sees whole seconds, of which the first began at the tick after its start.
            seconds = math.ceil(measurement.order["request"]["duration"])
            await self.next_tick()
            while measurement.public and measurement.public.elapsed / 1e9 < seconds - 0.5:
                await self.next_tick()
        await self._ledger.end(measurement, "its time was up")

    async def _lapse_in_time(self, measurement: Measurement, run: Run) -> None:
        await trio.sleep(max(0, measurement.order["lapses"] - time.time()))
        run.claim.exact = run.claim.exclusive = False
        measurement.about |= {"exact": False, "exclusive": False}
        await self._ledger.counting.call(self._ledger.counting.engine.revise, run.claim)

    async def _end_at_exit(self, measurement: Measurement, run: Run) -> None:
        task = run.claim.scope.task
        assert task
        with suppress(OSError):  # it is gone already, or each tick will have to look
            pidfd = os.pidfd_open(task.pid)
            try:
                if not task.ended():
                    await trio.lowlevel.wait_readable(pidfd)
            finally:
                os.close(pidfd)
        while not task.ended():
            await self.next_tick()
        await self._end_with_target(measurement)

    async def _end_with_target(self, measurement: Measurement) -> None:
        kind = measurement.about["scope"]["kind"]
        escaped = note_escape(measurement)
        await self._ledger.end(measurement, "" if escaped else f"the {kind} ended")
