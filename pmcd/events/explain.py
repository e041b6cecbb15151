"""What `pmcctl explain` shows of an event."""

from __future__ import annotations

from typing import Any

from pmcd.events.event import Encoding, Event
from pmcd.linux.cpulist import format_cpus


def explain(event: Event) -> dict[str, Any]:
    """One item of the `events` list of `explain --json`. Every value is JSON-safe."""
    return {
        "event": event.spec,
        "name": event.name,
        "kind": event.kind.value,
        "description": event.description,
        "origin": event.origin,
        "native": event.native,
        "portable": event.portable,
        "unit": event.unit,
        "scale": event.scale,
        "level": event.level,
        "unavailable": event.unavailable or None,
        "encodings": [_encoding(encoding) for encoding in event.encodings],
    }


def _encoding(encoding: Encoding) -> dict[str, Any]:
    return {
        "pmu": encoding.pmu,
        "type": encoding.type,
        "config": encoding.config,
        "config1": encoding.config1,
        "config2": encoding.config2,
        "config3": encoding.config3,
        "bp_type": encoding.bp_type,
        "exclude_user": encoding.exclude_user,
        "exclude_kernel": encoding.exclude_kernel,
        "exclude_hv": encoding.exclude_hv,
        "exclude_guest": encoding.exclude_guest,
        "code": encoding.code,
        "cpus": None if encoding.cpus is None else format_cpus(encoding.cpus),
        "leader": _encoding(encoding.leader) if encoding.leader else None,
    }
