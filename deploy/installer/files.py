"""Changes to files, each atomic and announced, which can be taken back together."""

from __future__ import annotations

import os
from pathlib import Path

from .system import say


class Files:
    """A file's content is its bytes, the Path that it links to, or None if it is absent."""

    def __init__(self) -> None:
        self.before: dict[Path, bytes | Path | None] = {}

    def put(self, path: Path, content: bytes | Path | None) -> None:
        old = content_of(path)
        if old != content:
            self.before.setdefault(path, old)
            _write(path, content)
            say(f"{'removed' if content is None else 'added' if old is None else 'updated'} {path}")

    def undo(self) -> None:
        for path, content in reversed(self.before.items()):
            _write(path, content)


def content_of(path: Path) -> bytes | Path | None:
    if path.is_symlink():
        return path.readlink()
    return path.read_bytes() if path.exists() else None


def _write(path: Path, content: bytes | Path | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    if isinstance(content, Path):
        draft.symlink_to(content)
    else:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
