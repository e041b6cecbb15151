"""Native names from libpfm4, which is loaded only once a name needs it."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Iterable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p, sizeof
from functools import cache

from pmcd.errors import SpecError
from pmcd.events.draft import Draft
from pmcd.events.event import Kind
from pmcd.events.machine import Machine
from pmcd.events.pmu import Pmu
from pmcd.events.spec import MODIFIERS, parse_number, quote

_OS_NONE, _OS_PERF_EVENT = 0, 1
_BOTH_MODES = 0x9
_CORE, _UNIT_MASK = 1, 1
_MAX_PMUS = 4096
# Its other modifiers set parts of perf_event_attr that are ours, and would be silently lost.
_CODE_MODIFIERS = ("t", "ldlat", "intx", "intxcp", "fe_thres")
_LOCK = threading.RLock()  # the library is not thread-safe


class _PmuInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("desc", c_char_p),
        ("size", c_size_t),
        *((name, c_int) for name in ("pmu", "type", "nevents", "first_event")),
        ("counts", c_int * 3),
        ("is_present", c_uint, 1),
    )


_INFO_HEAD = (
    ("name", c_char_p),
    ("desc", c_char_p),
    ("equiv", c_char_p),
    ("size", c_size_t),
    ("code", c_uint64),
)


class _EventInfo(ctypes.Structure):
    _fields_ = (*_INFO_HEAD, ("ids", c_int * 3), ("nattrs", c_int), ("rest", c_int * 2))


class _AttrInfo(ctypes.Structure):
    _fields_ = (*_INFO_HEAD, ("type", c_int), ("rest", c_int * 3), ("default", c_uint64))


class _EncodeArg(ctypes.Structure):
    _fields_ = (("attr", c_void_p), ("fstr", c_void_p), ("size", c_size_t), ("rest", c_int * 4))


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return None
    library.pfm_strerror.restype = c_char_p
    # It reads this once. putenv leaves os.environ, which children inherit, as it is.
    variable = "LIBPFM_ENCODE_INACTIVE"
    os.putenv(variable, "1")
    try:
        return library if library.pfm_initialize() == 0 else None
    finally:
        if variable not in os.environ:
            os.unsetenv(variable)


class _Table:
    """The events of one of libpfm's PMUs."""

    def __init__(self, library: ctypes.CDLL, info: _PmuInfo) -> None:
        self._library = library
        self.name: str = info.name.decode()
        self.events: dict[str, int] = {}
        index = info.first_event
        while index != -1:
            self.events.setdefault(self.event(index).name.decode().lower(), index)
            index = library.pfm_get_event_next(index)

    def event(self, index: int) -> _EventInfo:
        info = _EventInfo(size=sizeof(_EventInfo))
        self._library.pfm_get_event_info(index, _OS_NONE, byref(info))
        return info

    def unit_masks(self, index: int) -> dict[str, str]:
        """Their descriptions, by name."""
        masks = {}
        for number in range(self.event(index).nattrs):
            info = _AttrInfo(size=sizeof(_AttrInfo))
            failed = self._library.pfm_get_event_attr_info(index, number, _OS_NONE, byref(info))
            if not failed and info.type == _UNIT_MASK:
                masks[info.name.decode()] = _text(info.desc)
        return masks

    def encode(self, name: str) -> tuple[int, int] | str:
        """config and config1, or the library's objection."""
        attr = (c_uint64 * 32)()
        argument = _EncodeArg(attr=ctypes.addressof(attr), size=sizeof(_EncodeArg))
        failed = self._library.pfm_get_os_event_encoding(
            f"{self.name}::{name}".encode(), _BOTH_MODES, _OS_PERF_EVENT, byref(argument)
        )
        return _text(self._library.pfm_strerror(failed)) if failed else (attr[1], attr[7])


def _text(raw: bytes | None) -> str:
    return " ".join((raw or b"").decode(errors="replace").split())


def _core_pmus(library: ctypes.CDLL) -> Iterator[_PmuInfo]:
    for number in range(_MAX_PMUS):
        info = _PmuInfo(size=sizeof(_PmuInfo))
        if library.pfm_get_pmu_info(number, byref(info)) == 0 and info.type == _CORE:
            yield info


def installed() -> bool:
    with _LOCK:
        return _library() is not None


class LibpfmNames:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._tables: dict[Pmu, _Table | None] = {}

    def _table(self, pmu: Pmu) -> _Table | None:
        if pmu not in self._tables:
            self._tables[pmu] = self._load(pmu) if pmu.kind is Kind.CORE else None
        return self._tables[pmu]

    def _load(self, pmu: Pmu) -> _Table | None:
        # It detects the CPU that it happens to run on, which is no guide among several kinds.
        detect = self._machine.native and len(self._machine.naming_pmus) == 1
        library = _library() if detect or pmu.model.libpfm else None
        if library is None:
            return None
        known = {info.name.decode(): info for info in _core_pmus(library)}
        present = [name for name, info in known.items() if detect and info.is_present]
        specific = [name for name in present if name != "ix86arch"]
        for name in (*specific, *pmu.model.libpfm, *present):
            if name in known:
                return _Table(library, known[name])
        return None

    def unit_masks(self, name: str, pmu: Pmu) -> list[str]:
        """The unit masks of an event, in lower case."""
        with _LOCK:
            table = self._table(pmu)
            head = re.split("[:.]", name.rpartition("::")[2])[0]
            if table is None or head not in table.events:
                return []
            return [mask.lower() for mask in table.unit_masks(table.events[head])]

    def find(self, name: str, pmu: Pmu) -> Draft | None:
        prefix, _, rest = name.rpartition("::")
        head, *parts = re.split("[:.]", rest)
        if "-" in head:  # none of its names has one, so it need not be loaded
            return None
        with _LOCK:
            table = self._table(pmu)
            if table is None or prefix not in ("", table.name) or head not in table.events:
                return None
            event = table.event(table.events[head])
            masks = table.unit_masks(table.events[head])
            described = {mask.lower(): text for mask, text in masks.items()}
            for part in parts:
                known = part in described or part.partition("=")[0] in _CODE_MODIFIERS
                if not known and parse_number(part) is None:
                    raise SpecError(f"{quote(part)} is not part of {_choices(event, masks)}")
            encoded = table.encode(":".join((head, *parts)))
        if isinstance(encoded, str):
            raise SpecError(f"libpfm4 reports {encoded!r} for {_choices(event, masks)}")
        details = [described[part] for part in parts if part in described]
        description = ": ".join((_text(event.desc).rstrip("."), "; ".join(details)))
        return Draft(
            pmu,
            (*encoded, 0, 0),
            origin=f"libpfm4 {table.name}",
            description=description.removesuffix(": "),
        )

    def names(self, pmu: Pmu) -> Iterable[str]:
        names = []
        with _LOCK:
            if table := self._table(pmu):
                for index in table.events.values():
                    name = table.event(index).name.decode()
                    names += [name, *(f"{name}:{mask}" for mask in table.unit_masks(index))]
        return names


def _choices(event: _EventInfo, masks: dict[str, str]) -> str:
    name = event.name.decode()
    if not masks:
        return f"{name}, which has no unit masks; {MODIFIERS}"
    listed = ", ".join(list(masks)[:24]) + (", ..." if len(masks) > 24 else "")
    return f"{name}, whose unit masks are {listed}; for example {name}:{next(iter(masks))}"
