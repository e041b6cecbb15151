"""Drafts and modifiers become an Event. Kind, key and rights follow from the encoding alone."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence

from pmcd.errors import SpecError
from pmcd.events import generic
from pmcd.events.core import Core
from pmcd.events.draft import Draft
from pmcd.events.event import Encoding, Event, Kind
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu, Words
from pmcd.events.sources import SysfsNames
from pmcd.events.spec import Mods, Spec, quote

Probe = Callable[[Encoding], int]

WORKING = "page-faults, context-switches, cpu-migrations and task-clock do work"
_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL)
_MASK_NAMES = {"cmask": "counter mask", "inv": "invert flag", "edge": "edge flag"}
_ENERGY_UNITS = ("joule", "watt")
_MAX_PROBES = 4096


class Assembler:
    def __init__(self, machine: Machine, probe: Probe | None) -> None:
        self._machine = machine
        self._probe = probe
        self._probed: dict[Encoding, int] = {}
        self._special: dict[Pmu, dict[Words, Draft]] = {}
        self._cores = {pmu: Core(pmu) for pmu in machine.naming_pmus}
        self._hybrid = len(self._cores) > 1 or machine.naming_pmus[0].name.startswith("cpu_")

    def core(self, pmu: Pmu) -> Core:
        return self._cores[pmu]

    def no_pmu(self) -> str:
        return (
            f"this machine exposes no hardware counters: {self._machine.no_pmu_reason()}; {WORKING}"
        )

    def event(self, spec: Spec, drafts: Sequence[Draft], *, probing: bool = True) -> Event:
        """The sum of `drafts`, which are of one kind, with the modifiers of `spec`."""
        try:
            return self._event(spec, drafts, probing)
        except SpecError as error:
            raise SpecError(f"{quote(spec.text)}: {error}") from None

    def _event(self, spec: Spec, drafts: Sequence[Draft], probing: bool) -> Event:
        first = drafts[0]
        spec.check_letters()
        if first.pmu.kind is Kind.CORE and not self._machine.core_pmus:
            return unavailable(spec, Kind.CORE, self.no_pmu(), first)
        if not any(draft.missing for draft in drafts):
            drafts = [self._finish(draft, spec.mods) for draft in drafts]
            first = drafts[0]
        reasons = [self._why_not(draft, probing) for draft in drafts]
        if any(reasons):
            return unavailable(spec, _kind(first), _reason(spec, drafts, reasons), first)
        if any(
            (d.unit, d.scale, d.level) != (first.unit, first.scale, first.level) for d in drafts
        ):
            raise SpecError(f"its PMUs differ in unit or scale; name one, such as {first.pmu.name}")

        modes, why = self._modes(drafts)
        mode = spec.mods.mode or "uk"
        if mode not in (modes or ("uk",)):
            raise SpecError(f"{why}; count {quote(spec.shown(None))}")
        event = self._in_mode(spec, drafts, mode if modes else None)
        if spec.mods.mode is None and "u" in modes:
            return event._replace(user_only=self._in_mode(spec, drafts, "u"))
        if _is_clock(first):  # an unprivileged opener must exclude the kernel, to no effect
            return event._replace(user_only=event._replace(encodings=(self._encode(first, "u"),)))
        return event

    def _finish(self, draft: Draft, mods: Mods) -> Draft:
        """Apply the masks, and everything that the resulting encoding implies."""
        if draft.blanks:
            raise SpecError(f"it needs a value for {draft.blanks[0]}: add ,{draft.blanks[0]}=N")
        masks = mods.masks()
        if draft.pmu.kind is Kind.SOFTWARE:
            return _software(_masked(draft, masks))
        if draft.pmu.kind is not Kind.CORE:
            return self._with_metadata(_masked(draft, masks))
        core = self._cores[draft.pmu]
        draft = core.corrected(draft._replace(native=core.native(draft)))
        if draft.missing:
            return draft
        if core.unmapped(draft) and self._probe is None:
            note = "Linux 6.12 does not map it on this CPU"
            draft = draft._replace(description=f"{draft.description}. {note}")
        # An older Arm driver maps fewer generic events, and none to one of several PMUs.
        arm = core.model.arch == "arm64"
        if arm and draft.generic and (self._hybrid or self._refusal(draft) in _UNSUPPORTED):
            draft = core.as_native(draft) or draft
        if any(masks.values()) and "cmask" in draft.pmu.fields:
            draft = core.editable(draft)
        draft = _masked(draft, masks)
        core.check(draft, masks)
        return draft

    def _with_metadata(self, draft: Draft) -> Draft:
        """Energy, a level or a per-package count is one however it is spelled."""
        pmu = draft.pmu
        if pmu not in self._special:
            named = (SysfsNames().find(name, pmu) for name in pmu.event_names)
            self._special[pmu] = {
                d.words: d
                for d in named
                if d and not d.missing and (d.level or d.per_package or _kind(d) is Kind.ENERGY)
            }
        special = self._special[pmu].get(draft.words)
        if special is None or draft.origin == "sysfs":
            return draft
        return special._replace(origin=draft.origin)

    def _why_not(self, draft: Draft, probing: bool) -> str:
        core = self._cores.get(draft.pmu)
        if draft.missing or core is None:
            return draft.missing
        if lacks := core.lacks(draft):
            return lacks
        if self._probe is None:
            unmapped = draft.origin == "portable" and core.unmapped(draft)
            return f"{core.model.name} has no such event" if unmapped else ""
        if not probing and not draft.generic:
            return ""
        code = self._refusal(draft)
        # On POWER some events open only beside another one, so one alone proves nothing.
        if code == errno.EINVAL and core.model.arch == "powerpc" and not draft.generic:
            return ""
        if code in _UNSUPPORTED:
            return f"the kernel cannot count it on {draft.pmu.name} ({os.strerror(code)})"
        return ""

    def _refusal(self, draft: Draft) -> int:
        """The errno of a test open, in user mode since any opener may ask for that."""
        encoding = self._encode(draft, "u" if self._filters(draft.pmu) else None)
        return self._ask(encoding.leader or encoding)

    def _ask(self, encoding: Encoding) -> int:
        if self._probe is None or self._machine.current_cpus(encoding) == frozenset():
            return 0
        code = self._probed.get(encoding)
        if code is None:
            code = self._probe(encoding)
            if len(self._probed) >= _MAX_PROBES:
                self._probed.clear()
            if code == 0 or code in _UNSUPPORTED:  # any other failure may pass
                self._probed[encoding] = code
        return code

    def _filters(self, pmu: Pmu) -> bool:
        """Whether a core PMU tells user from kernel mode. Without a table, the kernel is asked."""
        if not pmu.model.base:
            return pmu.model.modes
        cycles = Draft(pmu, type=generic.HARDWARE)
        return not (
            self._ask(self._encode(cycles, "u")) in _UNSUPPORTED
            and self._ask(self._encode(cycles, None)) == 0
        )

    def _modes(self, drafts: Sequence[Draft]) -> tuple[tuple[str, ...], str]:
        """The modes that mean something for it, and why the others do not."""
        first, every = drafts[0], ("u", "k", "uk")
        match first.pmu.kind:
            case Kind.SOFTWARE if _is_clock(first):
                return (), "a clock counts all time, and would ignore the mode"
            case Kind.SOFTWARE if first.words[0] in generic.KERNEL_ONLY:
                return ("k", "uk"), "it happens only in the kernel, and would always read 0"
            case Kind.BREAKPOINT if first.words[1] >> 63:
                return ("k", "uk"), "the address is the kernel's, which user mode never reaches"
            case Kind.SOFTWARE | Kind.BREAKPOINT:
                return every, ""
            case Kind.TRACEPOINT:
                return (), "a tracepoint fires in the kernel, and takes no mode"
            case Kind.CORE if all(self._filters(draft.pmu) for draft in drafts):
                return every, ""
        return (), f"{first.pmu.family} cannot tell user from kernel mode"

    def _in_mode(self, spec: Spec, drafts: Sequence[Draft], mode: str | None) -> Event:
        first = drafts[0]
        cores = self._cores
        natives = {draft.native: f"{draft.pmu.name}: {draft.native}" for draft in drafts}
        return Event(
            name=spec.shown(mode),
            spec=spec.text,
            kind=_kind(first),
            encodings=tuple(self._encode(draft, mode) for draft in drafts),
            unit=first.unit,
            scale=first.scale,
            level=first.level,
            portable=all(d.pmu in cores and cores[d.pmu].portable(d) for d in drafts),
            native=first.native if len(natives) == 1 else "; ".join(natives.values()),
            origin=first.origin,
            description=_description(drafts),
            mode=mode or "",
        )

    def _encode(self, draft: Draft, mode: str | None) -> Encoding:
        pmu, core = draft.pmu, self._cores.get(draft.pmu)
        config, config1, config2, config3 = draft.words
        type_ = pmu.type if draft.type is None else draft.type
        code = core.code(draft) if core else None
        what = (type_, config) if core and code is None else code if core else config
        if self._hybrid and type_ == generic.RAW:
            type_ = pmu.type
        elif self._hybrid and draft.generic:
            config |= pmu.type << 32
        leader = core.leader(draft) if core else None
        per_package = draft.per_package and pmu.cpus is None
        return Encoding(
            pmu.name,
            type_,
            config,
            config1,
            config2,
            config3,
            draft.bp_type,
            exclude_user=mode == "k",
            exclude_kernel=mode == "u",
            # In every mode, so that :u and :k add up to :uk.
            exclude_hv=core is not None and mode is not None,
            # As in perf. Apple's PMU demands it, and so does a KVM host that lends guests the PMU.
            exclude_guest=core is not None and mode is not None,
            cpus=self._machine.package_cpus() if per_package else pmu.cpus,
            key=(pmu.name, what, config1, config2, config3, draft.bp_type, mode or "uk"),
            leader=self._encode(leader, mode) if leader else None,
            code=code,
            per_package=per_package,
        )


def unavailable(spec: Spec, kind: Kind, reason: str, draft: Draft | None = None) -> Event:
    event = Event(spec.text, spec.text, kind, (), unavailable=reason)
    if draft is None:
        return event
    portable = draft.origin in ("portable", "generic") and not spec.mods.masks()
    return event._replace(portable=portable, origin=draft.origin, description=draft.description)


def _reason(spec: Spec, drafts: Sequence[Draft], reasons: Sequence[str]) -> str:
    """A sum over some kinds of core would pass for the whole, so the user must ask for it."""
    reason = next(filter(None, reasons))
    able = [draft.pmu.name for draft, why in zip(drafts, reasons, strict=True) if not why]
    if able and "/" not in spec.body:
        return f"{reason}; {able[0]}/{spec.body}/ counts it on those cores alone"
    return reason


def _description(drafts: Sequence[Draft]) -> str:
    if drafts[0].pmu.kind is not Kind.CORE or len({d.description for d in drafts}) == 1:
        return drafts[0].description
    return "; ".join(f"{draft.pmu.name}: {draft.description}" for draft in drafts)


def _is_clock(draft: Draft) -> bool:
    return draft.pmu.kind is Kind.SOFTWARE and draft.words[0] in generic.CLOCKS


def _kind(draft: Draft) -> Kind:
    if draft.pmu.name == "msr" and not any(draft.words) and not draft.missing:
        return Kind.TSC
    if any(unit in draft.unit.lower() for unit in _ENERGY_UNITS):
        return Kind.ENERGY
    return draft.pmu.kind


def _masked(draft: Draft, masks: dict[str, int]) -> Draft:
    fields = draft.pmu.fields
    for name, value in masks.items():
        # Intel's uncore calls the counter mask `thresh`.
        field = fields.get(name) or (fields.get("thresh") if name == "cmask" else None)
        if field is None or draft.generic:
            if value:
                raise SpecError(f"{draft.pmu.family} has no {_MASK_NAMES[name]}; leave it out")
            continue
        if (own := field.get(draft.words)) not in (0, value):
            raise SpecError(f"the event's own {_MASK_NAMES[name]} is {own}; leave yours out")
        if value > field.limit:
            limit = draft.pmu.model.max_mask or field.limit
            raise SpecError(f"{draft.pmu.family} takes a counter mask of 0 to {limit}, not {value}")
        if value != own:
            draft = draft.unscaled()._replace(words=field.put(draft.words, value))
    return draft


def _software(draft: Draft) -> Draft:
    event = generic.generic_events().get((generic.SOFTWARE, draft.words[0]))
    if event is None or any(draft.words[1:]):
        raise SpecError(f"that is no software event that counts anything; {WORKING}")
    description = draft.description or event.description
    return draft._replace(unit="ns" if _is_clock(draft) else "", description=description)
