"""Finding names by what users write: globs, parts of them, and near misses."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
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


def nearest(name: str, known: Sequence[str], *, parts: bool = True) -> list[str]:
    """Up to three names that are spelled like it or, with `parts`, hold it."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in reversed(known)}
    close = get_close_matches(name.lower()[:80], by_lower, 3, 0.7)
    if parts and len(name) > 2:
        close += [lower for lower in by_lower if name.lower() in lower][:3]
    return [by_lower[lower] for lower in dict.fromkeys(close)][:3]


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def matcher(glob: str) -> Callable[[str], object]:
    """It ignores case. fnmatch itself would keep tens of thousands of them compiled."""
    _check_length(glob)
    return re.compile(translate(glob), re.IGNORECASE).match


def _check_length(pattern: str) -> None:
    if len(pattern) > MAX_SPEC:
        raise SpecError(f"the pattern is longer than {MAX_SPEC} characters")
