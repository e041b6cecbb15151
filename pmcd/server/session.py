"""What a request's handler has at hand."""

from __future__ import annotations

import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import trio

from pmcd.access import Caller
from pmcd.config import Config
from pmcd.measurements.keeper import Keeper
from pmcd.measurements.ledger import Ledger
from pmcd.measurements.measurement import Measurement
from pmcd.perf.feed import Feed
from pmcd.server.wire import Wire

T = TypeVar("T")
Message = dict[str, Any]


@dataclass(slots=True)
class Service:
    """The daemon's parts that all connections share."""

    config: Config
    ledger: Ledger
    keeper: Keeper
    socket_path: Path
    state_dir: Path
    private: bool
    born: float  # in Unix time
    connections: Counter[int] = field(default_factory=Counter)  # by user
    bad_config: str = ""
    streams: set[Session] = field(default_factory=set)
    rests: dict[int, float] = field(default_factory=dict)  # until when a user's reads wait
    threads: defaultdict[int, trio.CapacityLimiter] = field(
        default_factory=lambda: defaultdict(lambda: trio.CapacityLimiter(2))
    )
    feeds: dict[Hashable, Feed] = field(default_factory=dict)

    def reconfigure(self, config: Config) -> None:
        """Streams whose callers' rights may have changed are cut, and must be asked for anew."""
        self.config, policy = config, config.policy
        for session in self.streams:
            caller = session.caller
            if (caller.policy.group, caller.rights) != (
                policy.group,
                policy.columns[caller.column],
            ):
                with suppress(OSError):
                    session.wire.socket.shutdown(socket.SHUT_RDWR)


@dataclass(eq=False, slots=True)
class Session:
    service: Service
    wire: Wire
    caller: Caller
    attached: list[Measurement] = field(default_factory=list)

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger

    async def in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        """Each user has threads of their own, and cannot keep anyone else waiting for one."""
        limiter = self.service.threads[self.caller.uid]
        return await trio.to_thread.run_sync(function, *arguments, limiter=limiter)
