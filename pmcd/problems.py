"""What is wrong just now, for `status` and the log."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from pmcd.errors import Error

log = logging.getLogger(__name__)


class Problems:
    """Each subject has at most one, which is logged when it is new. Any thread may call it."""

    def __init__(self) -> None:
        self._texts: dict[Hashable, str] = {}

    def all(self) -> list[str]:
        return list(self._texts.values())

    def has(self, subject: Hashable) -> bool:
        return subject in self._texts

    def note(self, subject: Hashable, text: str, cause: Exception | None = None) -> None:
        if self._texts.get(subject) != text:
            self._texts[subject] = text
            log.error("%s", text, exc_info=cause)

    def clear(self, subject: Hashable) -> None:
        self._texts.pop(subject, None)

    @contextmanager
    def containing(self, subject: Hashable, failure: str) -> Iterator[None]:
        """Whatever the block raises goes no further, and is a problem until the block succeeds."""
        try:
            yield
        except Error as error:
            self.note(subject, f"{failure}: {error}")
        except Exception as error:  # unforeseen, so the log gets its traceback
            self.note(subject, f"{failure}: {type(error).__name__}: {error}", error)
        else:
            self.clear(subject)
