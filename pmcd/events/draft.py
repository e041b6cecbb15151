"""An event on one PMU, before modes and masks: what every source of names gives."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from pmcd.errors import SpecError
from pmcd.events import generic
from pmcd.events.pmu import WORD_NAMES, Field, Pmu, Words
from pmcd.events.spec import parse_number, quote

SAMPLING_TERMS = frozenset(
    ("period", "freq", "time", "call-graph", "stack-size", "max-stack", "branch_type", "overwrite")
) | {"no-overwrite", "aux-output", "aux-sample-size", "aux-action", "precise"}
_WHOLE_WORDS = {name: Field(word, tuple(range(64))) for word, name in enumerate(WORD_NAMES)}


class Draft(NamedTuple):
    pmu: Pmu
    words: Words = (0, 0, 0, 0)
    type: int | None = None  # where it is not the PMU's own: generic, cache or raw
    bp_type: int = 0
    unit: str = ""
    scale: float = 1.0
    level: bool = False
    per_package: bool = False
    native: str = ""
    origin: str = ""
    description: str = ""
    missing: str = ""  # why this PMU cannot count it
    blanks: tuple[str, ...] = ()  # terms that sysfs leaves for the user to fill in

    @property
    def generic(self) -> generic.Generic | None:
        """The generic hardware or cache event that it is."""
        if self.type is None:
            return None
        return generic.generic_events().get((self.type, self.words[0]))

    def unscaled(self) -> Draft:
        """A plain count, for when the encoding has changed under the name's unit."""
        return self._replace(unit="", scale=1.0, level=False)

    def with_term(self, name: str, value: int) -> Draft:
        field = self.pmu.fields.get(name) or _WHOLE_WORDS.get(name)
        if field is None:
            terms = ", ".join([*self.pmu.fields, "config"])
            raise SpecError(f"{self.pmu.name} has no term {quote(name)}; it takes {terms}")
        if value > field.limit:
            raise SpecError(
                f"{name}={value:#x} is too wide for {self.pmu.name}, which takes 0 to "
                f"{field.limit:#x}"
            )
        blanks = tuple(blank for blank in self.blanks if blank != name)
        return self._replace(words=field.put(self.words, value), blanks=blanks)

    def with_terms(self, terms: str) -> Draft:
        """Apply terms that the kernel wrote. Those that this PMU cannot take make it missing."""
        words, blanks = list(self.words), []
        for term in filter(None, (term.strip() for term in terms.lower().split(","))):
            name, equals, written = term.partition("=")
            value = parse_number(written) if equals else 1
            if written == "?":
                blanks.append(name)
            elif value is None:
                return self._replace(missing=f"its definition has the bad term {quote(term)}")
            elif name not in SAMPLING_TERMS:
                try:
                    part = Draft(self.pmu).with_term(name, value).words
                except SpecError as error:
                    return self._replace(missing=f"its definition does not suit the PMU: {error}")
                # A whole config1 may follow a term that lies in it, so they add up.
                words = [word | bits for word, bits in zip(words, part, strict=True)]
        return self._replace(words=(words[0], words[1], words[2], words[3]), blanks=tuple(blanks))


class Source(Protocol):
    """Somewhere that names come from. Names are looked up in lower case."""

    def find(self, name: str, pmu: Pmu) -> Draft | None: ...

    def names(self, pmu: Pmu) -> Iterable[str]: ...


def parse_scale(text: str) -> float | None:
    try:
        scale = float(text)
    except ValueError:
        return None
    return scale if math.isfinite(scale) and scale > 0 else None
