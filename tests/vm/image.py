"""The cache of built images."""

import fcntl
import hashlib
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from tests.vm import debian, initramfs, python, rootfs
from tests.vm.guests import Guest
from tests.vm.host import say

UNUSED_FOR = 7 * 86400  # seconds, after which an image is removed


@dataclass(frozen=True)
class Image:
    folder: Path

    @property
    def kernel(self) -> Path:
        return self.folder / "kernel"

    @property
    def root(self) -> Path:
        return self.folder / "root.cpio"

    @property
    def headers(self) -> Path:
        """The guest's Python headers, laid out as in /usr/include."""
        return self.folder / "include"


def get(guest: Guest) -> Image:
    """Return the image that the present recipe gives, building it if the cache lacks it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    cache = cache / "pmcd-vm" / guest.arch
    cache.mkdir(parents=True, exist_ok=True)
    image = Image(cache / _recipe_hash(guest))
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.folder.exists():
            say(f"building {image.folder}")
            start = time.monotonic()
            _build(guest, cache / "building", image)
            say(f"built in {time.monotonic() - start:.0f} s")
        os.utime(image.folder)
        for other in cache.iterdir():
            if other.is_dir() and other.stat().st_mtime < time.time() - UNUSED_FOR:
                shutil.rmtree(other)
    return image


def _recipe_hash(guest: Guest) -> str:
    inputs = [guest.kernel_package, guest.can_install, debian.release(), python.NAME]
    inputs += [python.libraries(), python.offline_requirements()]
    files = [__file__, debian.__file__, initramfs.__file__, python.__file__, rootfs.__file__]
    files += sorted(path for path in rootfs.OVERLAY.rglob("*") if path.is_file())
    inputs += [(Path(file).name, Path(file).read_bytes()) for file in files]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def _build(guest: Guest, scratch: Path, image: Image) -> None:
    """Build in `scratch`, so that the image appears whole or not at all."""
    shutil.rmtree(scratch, ignore_errors=True)  # A killed build leaves it behind.
    draft, root = Image(scratch / "image"), scratch / "root"
    draft.folder.mkdir(parents=True)
    try:
        archive = debian.Archive(guest.arch, scratch / "apt")
        archive.kernel(guest.kernel_package).rename(draft.kernel)
        rootfs.build(guest, archive, root)
        for name in (python.NAME, f"{guest.triplet}/{python.NAME}"):
            shutil.copytree(root / "usr/include" / name, draft.headers / name)
        initramfs.append(root, draft.root)
        os.sync()
        draft.folder.rename(image.folder)
    finally:
        shutil.rmtree(scratch)
