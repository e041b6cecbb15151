"""Pack a tree as an initramfs. The kernel unpacks concatenated archives over one another."""

import subprocess
from pathlib import Path

from tests.vm.host import RigError


def append(tree: Path, archive: Path) -> None:
    """Add a tree to an archive, with everything owned by root."""
    # Sorting puts each folder before its contents, as the kernel needs.
    names = [".", *(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))]
    with archive.open("ab") as output:
        done = subprocess.run(
            ["cpio", "--create", "--null", "--format=newc", "--owner=0:0", "--quiet", "-C65536"],
            cwd=tree,
            input="\0".join(names).encode(),
            stdout=output,
        )
    if done.returncode:
        raise RigError(f"cpio could not write {archive}")
