"""The calls into libpfm4. It is not thread-safe."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p, sizeof
from functools import cache
from itertools import count
from typing import NamedTuple

_OS_NONE, _OS_PERF_EVENT = 0, 1
_BOTH_MODES = 0x9
_CORE, _UNIT_MASK = 1, 1
_NO_SUCH_NUMBER = -2  # PFM_ERR_INVAL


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
def library() -> ctypes.CDLL | None:
    try:
        loaded = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return None
    loaded.pfm_strerror.restype = c_char_p
    # It reads this once. putenv leaves os.environ, which children inherit, as it is.
    variable = "LIBPFM_ENCODE_INACTIVE"
    os.putenv(variable, "1")
    try:
        return loaded if loaded.pfm_initialize() == 0 else None
    finally:
        if variable not in os.environ:
            os.unsetenv(variable)


class Item(NamedTuple):
    """An event, or one of its unit masks."""

    name: str
    code: int
    description: str


class Table:
    """The events of one of libpfm's PMUs. Both kinds of item go by name, in lower case."""

    def __init__(self, loaded: ctypes.CDLL, info: _PmuInfo) -> None:
        self._library = loaded
        self.name: str = info.name.decode()
        self.events: dict[str, Item] = {}
        self._places: dict[str, tuple[int, int]] = {}  # its index, and its number of attributes
        self._masks: dict[str, dict[str, Item]] = {}
        index = info.first_event
        while index != -1:
            event = _EventInfo(size=sizeof(_EventInfo))
            loaded.pfm_get_event_info(index, _OS_NONE, byref(event))
            key = event.name.decode().lower()
            self.events.setdefault(key, _item(event))
            self._places.setdefault(key, (index, event.nattrs))
            index = loaded.pfm_get_event_next(index)

    def unit_masks(self, event: str) -> dict[str, Item]:
        if event not in self._masks:
            index, attributes = self._places[event]
            masks = self._masks[event] = {}
            for number in range(attributes):
                info = _AttrInfo(size=sizeof(_AttrInfo))
                failed = self._library.pfm_get_event_attr_info(index, number, _OS_NONE, byref(info))
                if not failed and info.type == _UNIT_MASK:
                    masks[info.name.decode().lower()] = _item(info)
        return self._masks[event]

    def encode(self, name: str) -> tuple[int, int] | str:
        """config and config1, or the library's objection."""
        attr = (c_uint64 * 32)()
        argument = _EncodeArg(attr=ctypes.addressof(attr), size=sizeof(_EncodeArg))
        failed = self._library.pfm_get_os_event_encoding(
            f"{self.name}::{name}".encode(), _BOTH_MODES, _OS_PERF_EVENT, byref(argument)
        )
        return _text(self._library.pfm_strerror(failed)) if failed else (attr[1], attr[7])


def open_table(names: Sequence[str], *, detect: bool) -> Table | None:
    """The first of these that it has. With `detect`, that of the CPU which it finds comes first."""
    if (loaded := library()) is None:
        return None
    known = {info.name.decode(): info for info in _core_pmus(loaded)}
    present = [name for name, info in known.items() if detect and info.is_present]
    specific = [name for name in present if name != "ix86arch"]
    name = next((name for name in (*specific, *names, *present) if name in known), None)
    return Table(loaded, known[name]) if name else None


def _item(info: _EventInfo | _AttrInfo) -> Item:
    return Item(info.name.decode(), info.code, _text(info.desc))


def _text(raw: bytes | None) -> str:
    return " ".join((raw or b"").decode(errors="replace").split())


def _core_pmus(loaded: ctypes.CDLL) -> Iterator[_PmuInfo]:
    for number in count(1):
        info = _PmuInfo(size=sizeof(_PmuInfo))
        result = loaded.pfm_get_pmu_info(number, byref(info))
        if result == _NO_SUCH_NUMBER:
            return
        if result == 0 and info.type == _CORE:
            yield info
