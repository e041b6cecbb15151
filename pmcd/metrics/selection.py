"""What a request counts: its specs, its sets' events and its metrics' inputs, with the metrics."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pmcd.errors import Denied, Error, SpecError, Unavailable, UsageError
from pmcd.events.event import Event, Kind
from pmcd.events.masks import Masks
from pmcd.events.pmu import Pmu
from pmcd.events.spec import parse_spec, quote
from pmcd.metrics.folders import built_in, built_in_for_one
from pmcd.metrics.matching import Bound, Matcher
from pmcd.metrics.model import WIDTH, Definition, EventSet, Part, layered, plain_unit
from pmcd.metrics.program import VENDOR_SET
from pmcd.metrics.setting import MODES, Setting, identity, spelled, takes_mode

if TYPE_CHECKING:
    from pmcd.metrics.vendor import Choice, VendorMetrics

Bundles = list[tuple[Event, ...]]


class Outcome(NamedTuple):
    """One of the vendor's metrics: with its events, or with the reason why it has none."""

    definition: Definition
    core: Pmu | None
    inputs: list[Event]
    failure: Error | None = None


class Selector:
    """`countable` narrows an event to what the caller may count, or raises Denied. A set also
    leaves out the events for which `misplaced` gives a reason."""

    def __init__(
        self,
        setting: Setting,
        own_sets: Sequence[EventSet] = (),
        countable: Callable[[Event], Event] = lambda event: event,
        misplaced: Callable[[Event], str] = lambda event: "",
    ) -> None:
        self._setting = setting
        self._countable = countable
        self._misplaced = misplaced
        self._resolved: dict[str, Event | Error] = {}
        self._added_sets = [*setting.catalogue.sets, *own_sets]

    @cached_property
    def sets(self) -> Mapping[str, EventSet]:
        return layered(built_in(), self._added_sets)

    @cached_property
    def vendor(self) -> VendorMetrics:
        from pmcd.metrics.vendor import VendorMetrics

        return VendorMetrics(self._setting, self._resolve)

    def select(
        self, specs: Sequence[str], masks: Masks | None = None, asked: Sequence[Definition] = ()
    ) -> tuple[Bundles, list[Bound]]:
        """A set with nothing that the machine can count stays, as one unavailable event."""
        catalogue, tracepoints = self._setting.catalogue, self._setting.tracepoints
        named = [
            tuple(map(self._countable, bundle))
            for bundle in catalogue.resolve(specs, masks=masks, tracepoints=tracepoints)
        ]
        seen = {identity(event) for bundle in named for event in bundle}
        bundles: Bundles = []
        outcomes: list[Outcome] = []

        def add(events: Sequence[Event]) -> None:
            for event in events:
                if identity(event) not in seen:
                    seen.add(identity(event))
                    bundles.append((event,))

        for bundle in named:
            if not any(event.spec.startswith("@") for event in bundle):
                bundles.append(bundle)
            elif len(bundle) > 1:
                raise SpecError("a set cannot stand in a {group}; put it outside the braces")
            else:
                try:
                    if bundle[0].spec.lower().startswith(VENDOR_SET):
                        outcomes += (own := self._vendor_set(bundle[0].spec))
                        add([event for outcome in own for event in outcome.inputs])
                    else:
                        add(self.expand(bundle[0].spec))
                except Unavailable as error:
                    bundles.append((bundle[0]._replace(unavailable=str(error)),))
        chosen = []
        for metric in asked:
            chosen.append(self._inputs_asked(metric, seen))
            add(chosen[-1][0])
        events = [event for bundle in bundles for event in bundle]
        matcher = Matcher(self._setting, events)
        for metric, core, inputs, failure in outcomes:
            pairs = zip(metric.inputs, inputs, strict=True)
            mode = next((event.mode for spec, event in pairs if takes_mode(spec, event)), "")
            reason = {"reason": str(failure)} if failure else {}
            matcher.bind(metric, inputs, mode, core, vendor=True, **reason)
        for metric, (inputs, mode) in zip(asked, chosen, strict=True):
            matcher.bind(metric, inputs, mode, None)
        lone = len(events) == 1 and not self._added_sets
        matcher.match((built_in_for_one(events[0].kind) if lone else self.sets).values())
        return bundles, matcher.metrics()

    def outcome(self, choice: Choice, mode: str | None = None) -> Outcome:
        try:
            definition = self.vendor.define(choice)
            modes = [mode] if mode else MODES[:2]
            # A formula such as `cycles:k / cycles` would mean something else in another mode.
            if any(parse_spec(spec).mods.mode for spec in definition.inputs):
                if modes[0] != "uk":
                    raise Unavailable(f"it has modes of its own, and cannot take :{mode}")
                modes = ["uk"]
            inputs = self._together(definition.inputs, modes, None)
            return Outcome(definition, choice.core, inputs)
        except (Denied, SpecError, Unavailable) as error:
            nothing = Definition(choice.metric.name, plain_unit(choice.metric.unit), (), ())
            return Outcome(nothing, choice.core, [], error)

    def _vendor_set(self, text: str) -> list[Outcome]:
        """`@vendor.NAME[:MODE]`. If none of its metrics can be counted, it raises the reason."""
        spec = parse_spec(text)
        name = spec.body[len(VENDOR_SET) :]
        if spec.mods.masks():
            raise SpecError(f"{quote(name)}: a metric takes a mode, but no mask, invert or edge")
        outcomes = [self.outcome(choice, spec.mods.mode) for choice in self.vendor.named(name)]
        if all(outcome.failure for outcome in outcomes):
            first = outcomes[0]
            kind = Denied if isinstance(first.failure, Denied) else Unavailable
            rest = ", nor can the rest" if len(outcomes) > 1 else ""
            raise kind(
                f"the metric {first.definition.name} cannot be counted{rest}: {first.failure}"
            )
        return outcomes

    def expand(self, text: str) -> list[Event]:
        """The events of `@NAME[:MODE]` that can be counted. With none, it raises the reason."""
        spec = parse_spec(text)
        event_set, mode = self.sets.get(spec.body[1:].lower()), spec.mods.mode
        if event_set is None:
            known = " ".join(f"@{name}" for name in sorted(self.sets))
            raise SpecError(f"there is no set {quote(spec.body)}; there are {known}")
        if spec.mods.masks():
            raise SpecError(f"{quote(text)}: a set takes a mode, but no mask, invert or edge")
        found: dict[Hashable, Event] = {}
        failures: list[Error] = []
        served: set[tuple[str, Pmu | None]] = set()
        for part, core, name, specs in self._wishes(event_set):
            if not name or (name, core) not in served:
                try:
                    events = self._together(specs, [mode] if mode else MODES[:2], core)
                except (Denied, SpecError, Unavailable) as error:
                    failures.append(error)
                    continue
                served.add((name, core))
                for wanted, event in zip(specs, events, strict=True):
                    label = part.labels.get(wanted)
                    shown = _labelled(event, label, core) if label else event
                    found.setdefault(identity(event), shown)
        if not found:
            raise self._why_empty(text, event_set, failures)
        if mode and mode != "uk" and not any(event.mode for event in found.values()):
            raise SpecError(
                f"{quote(text)}: its events cannot tell the modes apart; count {spec.body}"
            )
        return list(found.values())

    def _wishes(self, event_set: EventSet) -> Iterator[tuple[Part, Pmu | None, str, Sequence[str]]]:
        """Each event alone, and each metric's name and inputs: those are of use only together."""
        for part in event_set.parts:
            cores = self._setting.cores(part.conditions)
            for core in [None] if None in cores else cores:
                yield from ((part, core, "", [spec]) for spec in part.events)
                wide = self._setting.width(core)
                for metric in part.metrics:
                    if not metric.optional and (wide or WIDTH not in metric.program):
                        yield part, core, metric.name, metric.inputs

    def _together(
        self, specs: Sequence[str], modes: Sequence[str], core: Pmu | None
    ) -> list[Event]:
        """In the first of the modes in which all can be counted."""
        try:
            events = [self._input(spec, modes[0], core) for spec in specs]
            for event in events:
                if why := event.unavailable or self._misplaced(event):
                    raise Unavailable(why)
            return events
        except (Denied, Unavailable):
            if len(modes) == 1:
                raise
        return self._together(specs, modes[1:], core)

    def _inputs_asked(self, metric: Definition, seen: set[Hashable]) -> tuple[list[Event], str]:
        """In the mode that adds the fewest events, and of those the widest."""
        if WIDTH in metric.program and not self._setting.width(None):
            raise Unavailable(f"the metric {metric.name}: this CPU does not tell its {WIDTH}")
        choices, failures = [], []
        for mode in MODES:
            try:
                events = [self._input(spec, mode, None) for spec in metric.inputs]
            except (Denied, SpecError) as error:
                failures.append(error)
                continue
            if mode != "k" or any(identity(event) in seen for event in events if event.mode):
                choices.append((events, mode))
        if not choices:
            hint = ". Its events need one mode in common, unless you write one after each"
            hint *= len(failures) > 1 and type(failures[0]) is not type(failures[1])
            raise type(failures[0])(f"the metric {metric.name}: {failures[0]}{hint}")

        def cost(choice: tuple[list[Event], str]) -> tuple[int, int]:
            events = choice[0]
            return sum(bool(e.unavailable) for e in events), sum(
                identity(e) not in seen for e in events
            )

        return min(choices, key=cost)

    def _input(self, spec: str, mode: str, core: Pmu | None) -> Event:
        event = self._resolve(spelled(spec, "", core))
        if takes_mode(spec, event):
            event = self._resolve(spelled(spec, mode, core))._replace(spec=event.spec)
        return self._countable(event)

    def _resolve(self, spec: str) -> Event:
        if spec not in self._resolved:
            try:
                bundles = self._setting.catalogue.resolve(
                    [spec], tracepoints=self._setting.tracepoints
                )
                if len(bundles) != 1:
                    raise UsageError(f"{quote(spec)} is not one event; name each event")
                self._resolved[spec] = bundles[0][0]
            except (Denied, SpecError) as error:
                self._resolved[spec] = error
        if isinstance(result := self._resolved[spec], Error):
            raise result
        return result

    def _why_empty(self, text: str, event_set: EventSet, failures: list[Error]) -> Error:
        machine = self._setting.catalogue.machine
        for failure in failures:
            if isinstance(failure, Denied):
                return Denied(f"you may count nothing of {text}: {failure}")
        if failures:
            telling = next((f for f in failures if isinstance(f, Unavailable)), failures[0])
            return Unavailable(f"none of its events can be counted: {telling}")
        if why := machine.no_pmu_reason():
            return Unavailable(f"this machine exposes no hardware counters: {why}")
        return Unavailable(
            f"it has no events for {machine.model or 'this CPU'} in this scope; a file "
            f"{event_set.name}.toml of your own can add some, as docs/metrics.md shows"
        )


def _labelled(event: Event, label: str, core: Pmu | None) -> Event:
    """A raw code, shown by the name that its set has for it."""
    if event.kind not in (Kind.CORE, Kind.UNCORE):
        return event
    name, spec = spelled(label, event.mode, core), spelled(label, "", core)
    return event._replace(name=name, spec=spec, native=event.spec, unlabelled=event.name)
