import json
from functools import cache, reduce
from operator import or_
from pathlib import Path

import pytest

from pmcd.events import libpfm, vendor
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
from tests.machines import write

needs_libpfm = pytest.mark.skipif(not libpfm.installed(), reason="libpfm4 is not installed")


def table(name):
    lines = (Path(__file__).with_name("data") / f"{name}.tsv").read_text().splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


@cache
def described(model):
    return Catalogue(Machine.described(model, None))


def one(catalogue, spec, **options):
    ((event,),) = catalogue.resolve([spec], **options)
    return event


def encoding(catalogue, spec, **options):
    event = one(catalogue, spec, **options)
    assert not event.unavailable
    (only,) = event.encodings
    return only


def mode_of(encoding):
    return "u" * (not encoding.exclude_user) + "k" * (not encoding.exclude_kernel)


def is_listed(pmu, code):
    """Whether the vendor's table has the event, with each bit of its unit mask."""
    if code in (0x4F2E, 0x412E):  # architectural, although some of Intel's tables leave them out
        return True
    masks = [row.code & 0xFF00 for row in vendor.table_of(pmu) if not (row.code ^ code) & ~0xFF00]
    return bool(masks) and not code & 0xFF00 & ~reduce(or_, masks)


def event_json(root):
    """A small folder in the layout of the kernel's, with each of its oddities."""

    def row(name, code=None, umask=None, **more):
        fields = {"EventName": name, "EventCode": code, "UMask": umask, **more}
        return {"BriefDescription": f"About {name}"} | {k: v for k, v in fields.items() if v}

    files = {
        "x86/mapfile.csv": "Family-model,Version,Filename,EventType\n"
        "GenuineIntel-6-(4E|5E|9E),v1,skylake,core\n"
        "GenuineIntel-6-55-[56789ABCDEF],v1,cascadelakex,core\n"
        "GenuineIntel-6-55-[01234],v1,skylakex,core\n"
        "GenuineIntel-6-8F,v1,sapphirerapids,core\n"
        "GenuineIntel-6-(97|B7),v1,alderlake,core\n"
        "AuthenticAMD-25-([245][[:xdigit:]]|[[:xdigit:]]),v1,amdzen3,core\n"
        "AuthenticAMD-25-[[:xdigit:]]+,v1,amdzen4,core\n"
        "AuthenticAMD-26-[[:xdigit:]]+,v1,amdzen5,core",
        "x86/amdzen3/cache.json": [row("only_zen3", "0x60", "0x01")],
        "x86/amdzen4/cache.json": [row("l2_request_g1.all", "0x60", "0xff")],
        "x86/amdzen5/cache.json": [row("l2_fill_rsp_src.all", "0x165", "0xde")],
        "x86/skylakex/core.json": [row("STEPPING.EVENT", "0x11")],
        "x86/cascadelakex/core.json": [row("STEPPING.EVENT", "0x22")],
        "x86/skylake/pipeline.json": [
            row("INST_RETIRED.ANY", None, "0x1"),
            row("CPU_CLK_UNHALTED.THREAD", None, "0x2"),
            row("OWN.MASK", "0x5E", "0x1", CounterMask="1", Invert="1", EdgeDetect="1"),
            row("OFFCORE.ANY", "0xB7, 0xBB", "0x1", MSRIndex="0x1a6,0x1a7", MSRValue="0x10001"),
            row("NEW.REGISTER", "0x2a", "0x1", MSRIndex="0x3d0", MSRValue="0x1"),
            {"MetricName": "IPC", "MetricExpr": "instructions / cycles"},
        ],
        "x86/skylake/groups.json": {"Backend": "not a list of events"},
        "x86/sapphirerapids/cache.json": [
            row("L2_RQSTS.REFERENCES", "0x24", "0xff"),
            row("UNC_M_CAS_COUNT.RD", "0x05", "0xcf", Unit="iMC", ScaleUnit="64Bytes"),
            row("UNC_M_BUSY", "0x80", Unit="iMC", CounterMask="2"),
        ],
        "x86/alderlake/cache.json": [
            row("BOTH.KINDS", "0x11", "0x1", Unit="cpu_core"),
            row("BOTH.KINDS", "0x22", "0x2", Unit="cpu_atom"),
        ],
        "arm64/mapfile.csv": "# MIDR,version,folder,type\n0x00000000410fd0c0,v1,arm/n1,core",
        "arm64/common-and-microarch.json": [
            row("L2D_CACHE", "0x16"),
            row("L2D_CACHE_LMISS_RD", "0x4009"),
        ],
        "arm64/recommended.json": [row("L1D_CACHE_RD", "0x40")],
        "arm64/arm/n1/cache.json": [{"ArchStdEvent": "L1D_CACHE_RD"}],
        "powerpc/mapfile.csv": "0x004[bcd][[:xdigit:]]{4},1,power8,core\n"
        "0x004e[[:xdigit:]]{4},1,power9,core\n0x0080[[:xdigit:]]{4},1,power10,core",
        "powerpc/power8/cache.json": [row("PM_DATA_FROM_L2MISS", "0x200fe")],
        "powerpc/power9/cache.json": [
            row("PM_DATA_FROM_L2MISS", "0x200FE"),
            row("PM_LD_REF_L1", "0x100FC"),
        ],
        "powerpc/power10/cache.json": [row("PM_DATA_FROM_L2", "0x340000000C040")],
    }
    write(root, {k: v if isinstance(v, str) else json.dumps(v) for k, v in files.items()})
    return root
