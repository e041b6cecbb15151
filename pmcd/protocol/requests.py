"""The requests, and the types of their fields. Every field is optional."""

from __future__ import annotations

import re
from typing import Any

from pmcd.errors import ProtocolError, UsageError
from pmcd.protocol.frames import VERSION

Fields = dict[str, tuple[type, ...]]

SHORTEST_INTERVAL = 0.001
LONGEST_INTERVAL = 7 * 86400
_NAME = re.compile(r"\w[\w.@:+=-]{0,63}")
_NUMBER = (int, float)
_ITEMS: Fields = {
    "events": (str,),
    "cpus": (int,),
    "masks": (str, type(None)),
    "offsets": (int,),
    "tables": (bytes,),
}
_MEASUREMENT: Fields = {"name": (str,), "id": (int,)}
_FLAGS = ("attached", "exec", "private", "exact", "exclusive", "patient")

REQUESTS: dict[str, Fields] = {
    "start": {
        "events": (list,),
        "masks": (list,),
        "sets": (list,),
        "metrics": (list,),
        "name": (str,),
        "cpus": (list,),
        "pid": (int,),
        "tid": (int,),
        "cgroup": (str,),
        "duration": _NUMBER,
        "record": _NUMBER,
        **dict.fromkeys(_FLAGS, (bool,)),
    },
    "read": {**_MEASUREMENT, "fresh": (bool,), "describe": (bool,), "public": (bool,)},
    "stop": {**_MEASUREMENT, "all": (bool,)},
    "rm": _MEASUREMENT,
    "watch": {
        **_MEASUREMENT,
        "interval": _NUMBER,
        "latency": _NUMBER,
        "count": (int,),
        "from_start": (bool,),
    },
    "feed": {**_MEASUREMENT, "interval": _NUMBER, "latency": _NUMBER, "totals": (bool,)},
    "history": {
        "name": (str,),
        **dict.fromkeys(("since", "until", "step"), _NUMBER),
        "fit": (int,),
        "offsets": (list,),
        "total": (bool,),
        "per_cpu": (bool,),
    },
    "runs": {"name": (str,), "tables": (list,)},
    "reserve": {},
    "list": {"pattern": (str,), "all": (bool,)},
    "status": {"public": (bool,)},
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
            raise UsageError(
                f"{op}: {name} must hold only values of type {_ITEMS[name][0].__name__}"
            )
    return str(op)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name := name.strip()):
        raise UsageError(
            f"{name!r:.80} is not a name: use up to 64 letters, digits and _.@:+=- and begin "
            "with a letter or digit"
        )
    return name


def check_interval(seconds: float) -> int:
    """Returns it in nanoseconds, rounded to a microsecond."""
    if not SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL:
        raise UsageError(f"an interval must be from 1ms to 7 days, not {seconds:g} s")
    return round(seconds * 1e6) * 1000
