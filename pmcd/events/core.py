"""What a core PMU does with a code: generic mappings, codes that it lacks, and masks."""

from __future__ import annotations

from functools import cached_property

from pmcd.errors import SpecError
from pmcd.events import generic, vendor
from pmcd.events.draft import Draft
from pmcd.events.pmu import Pmu
from pmcd.events.sources import GenericNames, PortableNames, SysfsNames, native_name
from pmcd.events.spec import parse_number

# The user, kernel, interrupt and enable bits of an x86 code. The kernel sets them itself.
_X86_CONTROL = 0x530000
_SLOTS = 0x400
_ARM_BRANCHES = (0x21, 0x0C)
_ARM_SLOT_STALLS = (0x3D, 0x3E, 0x3F)
# Every real core has some of these cache and branch events. An emulated one has none.
_ARM_REAL = frozenset((0x03, 0x04, 0x10, 0x12))


class Core:
    def __init__(self, pmu: Pmu) -> None:
        self.pmu = pmu
        self.model = pmu.model
        self._arm = pmu.model.arch == "arm64"

    @cached_property
    def _published(self) -> dict[str, int]:
        """The codes of the events/ folder, by name."""
        drafts = {name: SysfsNames().find(name, self.pmu) for name in self.pmu.event_names}
        return {
            name: draft.words[0]
            for name, draft in drafts.items()
            if draft and not draft.missing and not any(draft.words[1:])
        }

    @cached_property
    def _implemented(self) -> frozenset[int]:
        codes = set(self._published.values())
        # KVM hides the pipeline's width, and for that reason these events, which still count.
        if parse_number(self.pmu.read("caps/slots") or "") == 0 and self.model.slots:
            codes.update(_ARM_SLOT_STALLS if codes & _ARM_REAL else ())
        return frozenset(codes)

    def _published_code(self, event: generic.Generic) -> int | None:
        return self._published.get(event.sysfs_name) if event.type == generic.HARDWARE else None

    def _mapping(self, event: generic.Generic) -> int | bool:
        """The code of a generic event; else whether the kernel is known to map it at all."""
        published = self._published_code(event)
        if published is not None and published not in self.model.withdrawn:
            return published
        if self._arm and event.name == "branches":
            # Kernels differ in which of the two they prefer.
            codes = [code for code in _ARM_BRANCHES if code in self._implemented]
            return True if len(codes) > 1 and self.pmu.in_sysfs else (codes or _ARM_BRANCHES)[0]
        return self.model.generic.get(event.name, False)

    def unmapped(self, draft: Draft) -> bool:
        """Whether it is a generic event that the model's table lacks. A later kernel may not."""
        event = draft.generic
        return event is not None and not self.model.base and self._mapping(event) is False

    def code(self, draft: Draft) -> int | None:
        """What the counter is programmed with, if that is known."""
        if event := draft.generic:
            code = self._mapping(event)
            return None if isinstance(code, bool) else code
        return draft.words[0] & ~_X86_CONTROL if self.model.arch == "x86" else draft.words[0]

    def as_native(self, draft: Draft) -> Draft | None:
        """A generic event by its code, if that is known."""
        if draft.generic is None:
            return draft
        code = self.code(draft)
        if code is None and self._arm and draft.generic.name == "branches":
            code = _ARM_BRANCHES[0]
        return None if code is None else draft._replace(words=(code, 0, 0, 0), type=None)

    def corrected(self, draft: Draft) -> Draft:
        """A generic event that this kernel maps wrongly, as later kernels map it."""
        code = self._published_code(draft.generic) if draft.generic else None
        if code not in self.model.withdrawn:
            return draft
        missing = f"this kernel maps it to event {code:#x}, which {self.model.name} does not count"
        return self.as_native(draft) or draft._replace(missing=missing)

    def editable(self, draft: Draft) -> Draft:
        """Only a native code can take masks and terms."""
        if (native := self.as_native(draft)) is None:
            raise SpecError("its code on this CPU is not known; use a native event instead")
        return native

    def native(self, draft: Draft) -> str:
        """The CPU's own name and code for a portable or generic event."""
        code = self.code(draft)
        if code is None or not (draft.generic or draft.native):
            return draft.native
        name = ""
        if draft.generic and self.model.arch != "x86":
            name = native_name(self.pmu, code)
        elif draft.generic and draft.native and (row := vendor.table_of(self.pmu).coded(code)):
            name = row.name
        name = name or draft.native
        return f"{name} ({code:#x})" if name else f"event {code:#x}"

    @cached_property
    def _portable_codes(self) -> frozenset[int]:
        return frozenset(
            native.words[0]
            for source in (PortableNames(), GenericNames())
            for name in source.names(self.pmu)
            if (draft := source.find(name.lower(), self.pmu)) and not draft.missing
            if (native := self.as_native(draft))
        )

    def portable(self, draft: Draft) -> bool:
        if draft.generic:
            return True
        return not any(draft.words[1:]) and draft.words[0] in self._portable_codes

    def lacks(self, draft: Draft) -> str:
        """Why the code would open and count nothing, or something else; "" if it is sound."""
        code = self.code(draft)
        for reason, codes in self.model.lacks.items():
            if code in codes:
                return f"event {code:#x} {reason}"
        if not self._arm or not self._implemented:
            return ""
        if code in self._implemented or (code is None and self.as_native(draft)):
            return ""
        if code is not None and (name := native_name(self.pmu, code)):
            return (
                f"this CPU does not implement {name} ({code:#x}): "
                f"it is not in the events/ folder of {self.pmu.name}"
            )
        if not self._implemented & _ARM_REAL:  # then it has nothing unlisted
            return f"{self.pmu.name} implements only {', '.join(self._published)}"
        return ""

    def leader(self, draft: Draft) -> Draft | None:
        """Intel's `slots`, for the events that are read from its metrics register."""
        code = self.code(draft) or 0
        if code & ~0x700 == 0x8000 and self._published.get("slots") == _SLOTS:
            return Draft(self.pmu, (_SLOTS, 0, 0, 0))
        return None

    @cached_property
    def _valid_bits(self) -> int:
        if self.model.code_bits:
            return (1 << self.model.code_bits) - 1
        bits = {bit for f in self.pmu.fields.values() if f.word == 0 for bit in f.bits}
        return sum(1 << bit for bit in bits) or -1

    def check(self, draft: Draft, masks: dict[str, int]) -> None:
        """Refuse what the kernel would take and the CPU would then ignore or misread."""
        if draft.generic:
            return
        name, code = self.pmu.name, self.code(draft) or 0
        if stray := code & ~self._valid_bits:
            raise SpecError(
                f"{name} has no use for the bits {stray:#x} of the code, and would count "
                f"r{code & self._valid_bits:x} instead"
            )
        if field := self.pmu.fields.get("threshold"):
            limit = parse_number(self.pmu.read("caps/threshold_max") or "")
            if limit is not None and field.get(draft.words) > limit:
                raise SpecError(f"{name} takes a threshold of at most {limit}")
        mask = field.get(draft.words) if (field := self.pmu.fields.get("cmask")) else 0
        if self.model.max_mask is not None and mask > self.model.max_mask:
            raise SpecError(
                f"{self.model.name} takes a counter mask of 0 to {self.model.max_mask}, not {mask}"
            )
        if self.model.flags_need_mask and any(masks.values()):
            if code & 0xFF == 0:
                raise SpecError("it runs on a fixed counter, which has no mask, invert or edge")
            if not mask:
                raise SpecError("this CPU needs a counter mask for invert and edge; add :c=1")
