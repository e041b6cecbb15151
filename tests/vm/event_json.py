"""The event JSON of Linux 6.12, from Debian. `python -m tests.vm.event_json` prints its folder."""

from pathlib import Path

from tests.vm import cache, debian
from tests.vm.host import run


def folder() -> Path:
    return cache.get("event-json", [debian.release()], [Path(__file__)], _build)


def _build(scratch: Path, result: Path) -> None:
    archive = debian.Archive("amd64", scratch / "apt")
    source = archive.unpack_part("linux-source-6.12", "usr/src/linux-source-*.tar.xz")
    run(
        *("tar", "-x", "--use-compress-program=xz -T0", "-f", source, "-C", result),
        *("--no-same-owner", "--strip-components=5", "--wildcards", "*/perf/pmu-events/arch"),
    )


if __name__ == "__main__":
    print(folder())
