"""The machine's CPUs, from sysfs."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from pmcd.linux.cpulist import parse_cpus

_LONGEST = 65536  # bytes; sysfs gives a whole file in one read


class Topology:
    def __init__(self, sysfs: Path) -> None:
        self._folder = sysfs / "devices/system/cpu"
        self.online_list = self._folder / "online"
        self.possible = self._list("possible") or self.present()
        self.isolated = self._list("isolated") | self._list("nohz_full")

    def present(self) -> frozenset[int]:
        """A virtual machine can be given more while it runs."""
        return self._list("present") or self._list("online")

    def online(self) -> frozenset[int]:
        return self._list("online")

    def places(self) -> dict[str, list[str | None]]:
        """The socket, core and node of each present CPU, named as perf names them."""
        sockets, cores, nodes = [], [], []
        for cpu in sorted(self.present()):
            folder = self._folder / f"cpu{cpu}"
            socket, die, core = (
                _text(folder / "topology" / name)
                for name in ("physical_package_id", "die_id", "core_id")
            )
            node = next((path.name[4:] for path in folder.glob("node[0-9]*")), "0")
            sockets.append(f"S{socket}" if socket else None)
            cores.append(f"S{socket}-D{max(int(die or 0), 0)}-C{core}" if core else None)
            nodes.append(f"N{node}" if socket else None)
        return {"socket": sockets, "core": cores, "node": nodes}

    def _list(self, name: str) -> frozenset[int]:
        return _parsed(_text(f"{self._folder}/{name}"))


@lru_cache(maxsize=8)  # a reading may look at the online CPUs
def _parsed(text: str) -> frozenset[int]:
    return frozenset(parse_cpus(text.replace("(null)", "")))


def _text(path: Path | str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_LONGEST).decode().strip()
    except FileNotFoundError:  # an offline CPU has no topology
        return ""
