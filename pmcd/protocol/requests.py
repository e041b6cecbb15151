"""The requests, and the types of their fields. Every field is optional."""

from __future__ import annotations

from typing import Any

from pmcd.errors import ProtocolError, UsageError
from pmcd.protocol.frames import VERSION

Fields = dict[str, tuple[type, ...]]

_NUMBER = (int, float)
_ITEMS = {"events": (str,), "cpus": (int,), "masks": (str, type(None))}
_MEASUREMENT: Fields = {"name": (str,), "id": (int,)}
_FLAGS = ("attached", "exec", "private", "exact", "exclusive", "patient")

REQUESTS: dict[str, Fields] = {
    "start": {
        "events": (list,),
        "masks": (list,),
        "name": (str,),
        "cpus": (list,),
        "pid": (int,),
        "tid": (int,),
        "cgroup": (str,),
        "duration": _NUMBER,
        **dict.fromkeys(_FLAGS, (bool,)),
    },
    "read": {**_MEASUREMENT, "fresh": (bool,)},
    "stop": _MEASUREMENT,
    "rm": _MEASUREMENT,
    "watch": {
        **_MEASUREMENT,
        "interval": _NUMBER,
        "latency": _NUMBER,
        "count": (int,),
        "from_start": (bool,),
    },
    "reserve": {},
    "list": {"pattern": (str,), "all": (bool,)},
    "status": {},
    "machine": {},
}


def check(message: dict[str, Any]) -> str:
    """Returns a request's op. A nil field counts as left out, and is removed."""
    version, op = message.pop("v", None), message.pop("op", None)
    if version != VERSION:
        raise ProtocolError(
            f"this daemon speaks protocol {VERSION}, not {version!r:.20}; use the pmcctl that "
            "came with it"
        )
    fields = REQUESTS.get(op) if isinstance(op, str) else None
    if fields is None:
        raise UsageError(f"unknown op {op!r:.40}; there are {', '.join(REQUESTS)}")
    for name, value in list(message.items()):
        if value is None:
            del message[name]
        elif name not in fields:
            raise UsageError(f"{op} has no field {name!r:.40}")
        elif type(value) not in fields[name] or value != value:
            raise UsageError(f"{op}: {name} must be of type {fields[name][-1].__name__}")
        elif name in _ITEMS and any(type(item) not in _ITEMS[name] for item in value):
            raise UsageError(f"{op}: {name} must hold only values of type {_ITEMS[name][0].__name__}")
    return str(op)
