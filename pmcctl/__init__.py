"""The client library of pmcd. See docs/library.md."""

from pmcctl.client import Client
from pmcctl.measurement import Measurement
from pmcctl.snapshot import Count, Snapshot
from pmcd.errors import (
    Busy,
    DaemonGone,
    Denied,
    Error,
    NotFound,
    OverLimit,
    ProtocolError,
    SpecError,
    Unavailable,
    UsageError,
)

__all__ = [
    "Busy",
    "Client",
    "Count",
    "DaemonGone",
    "Denied",
    "Error",
    "Measurement",
    "NotFound",
    "OverLimit",
    "ProtocolError",
    "Snapshot",
    "SpecError",
    "Unavailable",
    "UsageError",
]
