"""The Textual application."""

from __future__ import annotations

import asyncio
import os
import signal
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from pmcctl.cli.top.follower import Follower
from pmcctl.cli.top.view import screen

_LOOK_EVERY = 0.1
_PAGE = 10


class Top(App[None]):
    TITLE = "pmcctl top"
    CSS = """
    Screen { overflow: hidden; }
    Static { height: 100%; color: ansi_default; background: ansi_default; }
    """
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,escape,ctrl+c", "quit", priority=True),
        Binding("up,k", "move(-1)", priority=True),
        Binding("down,j", "move(1)", priority=True),
        Binding("pageup", f"move(-{_PAGE})", priority=True),
        Binding("pagedown", f"move({_PAGE})", priority=True),
    ]

    def __init__(self, follower: Follower, remark: str = "") -> None:
        super().__init__(ansi_color=True)  # the terminal's own colours, and none with NO_COLOR
        self._follower, self._remark = follower, remark
        self._chosen = 0
        self._drawn: object = None
        self.lines: list[Text] = []

    def compose(self) -> ComposeResult:
        yield Static(markup=False)

    def on_mount(self) -> None:
        if not self.is_headless:  # so that the terminal is put back as it was
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self.set_interval(_LOOK_EVERY, self._draw)
        self._draw()

    def action_move(self, rows: int) -> None:
        self._chosen += rows
        self._draw()

    def _draw(self) -> None:
        follower = self._follower
        if follower.failure:
            raise follower.failure
        if not (self.is_headless or os.isatty(0)):
            os._exit(1)  # the terminal has gone without a SIGHUP, so there is nothing to put back
        board = follower.board
        self._chosen = max(0, min(self._chosen, len(board.rows) - 1))
        state = (board, follower.status, self._chosen, self._remark, *self.size)
        if state != self._drawn:
            self._drawn, self.lines = state, screen(*state)
            for static in self.query(Static):
                static.update(Text("\n").join(self.lines))
