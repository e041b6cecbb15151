"""Puts the daemon together, runs it, and takes it apart."""

from __future__ import annotations

import gc
import logging
import math
import os
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import trio

from pmcd.config import Config
from pmcd.engine.engine import Engine
from pmcd.errors import Error
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
from pmcd.history.store import Store
from pmcd.linux import systemd
from pmcd.linux.topology import Topology
from pmcd.measurements.counting import Counting
from pmcd.measurements.journal import Journal
from pmcd.measurements.keeper import Keeper
from pmcd.measurements.ledger import Ledger
from pmcd.measurements.orders import Orders
from pmcd.measurements.resume import resume_all
from pmcd.measurements.standing import Standing
from pmcd.native._loop import lib
from pmcd.perf.attributes import probe
from pmcd.perf.cycles import CycleRate
from pmcd.perf.heirlooms import Heirlooms
from pmcd.perf.kernel import Kernel
from pmcd.problems import Problems
from pmcd.server.connections import Connections
from pmcd.server.session import Service

log = logging.getLogger(__name__)

PRIVATE_IDLE_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Setting:
    machine: Machine
    listener: socket.socket
    socket_path: Path
    state_dir: Path
    private: bool
    load_config: Callable[[], Config]
    on_ready: Callable[[], None]
    procfs: Path = Path("/proc")


def run(setting: Setting, config: Config, store: Store) -> None:
    # A worker thread that is planning must not hold up trio's for the usual 5 ms at a time.
    sys.setswitchinterval(0.0005)
    lib.pmc_tame_malloc()
    trio.run(_Daemon(setting, config, store).run)


class _Daemon:
    def __init__(self, setting: Setting, config: Config, store: Store) -> None:
        born = time.time()
        self._setting = setting
        topology = Topology(setting.machine.sysfs or Path("/sys"))
        if allowed := os.sched_getaffinity(0) - topology.isolated:
            os.sched_setaffinity(0, allowed)  # before any thread is made, so all inherit it
        self._kernel = Kernel(
            setting.procfs, Heirlooms(_perf_descriptors(), storing=systemd.has_store())
        )
        self._quiet_cpus = topology.online() - topology.isolated
        catalogue = self._catalogue(config)
        self._engine = Engine(self._kernel, catalogue, topology)
        orders = Orders(catalogue, self._kernel, topology, CycleRate())
        ledger = Ledger(
            orders,
            Counting(self._engine, Problems()),
            Journal(store, setting.state_dir, anchoring=systemd.has_store()),
        )
        self._service = Service(
            config,
            ledger,
            Keeper(ledger),
            setting.socket_path,
            setting.state_dir,
            setting.private,
            born,
        )
        self._standing = Standing(ledger, config.policy)
        self._idle = trio.CancelScope()

    async def run(self) -> None:
        service = self._service
        signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        with trio.open_signal_receiver(*signals) as received:
            try:
                await trio.to_thread.run_sync(self._kernel.learn_powers)
                await resume_all(service.ledger, service.config.policy)
                await self._keep_standing()
                gc.freeze()  # what start-up made lives for good, and need not be scanned again
                with self._idle:
                    async with trio.open_nursery() as nursery:
                        connections = Connections(service, self._note_activity)
                        nursery.start_soon(service.keeper.run)
                        nursery.start_soon(self._standing.follow_cgroups)
                        nursery.start_soon(connections.serve, self._setting.listener)
                        nursery.start_soon(self._watch_ledger)
                        nursery.start_soon(_feed_watchdog)
                        self._setting.on_ready()
                        async for number in received:
                            if number != signal.SIGHUP:
                                break
                            await self._reload()
                        nursery.cancel_scope.cancel()
            finally:
                systemd.notify("STOPPING=1")
                await service.ledger.shut_down()
                await service.ledger.counting.call(self._engine.lanes.close)

    def _catalogue(self, config: Config) -> Catalogue:
        return Catalogue(
            self._setting.machine,
            json_dir=config.event_json,
            aliases=config.aliases,
            probe=partial(probe, quiet=self._quiet_cpus),
        )

    async def _keep_standing(self) -> None:
        config = self._service.config
        for warning in config.warnings:
            log.warning("%s", warning)
        await self._standing.configure(config.policy, config.standing)

    async def _reload(self) -> None:
        service, ledger = self._service, self._service.ledger
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = await trio.to_thread.run_sync(self._setting.load_config)
        except Error as error:
            service.bad_config = f"the last reload failed, so the old settings stay: {error}"
            log.error("%s", service.bad_config)
        else:
            service.reconfigure(config)
            service.bad_config = ""
            ledger.orders = replace(ledger.orders, catalogue=self._catalogue(config))
            ledger.journal.store.retention = config.retention
            await self._keep_standing()
            log.info("reloaded the configuration")
        systemd.notify("READY=1")

    async def _watch_ledger(self) -> None:
        while True:
            self._note_activity()
            await self._service.ledger.changed.wait()

    def _note_activity(self) -> None:
        """A private daemon ends once it has had nothing to do for a while."""
        service = self._service
        if service.private:
            busy = service.connections or service.ledger.running
            self._idle.deadline = math.inf if busy else trio.current_time() + PRIVATE_IDLE_SECONDS


def _perf_descriptors() -> list[tuple[str, int]]:
    passed = systemd.passed_descriptors()
    return [(name, fd) for name, fd in passed if not stat.S_ISSOCK(os.fstat(fd).st_mode)]


async def _feed_watchdog() -> None:
    while seconds := systemd.watchdog_seconds():
        systemd.notify("WATCHDOG=1")
        await trio.sleep(seconds / 2)
