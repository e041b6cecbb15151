"""Round local times, for an axis."""

from __future__ import annotations

import math
import time

from pmcctl.cli.times import format_time

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_SPACINGS = [
    *(step / 1000 for step in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(step * unit for unit in (1, _MINUTE) for step in (1, 2, 5, 10, 15, 30)),
    *(step * _HOUR for step in (1, 2, 3, 6, 12)),
    *(step * _DAY for step in (1, 2, 7, 14, 28, 91, 364)),
]


def time_ticks(start: float, end: float, most: int) -> dict[float, str]:
    """Labels by Unix time. Each is the true local time there, also after the clocks change."""
    least = (end - start) / max(most, 1)
    spacing = next((s for s in _SPACINGS if s >= least), math.ceil(least / _DAY) * _DAY)
    east = time.localtime(start).tm_gmtoff
    ticks = {}
    for number in range(math.ceil((start + east) / spacing), int((end + east) // spacing) + 1):
        moment = number * spacing - east
        if spacing > _HOUR:  # to stay on the same hours of the day
            moment += east - time.localtime(moment).tm_gmtoff
        if start <= moment <= end:
            ticks[moment] = _label(moment, spacing)
    return ticks


def _label(moment: float, spacing: float) -> str:
    day, clock = format_time(moment, 3 if spacing < 0.1 else int(spacing < 1)).split()
    if spacing < _MINUTE:
        return clock
    return day if spacing >= _DAY or clock == "00:00:00" else clock[:5]
