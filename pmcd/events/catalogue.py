"""Specs become events, and the names of a machine become a list."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from pmcd.errors import Denied, Error, SpecError
from pmcd.events import libpfm
from pmcd.events.assemble import Assembler, Probe, unavailable
from pmcd.events.breakpoints import breakpoint_draft
from pmcd.events.draft import Draft
from pmcd.events.event import Entry, Event, Kind
from pmcd.events.generic import find_generic
from pmcd.events.globs import is_glob, nearest, searcher
from pmcd.events.lookup import Lookup, refuse_forbidden
from pmcd.events.machine import Machine
from pmcd.events.masks import Masks
from pmcd.events.pmu import kind_by_name
from pmcd.events.spec import (
    MODIFIERS,
    Mods,
    Name,
    Spec,
    Terms,
    Watch,
    parse_spec,
    parse_specs,
    quote,
)
from pmcd.events.tracepoints import Tracefs, read_id

if TYPE_CHECKING:
    from pmcd.events.eventjson import JsonNames
    from pmcd.metrics.model import EventSet

MAX_EVENTS = 4096
_MAX_MEANINGS = 2048
_MAX_ALIAS_DEPTH = 8
_KERNELS_OWN = {"software", "tracepoint", "breakpoint"}
_ROOT_ONLY = "only root may count tracepoints"

# A spec as it will be shown, with its drafts; or an event that is known to be unavailable.
_Match = tuple[Spec, Sequence[Draft]] | Event


class Catalogue:
    """Any thread may call it. `probe` test-opens an encoding, and returns 0 or an errno.

    `aliases` are the site's own names: a spec for each alias, and a set for each `@NAME`.
    With `describing`, resolved events have the best description that there is, as listed ones do.
    """

    def __init__(
        self,
        machine: Machine,
        *,
        json_dir: Path | None = None,
        aliases: Mapping[str, str | EventSet] = MappingProxyType({}),
        probe: Probe | None = None,
        describing: bool = False,
    ) -> None:
        self.machine = machine
        self._json_dir = json_dir
        self._aliases = {
            n.strip().lower(): t.strip() for n, t in aliases.items() if isinstance(t, str)
        }
        self.sets = [found for found in aliases.values() if not isinstance(found, str)]
        self._meanings: dict[tuple[str, bool], Event | None] = {}
        self._probe = probe
        self._describing = describing
        self._tracefs = Tracefs(machine.sysfs)
        self._tracepoint_entries: dict[str, Entry] = {}
        self._lock = threading.RLock()

    @cached_property
    def _assembler(self) -> Assembler:
        return Assembler(self.machine, self._probe)

    @cached_property
    def _unprobed(self) -> Assembler:
        return Assembler(self.machine, None)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.machine, self._assembler, self.json, describing=self._describing)

    @cached_property
    def json(self) -> JsonNames | None:
        """The configured event JSON."""
        if self._json_dir is None:
            return None
        from pmcd.events.eventjson import JsonNames

        return JsonNames(self.machine, self._json_dir)

    def resolve(
        self, specs: Sequence[str], *, masks: Masks | None = None, tracepoints: bool = True
    ) -> list[tuple[Event, ...]]:
        """One tuple for each spec, match of a glob, or `{group}`, in the order asked."""
        parsed = parse_specs(specs)
        listed = iter((masks or Masks()).for_events(sum(len(group) for _, group in parsed)))
        result: list[tuple[Event, ...]] = []
        count = 0
        with self._lock:
            for braced, group in parsed:
                events: list[Event] = []
                for spec in group:
                    events += self._events(spec, next(listed), tracepoints)
                    if count + len(events) > MAX_EVENTS:
                        raise SpecError(f"more than {MAX_EVENTS} events; ask for fewer")
                count += len(events)
                result += [tuple(events)] if braced else [(event,) for event in events]
        return result

    def meaning(self, text: str, pmus: Collection[str], *, tracepoints: bool) -> Event | None:
        """The one event that a spec stands for, to compare with events on `pmus`; else None.

        Every start asks this of dozens of specs, so it opens nothing, and it spares the search
        for a name in other PMUs, which would load the native names.
        """
        with self._lock:
            if (text, tracepoints) in self._meanings:
                return self._meanings[text, tracepoints]
            event = None
            with suppress(Error, ValueError):
                spec = parse_spec(text)
                if not self._may_be_on(spec, pmus):
                    return None
                (match,) = self._match(spec, tracepoints, 0)
                event = match if isinstance(match, Event) else self._unprobed.event(*match)
            if len(self._meanings) >= _MAX_MEANINGS:
                self._meanings.clear()
            # Tracepoints come and go with modules.
            if event.kind is not Kind.TRACEPOINT if event else ":" not in text:
                self._meanings[text, tracepoints] = event
            return event

    def _may_be_on(self, spec: Spec, pmus: Collection[str]) -> bool:
        lookup, target = self._lookup, spec.target
        if isinstance(target, Terms):
            return any(pmu.name in pmus for pmu in lookup.select(target.pmu))
        if isinstance(target, Name) and not target.qualifiers and set(pmus) <= _KERNELS_OWN:
            return target.head in self._aliases or find_generic(target.head) is not None
        return True

    def _events(self, spec: Spec, masks: Mods, tracepoints: bool) -> Iterator[Event]:
        if spec.text.startswith("@"):  # pmcd.metrics puts the set's events in its place
            yield unavailable(spec.plus(masks), Kind.SOFTWARE, "it is a set, not one event")
            return
        for match in self._match(spec.plus(masks), tracepoints, 0):
            event = match if isinstance(match, Event) else self._assembler.event(*match)
            if event.spec != spec.text and not is_glob(spec.body):
                narrow = event.user_only and event.user_only._replace(spec=spec.text)
                event = event._replace(spec=spec.text, user_only=narrow)
            yield event

    def _match(self, spec: Spec, tracepoints: bool, depth: int) -> list[_Match]:
        match spec.target:
            case Watch() as watch:
                return [(spec, [breakpoint_draft(self.machine, watch, spec.text)])]
            case Terms() as terms:
                return [self._match_terms(spec, terms, tracepoints)]
            case Name() as name if str(name) in self._aliases:
                return [self._match_alias(spec, str(name), tracepoints, depth)]
            case Name() as name:
                return self._match_name(spec, name, tracepoints)

    def _match_alias(self, spec: Spec, name: str, tracepoints: bool, depth: int) -> _Match:
        parsed = parse_specs([self._aliases[name]])
        if len(parsed) != 1 or parsed[0][0] or depth >= _MAX_ALIAS_DEPTH:
            raise SpecError(f"the alias {quote(name)} must stand for one event, and not for itself")
        target = parsed[0][1][0]
        first, *others = self._match(target.plus(spec.mods), tracepoints, depth + 1)
        if others:
            raise SpecError(f"the alias {quote(name)} must stand for one event, not for a glob")
        if isinstance(first, Event):
            return first._replace(name=spec.text, spec=spec.text)
        drafts = [draft._replace(origin="alias", native=target.text) for draft in first[1]]
        mods = first[0].mods
        return spec.plus(Mods(mode=mods.mode))._replace(mods=mods), drafts

    def _match_terms(self, spec: Spec, terms: Terms, tracepoints: bool) -> _Match:
        pmus = self._lookup.select(terms.pmu)
        if not pmus:
            return self._absent_pmu(spec, terms.pmu)
        if pmus[0].kind is Kind.TRACEPOINT and not tracepoints:
            raise Denied(f"{quote(spec.text)} is refused: {_ROOT_ONLY}")
        if pmus[0].kind is Kind.BREAKPOINT:
            raise SpecError(f"{quote(spec.text)}: write a breakpoint like mem:0x601040/8:w:u")
        try:
            return spec, self._lookup.terms(terms, pmus)
        except SpecError as error:
            raise SpecError(f"{quote(spec.text)}: {error}") from None

    def _absent_pmu(self, spec: Spec, name: str) -> Event:
        kind = Kind.TSC if spec.body.lower() == "msr/tsc/" else kind_by_name(name)
        if kind is Kind.CORE and not self.machine.core_pmus:
            return unavailable(spec, kind, self._assembler.no_pmu())
        present = [pmu.name for pmu in self.machine.core_pmus]
        present += [pmus[0].family for pmus in self._lookup.units()[2:]]
        problem = f"this machine has no PMU {quote(name)}; it has {', '.join(present) or 'none'}"
        if self.machine.sysfs is None:
            problem += " (--sysfs DIR gives it those of a real machine)"
        if kind in (Kind.CORE, Kind.OTHER):
            raise SpecError(f"{quote(spec.text)}: {problem}")
        return unavailable(spec, kind, problem)

    def _match_name(self, spec: Spec, name: Name, tracepoints: bool) -> list[_Match]:
        lookup = self._lookup
        refuse_forbidden(name.head)
        shaped = len(name.qualifiers) == 1 and "::" not in name.head
        if shaped and tracepoints and (found := list(self._match_tracepoints(spec, name))):
            return found
        drafts = lookup.find(name.head, lookup.kernel) or lookup.raw(name.head)
        if not drafts or name.qualifiers:
            spec = self._with_unit_masks(spec, name)
            try:
                native = lookup.find(str(spec.target), lookup.native)
            except SpecError as error:
                raise SpecError(f"{quote(spec.text)}: {error}{self._native_hint()}") from None
            if not native:
                return [self._unknown(spec, name, bool(drafts), shaped, tracepoints)]
            drafts = native
        return [self._on_cores(spec, drafts)]

    def _with_unit_masks(self, spec: Spec, name: Name) -> Spec:
        """Older Intel events have unit masks called I and E, which are then no modifiers."""
        if spec.mods.inv is None and spec.mods.edge is None:
            return spec
        return parse_spec(spec.text, self._lookup.unit_masks(name.head))

    def _on_cores(self, spec: Spec, drafts: Sequence[Draft]) -> tuple[Spec, Sequence[Draft]]:
        """An event of one kind of core is shown with its PMU, lest it pass for the whole."""
        cores = self.machine.core_pmus
        if len(cores) < 2 or drafts[0].pmu.kind is not Kind.CORE:
            return spec, drafts
        chosen = [d for d in drafts if d.pmu.model is self.machine.chosen_core and not d.missing]
        if len(chosen) == 1 and any(draft.missing for draft in drafts):
            drafts = chosen
        if len(drafts) == len(cores):
            return spec, drafts
        bodies = [f"{draft.pmu.name}/{spec.body}/" for draft in drafts]
        if len(bodies) > 1:
            raise SpecError(f"not every kind of core has it; count {' '.join(bodies)}")
        return parse_spec(bodies[0]).plus(spec.mods), drafts

    def _match_tracepoints(self, spec: Spec, name: Name) -> Iterator[_Match]:
        for found, folder in self._tracefs.find(name.head, name.qualifiers[0]):
            shown = spec
            if is_glob(spec.body):
                shown = Spec(found, found, name, Mods()).plus(spec.mods)
            if match := self._tracepoint(shown, folder):
                yield match

    def _tracepoint(self, spec: Spec, folder: Path) -> _Match | None:
        number = read_id(folder)
        if not isinstance(number, int):
            return unavailable(spec, Kind.TRACEPOINT, number) if number else None
        pmu = self.machine.pmus["tracepoint"]
        return spec, [Draft(pmu, (number, 0, 0, 0), origin="tracefs", description="Tracepoint")]

    def _unknown(self, spec: Spec, name: Name, known: bool, shaped: bool, root: bool) -> Event:
        """Raise the error that helps most, unless it may be a tracepoint that cannot be seen."""
        lookup, text = self._lookup, quote(spec.text)
        if name.qualifiers and (
            known or name.head in self._aliases or lookup.find(name.head, lookup.native)
        ):
            works = spec.body.split(":")[0]
            raise SpecError(
                f"{quote(name.qualifiers[0])} in {text} is not a modifier; {MODIFIERS}. "
                f"{quote(works)} alone would work"
            )
        if self.json and (pmu := self.json.absent_unit(name.head)):
            return unavailable(spec, Kind.UNCORE, f"this machine has no PMU {quote(pmu)}")
        if self.json and any(
            name.head in self.json.metrics(c) for c in (None, *self.machine.naming_pmus)
        ):
            raise SpecError(f"{text} is a metric, not an event; use -M {spec.body}")
        # The vendors have no hyphens in their names, so their tables can stay unloaded.
        native = "-" not in name.head
        among = lookup.kernel + (lookup.native if native else lookup.tables)
        names = [*self._aliases, *(listed[0] for listed in lookup.listed(among))]
        if root:
            names += [found for found, _ in self._tracefs.find("*", "*")]
        close = nearest(str(name), names) or nearest(name.head, names, parts=False)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Try page-faults."
        hint += f" `pmcctl list` shows the names{self._native_hint() if native else ''}"
        if shaped and not root:
            raise Denied(f"{text} is not a known event, and {_ROOT_ONLY}. {hint}")
        if shaped and (problem := self._tracefs.problem()):
            if close or not libpfm.installed():
                problem += f". Or is it no tracepoint? {hint}"
            return unavailable(spec, Kind.TRACEPOINT, problem)
        raise SpecError(f"unknown event {text}. {hint}")

    def _native_hint(self) -> str:
        ways = [] if libpfm.installed() else ["install libpfm4"]
        if self._json_dir is None:
            ways.append("set `json` under [events] in the configuration to the kernel's event JSON")
        return f"; for more native names, {' or '.join(ways)}" if ways else ""

    def entries(self, pattern: str = "", *, tracepoints: bool = True) -> list[Entry]:
        """The names that hold `pattern`, or whose descriptions do; a glob may match the name."""
        wanted = searcher(pattern)
        with self._lock:
            entries = [*self._alias_entries(tracepoints), *self._named_entries]
            if tracepoints:
                entries += self._list_tracepoints()
        return [entry for entry in entries if wanted(entry.name, entry.description)]

    def _alias_entries(self, tracepoints: bool) -> Iterator[Entry]:
        for name in self._aliases:
            try:
                yield from (
                    _entry(name, event)
                    for event in self._events(parse_spec(name), Mods(), tracepoints)
                )
            except (SpecError, Denied):
                continue

    @cached_property
    def _named_entries(self) -> list[Entry]:
        entries = []
        among = self._lookup.kernel + (self._lookup.native if self.machine.core_pmus else [])
        for text, name, pmus, source in self._lookup.listed(among):
            if text.lower() in self._aliases:
                continue
            try:
                drafts = self._lookup.listed_drafts(name.lower(), pmus, source)
                if not drafts or (self._probe is None and self._unmapped(drafts)):
                    continue
                target = Name(name) if text == name else Terms(pmus[0].family, ())
                spec, shown = self._on_cores(Spec(text, text, target, Mods()), drafts)
                entries.append(_entry(spec.text, self._assembler.event(spec, shown, probing=False)))
            except SpecError:  # it needs a unit mask or a term, and is listed with those
                continue
        return entries

    def _unmapped(self, drafts: Sequence[Draft]) -> bool:
        generics = [d for d in drafts if d.origin == "generic" and self.machine.core_pmus]
        return any(self._assembler.core(draft.pmu).unmapped(draft) for draft in generics)

    def _list_tracepoints(self) -> Iterator[Entry]:
        before, self._tracepoint_entries = self._tracepoint_entries, {}
        for name, folder in self._tracefs.find("*", "*"):
            entry = before.get(name)
            if entry is None:
                match = self._tracepoint(Spec(name, name, Name(name), Mods()), folder)
                if match is None:
                    continue
                event = match if isinstance(match, Event) else self._assembler.event(*match)
                entry = _entry(name, event)
            self._tracepoint_entries[name] = entry
            yield entry


def _entry(name: str, event: Event) -> Entry:
    return Entry(name, event.kind, event.description, event.origin, event)
