"""The vendor's metrics and metric groups, from the event JSON. `-M NAME` is `@vendor.NAME`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pmcd.errors import Error, SpecError, Unavailable
from pmcd.events.event import Event, Kind
from pmcd.events.eventjson import JsonMetric
from pmcd.events.globs import nearest
from pmcd.events.pmu import Pmu
from pmcd.events.spec import quote
from pmcd.metrics.expression import apply, compile_formula
from pmcd.metrics.literals import is_cpu, literal
from pmcd.metrics.model import Definition, check_spec, definition_of, plain_unit
from pmcd.metrics.program import SECONDS, Terms
from pmcd.metrics.setting import Setting, spelled

# A formula that comes to a constant still needs an event, to say when there is a value.
_NOTHING_OF_A_CLOCK: Terms = (("cpu-clock",), 0.0, "*")


class Choice(NamedTuple):
    metric: JsonMetric
    core: Pmu | None  # the kind of core that it is for, on a hybrid CPU


class VendorMetrics:
    """`resolve` gives the one event of a spec, or raises."""

    def __init__(self, setting: Setting, resolve: Callable[[str], Event]) -> None:
        json, pmus = setting.catalogue.json, setting.catalogue.machine.naming_pmus
        self._setting = setting
        self._scopes = {
            core: _Scope(json.metrics(core), core, setting, resolve)
            for core in (None, *(pmus if len(pmus) > 1 else ()))
            if json
        }

    def all(self) -> list[Choice]:
        scopes = self._scopes.items()
        return [Choice(metric, core) for core, own in scopes for metric in own.metrics.values()]

    def named(self, name: str) -> list[Choice]:
        """The metric of that name, and those of the group of that name."""
        wanted, every = name.lower(), self.all()
        found = [
            choice
            for choice in every
            if wanted in (word.lower() for word in (choice.metric.name, *choice.metric.groups))
        ]
        if found:
            return found
        json = self._setting.catalogue.json
        if json is None:
            raise SpecError(
                f"{quote(name)}: the vendor's metrics come from the kernel's event JSON. Set "
                "`json` under [events] in /etc/pmc/pmcd.toml, or for a private daemon in "
                "pmcd.toml in its folder. `pmcctl list @` shows pmcd's own sets"
            )
        if not every:
            raise SpecError(f"{quote(name)}: {json.omission() or 'the event JSON has no metrics'}")
        close = nearest(
            name, [word for metric, _ in every for word in (metric.name, *metric.groups)]
        )
        hint = f"Did you mean {' or '.join(close)}? " if close else ""
        raise SpecError(
            f"there is no metric or metric group {quote(name)}. {hint}`pmcctl list metric` and "
            "`pmcctl list metricgroup` show them"
        )

    def define(self, choice: Choice) -> Definition:
        """Raises the reason why this machine cannot have it."""
        metric = choice.metric
        terms = apply("*", self._scopes[choice.core].compiled(metric), (metric.scale,))
        if not any(isinstance(term, tuple) for term in terms):
            terms = apply("+", terms, _NOTHING_OF_A_CLOCK)
        return definition_of(metric.name, terms, plain_unit(metric.unit))


class _Scope:
    """The metrics that can refer to each other, and what the words of their formulas mean."""

    def __init__(
        self,
        metrics: dict[str, JsonMetric],
        core: Pmu | None,
        setting: Setting,
        resolve: Callable[[str], Event],
    ) -> None:
        self.metrics = metrics
        self._core = core
        self._setting = setting
        self._resolve = resolve
        self._machine = setting.catalogue.machine
        self._compiled: dict[str, Terms] = {}
        self._under_way: list[str] = []

    def compiled(self, metric: JsonMetric) -> Terms:
        """Without its scale, as other metrics take it."""
        if metric.name not in self._compiled:
            if metric.name in self._under_way:
                raise Unavailable(f"the formula of {metric.name} refers to itself")
            self._under_way.append(metric.name)
            try:
                self._compiled[metric.name] = compile_formula(metric.formula, self)
            finally:
                self._under_way.pop()
        return self._compiled[metric.name]

    def operand(self, word: str) -> Terms:
        if word.startswith("#"):
            return (literal(word, self._setting, self._core),)
        if word == "duration_time":
            return (SECONDS,)
        # A metric may be called what its own event is.
        metric = self.metrics.get(word.lower())
        if metric and metric.name != self._under_way[-1] and self._prefers_metric(word, metric):
            return self.compiled(metric)
        spec, event = self._event(word)
        return apply("/", ((spec,),), (event.scale,))  # the formulas are of raw counts

    def answer(self, question: str, word: str) -> float:
        if question == "strcmp_cpuid_str":
            return is_cpu(word, self._core or self._machine.naming_pmus[0])
        if question == "source_count":
            return len(self._event(word)[1].encodings)
        try:
            return bool(self._event(word))
        except (SpecError, Unavailable):
            return False

    def _prefers_metric(self, word: str, metric: JsonMetric) -> bool:
        """Case tells a metric from an event of the same name, such as Arm's `ipc` from `IPC`."""
        return word == metric.name or not self.answer("has_event", word)

    def _event(self, word: str) -> tuple[str, Event]:
        if word.endswith((":R", "@R")):
            raise Unavailable(f"it needs the latency of {word[:-2]}, which only sampling gives")
        try:
            spec = check_spec(self._spec(word))
        except Error as error:
            raise Unavailable(str(error)) from None
        event = self._resolve(spec)
        if self._core and event.kind is Kind.CORE:
            event = self._resolve(spec := spelled(spec, "", self._core))
        if event.unavailable:
            raise Unavailable(f"{spec}: {event.unavailable}")
        return spec, event

    def _spec(self, word: str) -> str:
        """perf writes `pmu/terms/` with @, and may put an event in the place of its PMU."""
        if word == "TSC":
            return "msr/tsc/"
        if word.count("@") != 2:
            return word
        head, terms, mods = word.split("@")
        core = self._core or self._machine.naming_pmus[0]
        if head in ("cpu", core.model.pmu):
            return f"{core.name}/{terms}/{mods}"
        if head.isupper():
            pmu = self._machine.pmus[self._event(head)[1].encodings[0].pmu]
            return f"{pmu.family}/{head},{terms}/{mods}"
        return f"{head}/{terms}/{mods}"
