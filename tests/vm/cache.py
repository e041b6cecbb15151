"""Things that are slow to build, kept outside the checkout under a hash of their recipe."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.vm.host import say

UNUSED_FOR = 7 * 86400  # seconds, after which a folder is removed


def get(
    name: str, settings: Sequence, files: Sequence[Path], build: Callable[[Path, Path], None]
) -> Path:
    """The folder that these settings and files give. `build(scratch, result)` fills a new one."""
    recipe = repr([*settings, *((file.name, file.read_bytes()) for file in files)])
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    cache = home / "pmcd-vm" / name
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            say(f"building {folder}")
            start = time.monotonic()
            _build(cache / "building", folder, build)
            say(f"built in {time.monotonic() - start:.0f} s")
        os.utime(folder)
        for other in cache.iterdir():
            if other.is_dir() and other.stat().st_mtime < time.time() - UNUSED_FOR:
                shutil.rmtree(other)
    return folder


def _build(scratch: Path, folder: Path, build: Callable[[Path, Path], None]) -> None:
    """Builds in `scratch`, so that the folder appears whole or not at all."""
    shutil.rmtree(scratch, ignore_errors=True)  # A killed build leaves it behind.
    result = scratch / "result"
    result.mkdir(parents=True)
    try:
        build(scratch, result)
        os.sync()
        result.rename(folder)
    finally:
        shutil.rmtree(scratch)
