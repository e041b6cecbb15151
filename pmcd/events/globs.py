"""Globs that users write."""

from __future__ import annotations

import re
from collections.abc import Callable
from fnmatch import translate

from pmcd.errors import SpecError
from pmcd.events.spec import MAX_SPEC


def matcher(glob: str) -> Callable[[str], object]:
    """It ignores case. fnmatch itself would keep tens of thousands of them compiled."""
    if len(glob) > MAX_SPEC:
        raise SpecError(f"the pattern is longer than {MAX_SPEC} characters")
    return re.compile(translate(glob), re.IGNORECASE).match
