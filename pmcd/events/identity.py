"""Which CPU a machine has, and whether it is a guest."""

from __future__ import annotations

import re
from pathlib import Path

from pmcd.events.files import read_text

_X86_VENDORS = {0: "GenuineIntel", 2: "AuthenticAMD", 9: "HygonGenuine"}
_HYPERVISORS = re.compile(
    r"qemu|kvm|vmware|virtualbox|xen|bochs|parallels|virtual machine|compute engine|dummy-virt"
    r"|cloud hypervisor|apple virtualization|amazon ec2(?!.*metal)",
    re.IGNORECASE | re.DOTALL,
)


def cpu_id(sysfs: Path, cpuinfo: str, cpu: int) -> str:
    """The CPU's identity as the kernel's mapfile.csv writes it, or "" if nothing tells."""
    if midr := _midr(sysfs, cpu):
        return f"0x{midr & ~0xF0000F:016x}"  # without variant and revision
    info = dict(re.findall(r"^(\w[\w ]*?)\s*: *(.*)$", cpuinfo.split("\n\n")[0], re.MULTILINE))
    if "vendor_id" in info and info.get("model", "").isdecimal():
        stepping = int(info["stepping"]) if info.get("stepping", "").isdecimal() else 0
        return f"{info['vendor_id']}-{info.get('cpu family')}-{int(info['model']):X}-{stepping:X}"
    if pvr := re.search(r"\(pvr (\w{4}) (\w{4})\)", cpuinfo):
        return f"0x{pvr[1]}{pvr[2]}"
    if x86 := re.search(r"x86,ven([0-9A-F]+)fam([0-9A-F]+)mod([0-9A-F]+)", _modalias(sysfs)):
        vendor, family, model = (int(number, 16) for number in x86.groups())
        return f"{_X86_VENDORS.get(vendor, 'x86')}-{family}-{model:X}-0"
    return ""


def arm_revision(sysfs: Path, cpu: int) -> str:
    """Like r0p3, or "" on any other CPU."""
    midr = _midr(sysfs, cpu)
    return f"r{midr >> 20 & 15}p{midr & 15}" if midr else ""


def is_virtual(sysfs: Path, cpuinfo: str) -> bool:
    if flags := re.search(r"^flags\s*:.*", cpuinfo, re.MULTILINE):
        return "hypervisor" in flags[0].split()
    if ":x86," in (modalias := _modalias(sysfs)):
        return ",009F" in modalias  # the same flag, by its number
    if read_text(sysfs / "hypervisor/type") or "emulated by qemu" in cpuinfo:
        return True
    clues = (
        "class/dmi/id/sys_vendor",
        "class/dmi/id/product_name",
        "firmware/devicetree/base/compatible",
    )
    return bool(_HYPERVISORS.search(" ".join(read_text(sysfs / clue) or "" for clue in clues)))


def _midr(sysfs: Path, cpu: int) -> int:
    text = read_text(sysfs / f"devices/system/cpu/cpu{cpu}/regs/identification/midr_el1")
    try:
        return int(text or "", 16)
    except ValueError:
        return 0


def _modalias(sysfs: Path) -> str:
    return read_text(sysfs / "devices/system/cpu/modalias") or ""
