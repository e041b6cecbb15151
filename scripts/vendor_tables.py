"""Writes pmcd/events/data/vendor from the event JSON in Debian's linux-source packages.

    python scripts/vendor_tables.py linux-source-7.3_*.deb linux-source-6.12_*.deb ...

Give the newest first. It decides each code, and the others add the names that it has dropped.
Only facts are taken: names, codes, extra registers and the counters that an event may use.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from pmcd.events.draft import Draft
from pmcd.events.jsonfolder import Files, map_rows, matches, read_rows
from pmcd.events.jsonrows import is_core, terms_of
from pmcd.events.pmu import Pmu
from pmcd.events.vendor import FOLDER
from pmcd.linux.cpulist import format_cpus

_X86 = {
    "event": "config:0-7,32-35",
    "umask": "config:8-15,40-47",
    "edge": "config:18",
    "any": "config:21",
    "inv": "config:23",
    "cmask": "config:24-31",
    "eq": "config:36",
}
FORMATS = {"x86": _X86, "arm64": {"event": "config:0-15"}}
REGISTERS = ("offcore_rsp", "ldlat", "frontend")
INTEL = [f"GenuineIntel-{family}-{model:X}" for family in (6, 18, 19) for model in range(256)]

EXTRACT = """
dpkg-deb --fsys-tarfile "$1" | tar -xO --wildcards './usr/src/linux-source-*.tar.xz' |
    tar -xJ -C "$2" --strip-components=5 --wildcards '*/tools/perf/pmu-events/arch'
"""


def identities(pattern):
    """The CPUs that a row of mapfile.csv names. pmcd's models say which table an AMD core has."""
    if pattern.startswith("0x"):
        return [pattern]
    found = [cpuid for cpuid in INTEL if matches(pattern, cpuid)]
    stepped = (f"{cpuid}-{stepping:X}" for cpuid in INTEL for stepping in range(16))
    return found or [cpuid for cpuid in stepped if matches(pattern, cpuid)]


def counters(row, code):
    listed = row.get("CounterHTOff") or row.get("Counter", "")
    if listed.startswith("Fixed") or listed in ("32", "33", "34", "35", "36", "37", "38"):
        return "" if code & 0xFF else "fixed"  # with a general counter's code, it can use one
    return format_cpus(int(number) for number in listed.split(",") if number.strip())


def line(row, pmu):
    terms = terms_of(row)
    if terms is None:
        raise SystemExit(f"this row is not understood: {row}")
    extra = [term for term in terms.lower().split(",") if term.startswith(REGISTERS)]
    draft = Draft(pmu).with_terms(",".join(t for t in terms.lower().split(",") if t not in extra))
    if draft.missing:
        raise SystemExit(f"{draft.missing}: {row}")
    registers = [f"{name}={int(value, 0):#x}" for name, value in (t.split("=") for t in extra)]
    code = draft.words[0]
    return "\t".join([f"{code:#x}", counters(row, code), *registers]).rstrip()


def read(root, tables, cpus):
    """Adds what `tables` and `cpus` lack. Both go by a table's name and kind of core."""
    for arch, formats in FORMATS.items():
        pmu = Pmu("cpu", 4, {f"format/{name}": bits for name, bits in formats.items()})
        for pattern, _, folder, *_ in map_rows(root / arch / "mapfile.csv"):
            own = tuple(sorted((root / arch / folder).glob("*.json")))
            keys = set()
            for row in read_rows(Files(own, tuple(sorted((root / arch).glob("*.json"))))):
                name = row.get("EventName", "").lower()
                if name and is_core(row) and "MetricExpr" not in row:
                    keys.add(key := (Path(folder).name, row.get("Unit", "")))
                    tables.setdefault(key, {}).setdefault(name, line(row, pmu))
            taken = {cpuid for cpuids in cpus.values() for cpuid in cpuids}
            for key in keys:
                cpus.setdefault(key, []).extend(c for c in identities(pattern) if c not in taken)


def write(tables, cpus, versions):
    for old in FOLDER.glob("*.tsv"):
        old.unlink()
    source = f"# Written by scripts/vendor_tables.py from the event JSON of Linux {versions}.\n"
    index = [source, "# Table, kind of core, identities.\n"]
    for (folder, unit), rows in sorted(tables.items()):
        table = f"{folder}-{unit.removeprefix('cpu_')}" if unit else folder
        lines = (f"{name}\t{rest}\n" for name, rest in sorted(rows.items()))
        head = f"{source}# Name, code, general counters, extra register.\n"
        (FOLDER / f"{table}.tsv").write_text(head + "".join(lines))
        if cpus[folder, unit]:
            index.append(f"{table}\t{unit}\t{' '.join(cpus[folder, unit])}\n")
    (FOLDER / "cpus.tsv").write_text("".join(index))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("packages", nargs="+", type=Path)
    packages = parser.parse_args().packages
    tables, cpus = {}, {}
    for package in packages:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["sh", "-ec", EXTRACT, "sh", package, folder], check=True)
            read(Path(folder), tables, cpus)
    write(tables, cpus, ", ".join(p.name.split("_")[0].rpartition("-")[2] for p in packages))


if __name__ == "__main__":
    main()
