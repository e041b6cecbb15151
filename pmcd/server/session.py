"""What a request's handler has at hand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pmcd.access import Caller
from pmcd.config import Config
from pmcd.counting.feed import Feed
from pmcd.ledger.keeper import Keeper
from pmcd.ledger.ledger import Ledger
from pmcd.ledger.measurement import Measurement
from pmcd.server.wire import Wire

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
    born: tuple[float, int, int]  # Unix time, steady nanoseconds and the cycle counter
    connections: Counter[int] = field(default_factory=Counter)  # by user
    problems: dict[str, str] = field(default_factory=dict)  # of standing measurements, by name
    bad_config: str = ""
    feeds: dict[Hashable, Feed] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Session:
    service: Service
    wire: Wire
    caller: Caller
    attached: list[Measurement] = field(default_factory=list)

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger
