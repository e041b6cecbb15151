"""A guest's kernels and root filesystem."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.vm import cache, debian, initramfs, python, rootfs
from tests.vm.guests import USUAL_KERNEL, Guest


@dataclass(frozen=True)
class Image:
    folder: Path

    def kernel(self, version: str = USUAL_KERNEL) -> Path:
        return self.folder / f"linux-{version}"

    @property
    def root(self) -> Path:
        return self.folder / "root.cpio"

    @property
    def headers(self) -> Path:
        """The guest's Python headers, laid out as in /usr/include."""
        return self.folder / "include"


def get(guest: Guest) -> Image:
    """Return the image that the present recipe gives, building it if the cache lacks it."""
    settings = [guest.kernels, guest.can_install, debian.release(), python.NAME]
    settings += [python.libraries(), python.offline_requirements()]
    files = [__file__, debian.__file__, initramfs.__file__, python.__file__, rootfs.__file__]
    files += sorted(path for path in rootfs.OVERLAY.rglob("*") if path.is_file())
    return Image(cache.get(guest.arch, settings, list(map(Path, files)), partial(_build, guest)))


def _build(guest: Guest, scratch: Path, result: Path) -> None:
    image, root = Image(result), scratch / "root"
    archive = debian.Archive(guest.arch, scratch / "apt")
    for version, package in guest.kernels.items():
        archive.fetch_kernel(package, image.kernel(version))
    rootfs.build(guest, archive, root)
    for name in (python.NAME, f"{guest.triplet}/{python.NAME}"):
        shutil.copytree(root / "usr/include" / name, image.headers / name)
    initramfs.append(root, image.root)
