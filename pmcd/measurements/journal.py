"""What is waiting to go to the store, and the documents that measurements are saved as."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import trio

from pmcd.errors import Error
from pmcd.gaps import GapLog
from pmcd.history.store import Batch, Store
from pmcd.measurements.bridge import anchored
from pmcd.measurements.checkpoint import Checkpoint, newest
from pmcd.measurements.measurement import Measurement, Run
from pmcd.measurements.mend import mend
from pmcd.protocol.table import split, table_size

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, store: Store, state_dir: Path, *, anchoring: bool) -> None:
        self._anchoring = anchoring
        self.store = store
        self.batch = Batch()
        self.trouble = ""  # why the last write failed
        self._folder = state_dir / "running"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._turn = trio.Lock()
        self._thread = trio.CapacityLimiter(1)
        self._saving: list[Run] = []  # whose documents are in the batch
        self._failing_since: dict[int, float] = {}
        self._written_at = self._failed_at = time.time()
        self.holed: set[int] = set()  # series that have lost rows to the disk

    def checkpoints(self, measurement: Measurement) -> tuple[Checkpoint, ...]:
        """Blocks."""
        return tuple(map(Checkpoint, self._paths(measurement)))

    def drop_checkpoints(self, measurement: Measurement) -> None:
        for path in self._paths(measurement):
            path.unlink(missing_ok=True)

    def sweep(self, running: Iterable[Measurement]) -> None:
        """Removes the checkpoints that a crash left behind."""
        in_use = {path for measurement in running for path in self._paths(measurement)}
        for path in set(self._folder.iterdir()) - in_use:
            path.unlink()

    def save(self, measurement: Measurement, *, running: bool) -> None:
        """With the next flush. A `running` one is resumed by the next daemon."""
        run = measurement.run
        if run:
            self._saving.append(run)
        if run and self._anchoring:
            measurement.order["anchored"] = anchored(measurement, run)
        chains = run.recorder.chains if run and run.recorder else {}
        self.batch.save[measurement.key] = {
            "owner": measurement.owner,
            "about": measurement.about,
            "classes": measurement.classes,
            "order": measurement.order,
            "running": running,
            "why_ended": measurement.why_ended,
            "stopped": measurement.stopped,
            "table": measurement.total(),
            "public": b"".join(t.pack() for t in (measurement.public, measurement.at_tick) if t),
            "gaps": measurement.gaps.all(),
            "public_gaps": measurement.public_gaps.all(),
            "chains": {
                name: chain | {"holed": not self.holed.isdisjoint(chain["series"])}
                for name, chain in chains.items()
            },
        }

    def forget(self, key: tuple[int, str]) -> None:
        self.batch.save.pop(key, None)
        self.batch.delete.append(key)

    async def remove(self, measurement: Measurement) -> None:
        """Deletes a stopped measurement with its history, or raises and leaves both."""
        key = measurement.key
        self.forget(key)
        self.batch.remove.append(key)
        try:
            await self.flush(durable=True)
        except Error:
            self.batch.remove.remove(key)
            self.save(measurement, running=False)
            raise

    def load(self) -> list[tuple[Measurement, bool]]:
        """Each saved measurement, and whether it was running. Blocks."""
        restored = []
        for (owner, name), saved in self.store.saved().items():
            failure = f"the saved measurement {name!r} of user {owner} cannot be read"
            with self.store.damage.containing((owner, name), failure):
                restored.append((self._restore(saved), saved["running"]))
        return restored

    async def flush(self, *, durable: bool = False) -> None:
        """Raises if the disk fails. Documents then wait for the next try, and rows become a gap.

        Another task's flush may take the caller's changes. So the batch says whether it must be
        durable, and one that fails hands all but its rows on to the next.
        """
        self.batch.durable |= durable
        with trio.CancelScope(shield=True):
            async with self._turn:
                batch, self.batch = self.batch, Batch()
                runs, self._saving = self._saving, []
                if batch == Batch(durable=batch.durable):
                    return
                now = time.time()
                for series, since in self._failing_since.items():
                    gap = {"from": since, "to": self._failed_at, "reason": self.trouble}
                    batch.gaps.setdefault(series, []).append(gap)
                try:
                    await trio.to_thread.run_sync(self.store.write, batch, limiter=self._thread)
                except Error as error:
                    self._note_failure(batch, error, now)
                    raise
                finally:  # on a failing disk, a total is worth more than a history that adds up
                    for run in runs:
                        run.journaled = True
                if self.trouble:
                    log.warning("the store can be written again")
                self._failing_since, self.trouble, self._written_at = {}, "", now

    async def maintain(self) -> bool:
        """One short piece of the store's upkeep. True if there is more."""
        async with self._turn:
            return await trio.to_thread.run_sync(
                self.store.maintain, time.time(), limiter=self._thread
            )

    def _note_failure(self, batch: Batch, error: Error, now: float) -> None:
        if not self.trouble:
            log.error("%s; counting goes on, but history has a gap", error)
            self.trouble = str(error)
        self._failed_at = now
        for series in batch.rows:
            self._failing_since.setdefault(series, self._written_at)
        self.holed.update(batch.rows)
        waiting = self.batch
        waiting.save = {
            k: v for k, v in batch.save.items() if k not in waiting.delete
        } | waiting.save
        waiting.delete += batch.delete
        waiting.remove += batch.remove
        waiting.ended += batch.ended
        waiting.durable |= batch.durable

    def _paths(self, measurement: Measurement) -> list[Path]:
        return [self._folder / f"{measurement.about['id']}.{kind}" for kind in ("total", "public")]

    def _restore(self, saved: dict[str, Any]) -> Measurement:
        measurement = Measurement(
            saved["owner"],
            saved["about"],
            saved["classes"],
            saved["order"],
            kept=True,
            final=saved["table"],
            gaps=GapLog(saved["gaps"]),
            public_gaps=GapLog(saved["public_gaps"]),
            why_ended=saved["why_ended"],
            stopped=saved["stopped"],
        )
        public, size = saved["public"], table_size(len(measurement.classes), 0)
        if saved["running"]:
            total_path, public_path = self._paths(measurement)
            measurement.final = newest(total_path, measurement.final, len(measurement.final))
            public = public and newest(public_path, public, 2 * size)
        if public:
            measurement.public, *ticked = map(measurement.table, split(public, size))
            measurement.at_tick = ticked[0] if ticked else None
        checkpointed = measurement.public
        try:
            mend(measurement, saved["chains"], self.store, self.batch)
        except Error as error:
            log.error("%s: its last intervals cannot be recovered: %s", measurement.label, error)
        # After a power cut, the files may each have been cut off at a different time.
        total = measurement.table(measurement.final)
        if (
            measurement.public is not checkpointed
            or (measurement.at_tick or total).elapsed > total.elapsed
        ):
            measurement.at_tick = total.select(range(len(total.sums)), per_cpu=False)
        return measurement
