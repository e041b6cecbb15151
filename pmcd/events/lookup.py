"""Names and `pmu/terms/` become drafts. The lookup order is here, and nowhere else."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pmcd.errors import Denied, SpecError
from pmcd.events import generic, sources, vendor
from pmcd.events.assemble import Assembler
from pmcd.events.draft import SAMPLING_TERMS, Draft, Source
from pmcd.events.event import Kind
from pmcd.events.globs import nearest
from pmcd.events.libpfm import LibpfmNames
from pmcd.events.machine import Machine
from pmcd.events.pmu import FORBIDDEN, Pmu
from pmcd.events.spec import Terms, parse_number, quote
from pmcd.events.tracepoints import matching

if TYPE_CHECKING:
    from pmcd.events.eventjson import JsonNames

_RAW = re.compile(r"r(?:0x)?([0-9a-f]{1,16})")
# These make a named event another one, in another unit. A mere filter does not.
_SELECTING_TERMS = {"config", "event", "umask", "cmask", "thresh", "inv", "edge"}
_SAMPLING_PMUS = ("ibs_op", "ibs_fetch", "cpum_sf")


def refuse_forbidden(name: str, pmus: Sequence[Pmu] = ()) -> None:
    if FORBIDDEN.fullmatch(name) or any(pmu.forbidden for pmu in pmus):
        raise Denied(
            f"{quote(name)} is refused to everyone: the attributes of probe and trace PMUs hold "
            "pointers. Define a probe with `perf probe`, and count it as a tracepoint"
        )


class Lookup:
    """With `describing`, libpfm4 is loaded to describe the vendor's names. A list always is."""

    def __init__(
        self, machine: Machine, assembler: Assembler, json: JsonNames | None, *, describing: bool
    ) -> None:
        self._machine = machine
        self._assembler = assembler
        self.libpfm = LibpfmNames(machine)
        self.kernel: list[Source] = [
            sources.SoftwareNames(),
            sources.PortableNames(),
            sources.GenericNames(),
            sources.SysfsNames(),
        ]
        self.tables: list[Source] = [sources.TableNames(), sources.FreeBsdNames()]
        # These cost memory, so they wait until no other source knows a name.
        configured: list[Source] = [json] if json else []
        rest: list[Source] = [self.libpfm, *self.tables]
        self._described = [*configured, vendor.VendorNames(self.libpfm.describe), *rest]
        self.native = self._described if describing else [*configured, vendor.VendorNames(), *rest]

    def units(self) -> list[list[Pmu]]:
        """The PMUs that count an event together: software, the cores, then each set of boxes."""
        families: dict[str, list[Pmu]] = {}
        for pmu in sorted(self._machine.pmus.values(), key=lambda pmu: pmu.type):
            countable = not pmu.forbidden and pmu.name not in _SAMPLING_PMUS
            if countable and pmu.kind in (Kind.UNCORE, Kind.ENERGY, Kind.OTHER):
                families.setdefault(pmu.family, []).append(pmu)
        software = self._machine.pmus["software"]
        return [[software], list(self._machine.naming_pmus), *families.values()]

    def find(self, name: str, among: Sequence[Source]) -> list[Draft]:
        """A bare name's drafts. The software and core PMUs come before any other."""
        software, cores, *others = self.units()
        for pmus in (software, cores):
            if drafts := _drafts(name, among, pmus):
                return drafts
        found = [drafts for pmus in others if (drafts := _drafts(name, among, pmus))]
        if len(found) > 1:
            choices = " or ".join(f"{drafts[0].pmu.family}/{name}/" for drafts in found)
            raise SpecError(f"several PMUs have an event {quote(name)}; count {choices}")
        return found[0] if found else []

    def unit_masks(self, event: str) -> frozenset[str]:
        """Those of an event's unit masks that could be taken for modifiers."""
        masks = set()
        for pmu in self._machine.naming_pmus:
            table = vendor.table_of(pmu)
            masks |= {letter for letter in "ie" if table.named(f"{event}.{letter}")}
            masks.update(self.libpfm.unit_masks(event, pmu))
        return frozenset(masks)

    def raw(self, name: str, pmus: Sequence[Pmu] | None = None) -> list[Draft]:
        match = _RAW.fullmatch(name)
        if match is None:
            return []
        words = (int(match[1], 16), 0, 0, 0)
        draft = Draft(self._machine.naming_pmus[0], words, origin="raw", description="A raw code")
        if pmus is None:
            return [draft._replace(pmu=p, type=generic.RAW) for p in self._machine.naming_pmus]
        return [draft._replace(pmu=pmu) for pmu in pmus]

    def listed(self, among: Sequence[Source]) -> Iterator[tuple[str, str, list[Pmu], Source]]:
        """Each name: as a spec, bare, and with the PMUs and the source that have it."""
        for pmus in self.units():
            core = pmus[0].kind is Kind.CORE
            seen: set[str] = set()
            for source in among:
                for name in dict.fromkeys(n for pmu in pmus for n in source.names(pmu)):
                    key = name.lower().replace(".", ":")
                    again = core and isinstance(source, sources.SysfsNames)
                    if key not in seen and not (again and generic.find_generic(name)):
                        seen.add(key)
                        bare = core or pmus[0].kind is Kind.SOFTWARE
                        yield name if bare else f"{pmus[0].family}/{name}/", name, pmus, source

    def listed_drafts(self, name: str, pmus: Sequence[Pmu], source: Source) -> list[Draft]:
        """For a list, one box stands for all: a server has thousands of events on dozens."""
        among = self.kernel if source in self.kernel else self._described
        if pmus[0].kind is Kind.CORE:
            return _drafts(name, among, pmus)
        return next(filter(None, (_drafts(name, among, [pmu]) for pmu in pmus)), [])

    def select(self, name: str) -> list[Pmu]:
        """The PMU of that name, or the boxes of one unit; none if the machine has neither."""
        pmus = self._machine.pmus
        chosen: list[Pmu] = []
        for pattern in (name, f"uncore_{name}"):
            chosen = chosen or [pmus[found] for found in matching(pattern, list(pmus))]
            chosen = chosen or [pmu for pmu in pmus.values() if pmu.family.lower() == pattern]
        refuse_forbidden(name, chosen)
        if any(pmu.name in _SAMPLING_PMUS for pmu in chosen):
            raise SpecError(f"{quote(name)} only takes samples, and pmcd counts; try cycles")
        families = sorted({"core" if p.kind is Kind.CORE else p.family for p in chosen})
        if len(families) > 1:
            raise SpecError(f"{quote(name)} matches unlike PMUs; name one of {', '.join(families)}")
        return sorted(chosen, key=lambda pmu: pmu.type)

    def terms(self, target: Terms, pmus: Sequence[Pmu]) -> list[Draft]:
        values: dict[str, int] = {}
        names = []
        for key, written in target.terms:
            if key in SAMPLING_TERMS:
                raise SpecError(f"{key} is a term for sampling, and pmcd counts; leave it out")
            if key == "name" and written:  # perf's label: the whole spec, shown, holds it
                continue
            if written is None and key not in pmus[0].fields:
                names.append(key)
                continue
            value = 1 if written is None else parse_number(written)
            if value is None:
                raise SpecError(f"{quote(key)} takes a number, such as 12 or 0xc")
            if values.setdefault(key, value) != value:
                raise SpecError(f"{quote(key)} is given two values; keep one")
        if not names and not values:
            raise SpecError(f"it names no event; see `pmcctl list {pmus[0].family}`")
        named = [self._named(name, pmus) for name in names]
        if len(named) > 1:
            raise SpecError(f"it names several events; write each as {target.pmu}/NAME/")
        drafts = named[0] if named else [Draft(pmu, origin="terms") for pmu in pmus]
        return [self._with_values(draft, values) for draft in drafts]

    def _named(self, name: str, pmus: Sequence[Pmu]) -> list[Draft]:
        # Inside its PMU's slashes, a file of events/ is exactly what that file says.
        drafts = (
            _drafts(name, [sources.SysfsNames(), *self.kernel], pmus)
            or self.raw(name, pmus)
            or _drafts(name, self.native, pmus)
        )
        if not drafts:
            pmu = pmus[0]
            known = [n for source in (*self.kernel, *self.native) for n in source.names(pmu)]
            close = nearest(name, [*known, *pmu.fields]) or [*pmu.fields, *known][:8]
            hint = f"; it has {', '.join(close)}" if close else ""
            raise SpecError(f"{pmu.family} has no event or term {quote(name)}{hint}")
        return drafts

    def _with_values(self, draft: Draft, values: dict[str, int]) -> Draft:
        if not values or draft.missing:
            return draft
        if draft.generic:
            draft = self._assembler.core(draft.pmu).editable(draft)
        named = draft
        # Whole words first, so that a field within one is not lost.
        for name in sorted(values, key=lambda name: not name.startswith("config")):
            draft = draft.with_term(name, values[name])
        if draft.words == named.words or named.origin == "terms":
            return draft
        if values.keys() & _SELECTING_TERMS:
            draft = draft.unscaled()
        changed = f"{named.description}, with {', '.join(values)} changed"
        return draft._replace(origin="terms", native="", description=changed)


def _drafts(name: str, among: Sequence[Source], pmus: Sequence[Pmu]) -> list[Draft]:
    """On each PMU, what the first source to know the name makes of it."""
    drafts, objection = [], None
    for pmu in pmus:
        for source in among:
            try:
                draft = source.find(name, pmu)
            except SpecError as error:  # it knows the event; a later source may know the rest
                objection = objection or error
                continue
            if draft:
                drafts.append(draft)
                break
    if objection and not drafts:
        raise objection
    return drafts
