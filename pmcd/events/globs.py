"""Globs that users write."""

from __future__ import annotations

import re
from collections.abc import Callable
from fnmatch import translate

from pmcd.errors import SpecError
from pmcd.events.spec import MAX_SPEC


def searcher(pattern: str) -> Callable[[str, str], bool]:
    """Of a name and a description, whether either holds the text, or matches the glob."""
    if is_glob(pattern := pattern.strip().lower()):
        glob = matcher(pattern)
        return lambda name, description: bool(glob(name) or glob(description))
    _check_length(pattern)
    return lambda name, description: pattern in name.lower() or pattern in description.lower()


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def matcher(glob: str) -> Callable[[str], object]:
    """It ignores case. fnmatch itself would keep tens of thousands of them compiled."""
    _check_length(glob)
    return re.compile(translate(glob), re.IGNORECASE).match


def _check_length(pattern: str) -> None:
    if len(pattern) > MAX_SPEC:
        raise SpecError(f"the pattern is longer than {MAX_SPEC} characters")
