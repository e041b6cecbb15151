"""What one row of a vendor's event JSON means: the kernel's form of it, and Intel's own."""

from __future__ import annotations

from collections.abc import Mapping

from pmcd.events.spec import parse_number

Row = Mapping[str, str]

_CODES = {"ConfigCode": "config", "EventidCode": "eventid", "EventCode": "event"}
_TERMS = {
    "UMask": "umask",
    "CounterMask": "cmask",
    "Invert": "inv",
    "EdgeDetect": "edge",
    "AnyThread": "any",
    "Equal": "eq",
    "PortMask": "ch_mask",
    "FCMask": "fc_mask",
    "NodeType": "type",
    "RdWrMask": "rdwrmask",
    "EnAllCores": "enallcores",
    "EnAllSlices": "enallslices",
    "SliceId": "sliceid",
    "ThreadMask": "threadmask",
}
_REGISTERS = dict.fromkeys((0x1A6, 0x1A7, 0x3E0), "offcore_rsp") | {
    0x3F6: "ldlat",
    0x3F7: "frontend",
}
# The events of Intel's fixed counters have no code, or a meaningless one. These are the codes of
# the same events on a general counter, which the kernel moves to the fixed one where it can.
_FIXED = {
    "inst_retired.any": "event=0xc0",
    "inst_retired.any_p": "event=0xc0",
    "cpu_clk_unhalted.thread": "event=0x3c",
    "cpu_clk_unhalted.core": "event=0x3c",
    "cpu_clk_unhalted.thread_any": "event=0x3c,any=1",
    "cpu_clk_unhalted.ref": "event=0,umask=3",
}
# By unit mask. A kernel that does not know these would put them on a general counter as they are.
_LATER_FIXED = {5: "event=0x73", 6: "event=0x9c,umask=0x1", 7: "event=0xc2,umask=0x2"}
_LAST_PSEUDO_CODE = 4
_NO_VALUE = ("", "na", "null")


def is_core(row: Row) -> bool:
    return row.get("Unit", "cpu").startswith("cpu")


def terms_of(row: Row) -> str | None:
    """The row as sysfs would write it. None for a metric, or a row that is not fully understood."""
    if fixed := _FIXED.get(row["EventName"].lower()):
        return fixed
    if "MetricExpr" in row or not row.keys() & {*_CODES, "UMask", "Unit"}:
        return None
    code = next((key for key in _CODES if key in row), "EventCode")
    values = {}
    for key in (code, "ExtSel", "UMaskExt", "MSRIndex", *_TERMS):
        if (number := _first(row.get(key, ""))) is None:
            return None
        values[key] = number
    on_fixed_counter = code not in row or row.get("Counter", "").startswith("Fixed")
    if is_core(row) and on_fixed_counter and values["UMask"] > _LAST_PSEUDO_CODE:
        return _LATER_FIXED.get(values["UMask"])
    # In Intel's own files these uncore events have codes that mean something else to the kernel.
    if not is_core(row) and row.get("CounterType", "PGMABLE") != "PGMABLE":
        return None
    values["UMask"] |= values["UMaskExt"] << 8
    terms = [f"{_CODES[code]}={values[code] | values['ExtSel'] << 8:#x}"]
    terms += [f"{term}={values[key]:#x}" for key, term in _TERMS.items() if values[key]]
    if values["MSRIndex"]:
        if values["MSRIndex"] not in _REGISTERS:
            return None
        terms.append(f"{_REGISTERS[values['MSRIndex']]}={row.get('MSRValue', '0').strip()}")
    if (filters := row.get("Filter", "")) not in _NO_VALUE:
        if "=" not in filters:  # Intel names the register to set, and gives no value
            return None
        terms.append(filters)
    return ",".join(terms)


def _first(numbers: str) -> int | None:
    """Of a list of codes, the first: the kernel moves the event to another if it must."""
    first = numbers.split(",")[0].strip()
    return 0 if first in _NO_VALUE else parse_number(first)
