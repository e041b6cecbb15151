"""The kernel's units, as Prometheus's base units."""

from __future__ import annotations

_UNITS = {
    "seconds": {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "msec": 1e-3, "s": 1, "seconds": 1},
    "joules": {"uj": 1e-6, "mj": 1e-3, "mjoules": 1e-3, "j": 1, "joules": 1},
    "bytes": {
        **{"b": 1, "byte": 1, "bytes": 1},
        **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmg", 1)},
        **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmg", 1)},
    },
    "watts": {"mwatts": 1e-3, "w": 1, "watts": 1},
}


def base_unit(unit: str) -> tuple[str, float]:
    """The base unit and the factor to it. A plain count, or an unknown unit, has no name."""
    key = unit.strip().lower()
    return next(((base, known[key]) for base, known in _UNITS.items() if key in known), ("", 1))
