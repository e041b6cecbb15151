"""Which POWER events can be counted together.

A code makes claims: on a counter, on a place in a pool of counters, and on the setting of
selectors that all counters share. A group is valid if its events, each under one of its
alternative codes, make no opposing claims.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from pmcd.events.files import read_table

_GENERAL = "the 4 programmable counters"
_BUS = "the L2/L3 event bus"
# POWER5 counts a decoded byte under these selectors: PMC1 pairs with PMC4, and PMC2 with PMC3.
_BYTE_DECODE = {
    1: (0x21, 0x23, 0x25, 0x27),
    2: (0x07, 0x17, 0x0E, 0x1E),
    3: (0x20, 0x22, 0x24, 0x26),
    4: (0x07, 0x17, 0x0E, 0x1E),
}
_RESERVED_SAMPLE_MODES = (0x05, 0x09, 0x0D, 0x19, 0x1A, 0x1D, 0x1E)


@dataclass
class _Claims:
    counter: int  # 0 for any
    pools: dict[str, int] = field(default_factory=dict)  # their sizes, by name
    settings: dict[str, int] = field(default_factory=dict)
    either: dict[str, int] = field(default_factory=dict)  # settings of which one is enough
    banked: bool = False  # POWER9: counts only while an L2/L3 event is on PMC4

    def ways(self) -> Iterator[_Claims]:
        pools = self.pools | ({f"PMC{self.counter}": 1} if self.counter else {})
        for choice in [{name: value} for name, value in self.either.items()] or [{}]:
            yield replace(self, pools=pools, settings=self.settings | choice)


def _bits(code: int, low: int, width: int) -> int:
    return code >> low & (1 << width) - 1


def _route(claims: _Claims, unit: int, lane: int, muxes: Sequence[Sequence[int]]) -> None:
    """Each byte of the event bus carries one unit, which may have to pass a multiplexer."""
    claims.settings[f"byte {lane} of the event bus"] = unit
    for number, units in enumerate(muxes):
        if unit in units:
            claims.either[f"event bus multiplexer {number}"] = unit


def _ppc970(code: int, _config1: int) -> _Claims | None:
    counter, unit, lane = _bits(code, 12, 4), _bits(code, 8, 4), _bits(code, 4, 2)
    if counter > 8 or unit > 9:
        return None
    claims = _Claims(counter, {"the 8 counters": 8})
    if unit:
        _route(claims, unit, lane, ((1, 2, 3, 4), (3, 5, 6)))
    if counter or unit:
        half = (counter - 1) // 2 % 2 if counter else lane % 2
        claims.pools[("PMC1, 2, 5 and 6", "PMC3, 4, 7 and 8")[half]] = 4
    if special := _bits(code, 6, 2):
        claims.settings["the speculative event selector"] = special
    return claims


def _power5(code: int, _config1: int) -> _Claims | None:
    counter, unit, lane = _bits(code, 20, 4), _bits(code, 16, 4), _bits(code, 12, 3)
    if counter > 4:
        return _Claims(counter) if code in (0x500009, 0x600005) else None
    claims = _Claims(counter, {_GENERAL: 4})
    on_bus = bool(code & 0x80)
    if on_bus:
        if unit > 12 or (lane > 3 and unit != 12):
            return None
        # Unit 6 is unit 1 by its other multiplexer. The upper word of unit 12 is a unit apart.
        unit = 1 if unit == 6 else unit + lane // 4
        _route(claims, unit, lane % 4, ((0, 1, 2, 3), (1, 4, 7)))
        if unit == 7:
            source = ("L2", "L2", "L2", "L3", "L3", "L3", "memory", "fabric")[code & 7]
            claims.settings[f"the {source} selector"] = _bits(code, 8, 2 + (source == "memory"))
    if counter or on_bus:
        half = (counter - 1) // 2 if counter else lane % 2
        claims.pools[("PMC1 and 2", "PMC3 and 4")[half]] = 2
    return claims


def _power6(code: int, _config1: int) -> _Claims | None:
    counter, unit, lane = _bits(code, 20, 3), _bits(code, 16, 4), _bits(code, 12, 2)
    if counter > 4:
        return _Claims(counter) if code in (0x500009, 0x600005) else None
    claims = _Claims(counter, {_GENERAL: 4})
    if code & 0xF3700:
        _route(claims, unit, lane, ())
        # The driver's mask for byte 3 is sign-extended, and so covers the nest selector too.
        if unit == 5 or lane == 3:
            claims.settings["the nest selector"] = _bits(code, 8, 3) if unit == 5 else 0
    return claims


def _isa207(version: int, code: int, config1: int) -> _Claims | None:
    """POWER8 and later."""
    counter, unit = _bits(code, 16, 4), _bits(code, 12, 4)
    if counter > 4:
        return _Claims(counter) if code in (0x500FA, 0x600F4) else None
    if _reserved(version, code):
        return None
    claims = _Claims(counter, {_GENERAL: 4})
    settings = claims.settings
    if not 6 <= unit <= 9:
        if version > 8 or _bits(code, 22, 1):
            settings["the L1 cache selector"] = _bits(code, 20, 2)
    elif version == 8 and _bits(code, 20, 3):
        return None  # only the hypervisor may set the L2/L3 selector
    elif version == 9:
        settings[_BUS], claims.banked = _bits(code, 0, 8), True
    elif version == 10 and unit == 6:
        settings[_BUS] = _bits(code, 40, 5)
    if version == 10:
        settings["the radix scope"] = _bits(code, 9, 1)
    if _bits(code, 8, 1):
        settings["the sampling mode of marked events"] = _bits(code, 24, 5)

    if version == 8 and code & 0xFF0FE in (0x30056, 0x4F052):
        settings["the fabric match"] = _bits(code, 32, 8)
    elif version == 10 and _bits(code, 29, 3):
        settings["the threshold"] = _bits(code, 29, 11) | config1 << 11
    elif version == 8 or _bits(code, 29, 3):
        # The compare value is a float, whose mantissa must be normalised.
        if _bits(code, 47, 3) and not _bits(code, 45, 2):
            return None
        settings["the threshold"] = _bits(code, 29, 21)
    return claims


def _reserved(version: int, code: int) -> bool:
    unused = {8: -1 << 50 | 0x600, 9: -1 << 52 | 0x200, 10: -1 << 60}[version]
    sample = _bits(code, 24, 5)
    return bool(code & unused) or (
        version > 8
        and (
            sample & 3 == 3
            or sample in (*_RESERVED_SAMPLE_MODES, 0x0C if version == 9 else 0x10)
            or 0xF in (_bits(code, 32, 4), _bits(code, 36, 4))
        )
    )


_RULES: dict[str, Callable[[int, int], _Claims | None]] = {
    "ppc970": _ppc970,
    "power5": _power5,
    "power6": _power6,
    **{f"power{version}": partial(_isa207, version) for version in (8, 9, 10)},
}


@cache
def _listed_alternatives(rules: str) -> dict[int, list[int]]:
    rows = (codes.split() for model, codes in read_table("power-alternatives") if model == rules)
    sets = [[int(code, 16) for code in row] for row in rows]
    return {code: codes for codes in sets for code in codes}


def _alternatives(rules: str, code: int) -> list[int]:
    """The other codes of the same event."""
    if listed := _listed_alternatives(rules).get(code):
        return [other for other in listed if other != code]
    counter, anywhere = _bits(code, 20, 4), code & ~0xF00000
    if not 1 <= counter <= 4:
        return []
    if rules == "power5" and code & 0x7F in _BYTE_DECODE[counter]:
        selector = _BYTE_DECODE[5 - counter][_BYTE_DECODE[counter].index(code & 0x7F)]
        return [anywhere & ~0x7F | selector | 5 - counter << 20]
    if rules == "power6" and code & 0xFE in (0x32, 0x34):
        return [anywhere ^ 0x6 | 5 - counter << 20]
    if rules == "power6" and code & 0xFE in (0x38, 0x3A):
        return [anywhere ^ 0x2 | (counter + 1) % 4 + 1 << 20]
    return []


def _clash(placed: Sequence[_Claims], new: _Claims) -> str:
    for pool, size in reversed(new.pools.items()):
        if sum(pool in other.pools for other in placed) >= size:
            return f"two events need {pool}" if size == 1 else f"too many events need {pool}"
    for name, value in new.settings.items():
        if any(other.settings.get(name, value) != value for other in placed):
            return f"the events need different settings of {name}"
    return ""


def _place(choices: Sequence[Sequence[_Claims]], placed: Sequence[_Claims] = ()) -> str:
    """Try each way of each event. Returns "" on success, or else the first clash."""
    if not choices:
        return ""
    clashes = []
    for way in choices[0]:
        if not (clash := _clash(placed, way) or _place(choices[1:], (*placed, way))):
            return ""
        clashes.append(clash)
    return clashes[0]


def _group_conflict(rules: str, events: Sequence[tuple[int, int]]) -> str:
    as_given, every = [], []
    for code, config1 in events:
        if (claims := _RULES[rules](code, config1)) is None:
            return f"the kernel refuses the code {code:#x}"
        others = (_RULES[rules](other, config1) for other in _alternatives(rules, code))
        # POWER6's PMC5 and 6 cannot interrupt, so a search among alternatives leaves them out.
        usable = [c for c in (claims, *others) if c and not (rules == "power6" and c.counter > 4)]
        as_given.append(list(claims.ways()))
        every.append([way for choice in usable for way in choice.ways()])
    on_pmc4 = {ways[0].counter == 4 for ways in as_given if ways[0].banked}
    if not (clash := _place(as_given)):
        return "an L2/L3 event needs another on PMC4 before it" if on_pmc4 == {False} else ""
    # Once it has to search among alternatives, the kernel no longer pairs L2/L3 events.
    return clash if len(on_pmc4) > 1 or not all(every) else _place(every)


def power_conflict(rules: str, events: Sequence[tuple[int, int]]) -> str:
    """Why these (code, config1) cannot be opened as a group in this order; "" if they can."""
    # The kernel checks the group anew as each member joins.
    conflicts = (_group_conflict(rules, events[: n + 1]) for n in range(len(events)))
    return next(filter(None, conflicts), "")
