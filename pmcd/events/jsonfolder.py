"""Finds and reads a CPU's files in a folder of event JSON.

The folder is the kernel's tools/perf/pmu-events/arch or Intel's perfmon, or lies above or in one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pmcd.errors import Error
from pmcd.events import vendor
from pmcd.events.files import read_text
from pmcd.events.jsonrows import Row
from pmcd.events.pmu import Pmu
from pmcd.events.spec import quote

_DEPTHS = ("", "*/", "arch/*/", "pmu-events/arch/*/", "tools/perf/pmu-events/arch/*/")
# perfmon has one file for each kind of core, and its mapfile calls them so.
_ROLES = {"core": "cpu_core", "atom": "cpu_atom", "lowpower_atom": "cpu_lowpower"}


class Files(NamedTuple):
    own: tuple[Path, ...] = ()
    standard: tuple[Path, ...] = ()  # the architecture's, which the CPU's own rows refer to


class JsonFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _mapfiles(self) -> list[Path]:
        if not self.path.is_dir():
            raise Error(f"the event JSON {quote(str(self.path))} is not a folder")
        found = (sorted(self.path.glob(f"{depth}mapfile.csv")) for depth in _DEPTHS)
        return next(filter(None, found), [])

    @property
    def empty(self) -> bool:
        return not self._mapfiles and not self._files_here()

    def _files_here(self) -> tuple[Path, ...]:
        return _json_in(self.path) or _json_in(self.path / "events")

    def files(self, core: Pmu) -> Files:
        """Those of one kind of core, and of the uncore beside it. There may be none."""
        if not self._mapfiles:
            return self._of_one_model(core)
        for mapfile in self._mapfiles:
            if files := _mapped(mapfile, core):
                return files
        # An unlisted Arm core still has the architecture's common events.
        common = (mapfile.with_name("common-and-microarch.json") for mapfile in self._mapfiles)
        return Files(tuple(p for p in common if core.model.arch == "arm64" and p.is_file()))

    def _of_one_model(self, core: Pmu) -> Files:
        """The folder is taken to be this CPU's, unless a mapfile above it knows better."""
        folder = self.path.resolve()
        above = [path for path in folder.parents if (path / "mapfile.csv").is_file()]
        if above and (files := _mapped(above[0] / "mapfile.csv", core)):
            return files._replace(own=tuple(p for p in files.own if p.is_relative_to(folder)))
        own = self._files_here()
        cores = [path for path in own if path.name.endswith("_core.json")]
        if len(cores) > 1:  # perfmon's files of a hybrid CPU; its small cores are called -mont
            small = core.model.pmu != "cpu_core"
            suited = [path for path in cores if path.name.endswith("mont_core.json") == small]
            if len(suited) != 1 or not core.model.whole:
                raise Error(
                    f"the event JSON folder {quote(str(self.path))} has files for several kinds "
                    "of core; name the folder that has mapfile.csv"
                )
            own = tuple(path for path in own if path in suited or path not in cores)
        return Files(own, _json_in(above[0]) if above else ())


def map_rows(mapfile: Path) -> Iterator[list[str]]:
    """Each has a pattern of CPU identities, a version, and a folder or a file."""
    for line in (read_text(mapfile) or "").splitlines():
        columns = [column.strip() for column in line.split(",")]
        if len(columns) >= 3 and not line.startswith("#"):
            yield columns


def matches(pattern: str, cpuid: str) -> bool:
    """Whether a pattern of mapfile.csv is for this CPU. Most x86 ones leave out the stepping."""
    pattern = pattern.replace("[:xdigit:]", "0-9a-f")
    try:
        forms = (cpuid, cpuid.rpartition("-")[0])
        return any(form and re.fullmatch(pattern, form, re.IGNORECASE) for form in forms)
    except re.error:
        return False


def read_rows(files: Files) -> Iterator[Row]:
    """Of events and of metrics, each with what it takes from the architecture's row."""
    standard = {
        name.lower(): row
        for row in _rows(files.standard)
        if (name := row.get("EventName") or row.get("MetricName"))
    }
    for row in _rows(files.own):
        yield standard.get(row.get("ArchStdEvent", "").lower(), {}) | row


def _mapped(mapfile: Path, core: Pmu) -> Files | None:
    rows = [row for row in map_rows(mapfile) if _describes(row, core)]
    if not rows:
        return None
    if rows[0][2].endswith(".json"):
        return Files(_listed(mapfile.parent, rows, core))
    return Files(_json_in(mapfile.parent / rows[0][2]), _json_in(mapfile.parent))


def _describes(row: list[str], core: Pmu) -> bool:
    # The last row of each AMD family takes in every later model, so pmcd's own knowledge decides.
    if core.cpuid.startswith("AuthenticAMD") and vendor.has_table(row[2]):
        return row[2] == core.model.vendor
    return matches(row[0], core.cpuid)


def _listed(root: Path, rows: list[list[str]], core: Pmu) -> tuple[Path, ...]:
    """perfmon's mapfile names each file, and says what it holds."""
    paths = []
    for _, _, file, *about in rows:
        kind, role = (about or [""])[0], "".join(about[3:4]).lower()
        own_core = kind == "hybridcore" and _ROLES.get(role) == core.model.pmu
        if own_core or kind in ("core", "offcore", "uncore", "uncore experimental"):
            paths.append(root / file.lstrip("/"))
    return tuple(paths)


def _json_in(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(folder.glob("*.json")))


def _rows(paths: Iterable[Path]) -> Iterator[dict[str, str]]:
    for path in paths:
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            where = f"{quote(path.name)} in {quote(str(path.parent))}"  # a long path is cut short
            raise Error(f"cannot read the event JSON {where}: {error}") from None
        rows = content.get("Events") if isinstance(content, dict) else content
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict):
                yield {key: str(value) for key, value in row.items() if value is not None}
