"""Finds the metrics whose inputs are among a measurement's events, however those were spelled."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from pmcd.events.event import Event, Kind
from pmcd.events.pmu import Pmu
from pmcd.metrics.model import WIDTH, Definition, EventSet
from pmcd.metrics.program import Token, inputs_of
from pmcd.metrics.setting import MODES, Setting, identity, spelled, takes_mode

Bound = dict[str, Any]  # an item of a description's `metrics`


class Matcher:
    def __init__(self, setting: Setting, events: Sequence[Event]) -> None:
        self._setting = setting
        self._events = events
        self._pmus = {encoding.pmu for event in events for encoding in event.encodings}
        self._places: dict[Hashable, int] = {}
        for place, event in enumerate(events):
            self._places.setdefault(identity(event), place)
        self._modes = [m for m in MODES if any(event.mode == m for event in events)] or ["uk"]
        self._found: dict[str, Bound] = {}

    def metrics(self) -> list[Bound]:
        """The vendor's as they were asked for, then the rest in the order of their first inputs."""
        return sorted(
            self._found.values(),
            key=lambda metric: -1 if "vendor" in metric else inputs_of(metric["program"])[0],
        )

    def match(self, sets: Iterable[EventSet]) -> None:
        """Of metrics with one name, the last set's first that has its inputs is taken."""
        parts = [part for event_set in reversed(list(sets)) for part in event_set.parts]
        placed = [(part, self._setting.cores(part.conditions)) for part in parts]
        for optional in (False, True):
            for part, cores in placed:
                own = [metric for metric in part.metrics if metric.optional == optional]
                for metric, core, mode in product(own, cores, self._modes):
                    inputs = list(self._present(metric, mode, core))
                    if len(inputs) == len(metric.inputs):
                        self.bind(metric, inputs, mode, core)

    def bind(
        self, metric: Definition, inputs: list[Event], mode: str, core: Pmu | None, **more: object
    ) -> None:
        """`inputs` are the metric's own, and each is equal to one of the events."""
        width = self._setting.width(core) if WIDTH in metric.program else 1.0
        if width is None:
            return
        program: list[Token] = []
        places = [self._places[identity(event)] for event in inputs]
        for token in metric.program:
            if isinstance(token, int):
                program.append(place := places[token])
                # A raw code lacks the scale that its name has.
                if (factor := inputs[token].scale / self._events[place].scale) != 1:
                    program += [factor, "*"]
            else:
                program.append(width if token == WIDTH else token)
        mode *= any(map(takes_mode, metric.inputs, inputs))
        mode *= all(event.mode in ("", mode) for event in inputs)
        name = f"{core.name}/{metric.name}/{mode}" if core else f"{metric.name}:{mode}".rstrip(":")
        # By their text, since the input 1 equals the number 1.0.
        others = (m["program"] for m in self._found.values() if m["program"] == program)
        if not metric.optional or all(str(other) != str(program) for other in others):
            bound = {"name": name, "unit": metric.unit, "program": program}
            self._found.setdefault(name, bound | more)

    def _present(self, metric: Definition, mode: str, core: Pmu | None) -> Iterator[Event]:
        """Its inputs, up to the first that is not counted."""
        for spec in metric.inputs:
            event = self._meaning(spec, "", core)
            if event and takes_mode(spec, event):
                event = self._meaning(spec, mode, core)
            if not event or event.unavailable or identity(event) not in self._places:
                return
            if core and event.kind is not Kind.CORE:  # some cores' count against the whole's
                return
            yield event

    def _meaning(self, spec: str, mode: str, core: Pmu | None) -> Event | None:
        return self._setting.catalogue.meaning(
            spelled(spec, mode, core), self._pmus, tracepoints=self._setting.tracepoints
        )
