"""Durations and sizes as people type them."""

from __future__ import annotations

import re

from pmcd.errors import UsageError

_SECONDS = {
    1e-6: "us µs usec microsecond",
    1e-3: "ms msec millisecond",
    1: "s sec second",
    60: "m min minute",
    3600: "h hr hour",
    86400: "d day",
    604800: "w week",
}
_PART = r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*([^\W\d]*)\s*"


def parse_duration(text: str, *, bare: float | None = 1.0) -> float:
    """Seconds, from `10ms`, `1.5 s` or `1h30m`. `bare` is the unit of a number alone, if any."""
    units = {name: factor for factor, names in _SECONDS.items() for name in names.split()}
    cleaned = text.strip().lower()
    parts = re.findall(_PART, cleaned[:100])
    factors = [units.get(unit) or units.get(unit.removesuffix("s")) for _, unit in parts]
    if len(parts) == 1 and not parts[0][1]:
        factors = [bare if float(parts[0][0]) else 1]
    if not parts or None in factors or re.sub(_PART, "", cleaned[:100]) or cleaned[100:]:
        raise UsageError(f"{text!r:.60} is not a duration; write it like 10ms, 1.5s, 5min or 1h30m")
    return sum(float(number) * (f or 0) for (number, _), f in zip(parts, factors, strict=True))


def parse_size(text: str) -> int:
    """Bytes, from `500MB`, `2 GiB` or `2G`. A letter alone is a power of 1,024, as in systemd."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])(i?b?)|b?)", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r:.60} is not a size; write it like 500MB or 2GiB")
    number, prefix, rest = match.groups()
    return int(float(number) * (1000 if rest == "b" else 1024) ** " kmgt".index(prefix or " "))


def format_size(size: float) -> str:
    power = min((max(1, int(size)).bit_length() - 1) // 10, 4)
    return f"{size / 1024**power:.{int(power > 0)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size and (seconds % size == 0 or seconds >= 2 * size):
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds >= 1 or not seconds else f"{seconds * 1000:.3g} ms"
