"""A PMU of the `status` reply, in one line."""

from __future__ import annotations

from typing import Any


def pmu_line(pmu: dict[str, Any]) -> str:
    if not (pmu["resident"] or pmu["turns"] or pmu["unplaced"]):
        return ""
    parts = [f"{pmu['resident']} always on"]
    parts += [f"{pmu['turns']} groups taking turns"] * bool(pmu["turns"])
    parts += [f"{pmu['unplaced']} without room"] * bool(pmu["unplaced"])
    parts += [f"{pmu['starved']} starved by other tools"] * bool(pmu["starved"])
    crowding = f" (only {pmu['usable']} usable: {pmu['crowding']})" * bool(pmu["crowding"])
    return f"{pmu['pmu']}: {pmu['counters']} counters{crowding}; events: {', '.join(parts)}"
