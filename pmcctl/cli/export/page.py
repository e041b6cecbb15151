"""The metrics page, made anew for each scrape."""

from __future__ import annotations

import threading

from pmcctl.cli.export.families import exposition
from pmcctl.cli.export.source import Selection, scrape
from pmcctl.cli.options import note
from pmcd.errors import Error


class Page:
    """Scrapes that wait together share the next reading, so that however many come, the daemon
    has one connection from us, and none waits for more than two readings."""

    def __init__(self, socket: str | None, selection: Selection) -> None:
        self._socket = socket
        self._selection = selection
        self._lock = threading.Lock()
        self._begun = 0
        self._body = b""
        self._trouble = ""

    def __call__(self) -> bytes:
        begun = self._begun
        with self._lock:
            if self._begun == begun:
                self._begun += 1
                self._body = exposition(None)
                self._read()
            return self._body

    def check(self) -> None:
        """Raises what keeps it from reading now."""
        self._report(self._missing(scrape(self._socket, self._selection).named))

    def _read(self) -> None:
        try:
            result = scrape(self._socket, self._selection)
        except Error as error:
            self._report(str(error))
        else:
            self._body = exposition(result)
            self._report(self._missing(result.named))

    def _missing(self, named: dict[str, bool]) -> str:
        names = ", ".join(name for name, served in named.items() if not served)
        why = "" if self._selection.everything else ", or not public (see --everything)"
        return names and f"{names}: not running{why}"

    def _report(self, trouble: str) -> None:
        """To the log, once. Messages are not for whoever reaches the port."""
        if trouble != self._trouble:
            note(trouble or "all is being served again")
        self._trouble = trouble
