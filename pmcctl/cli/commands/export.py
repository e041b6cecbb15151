"""`pmcctl export prometheus`."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from contextlib import suppress

from pmcctl.cli.extras import require
from pmcctl.cli.options import PLACES, Options, Parser, converting, note
from pmcd.errors import DaemonGone, UsageError
from pmcd.protocol.requests import check_name

_LOOPBACK, _PORT = "127.0.0.1", 9753


class _ExportParser(Parser):
    def parse(self, words: Sequence[str]) -> Options:
        """Names may stand on both sides of an option."""
        return self.parse_intermixed_args(words)


def parser() -> Parser:
    parser = _ExportParser(
        "export",
        "Serves running measurements over HTTP, to anyone who reaches the port. So unless told\n"
        "otherwise, it serves what any local user may see: whole-machine totals, once a second.",
        "pmcctl export prometheus\npmcctl export prometheus baseline web --listen 127.0.0.1:9800\n"
        "pmcctl export prometheus --per socket",
    )
    add = parser.add_argument
    add("system", choices=["prometheus"], metavar="prometheus", help="what will read them")
    add(
        "names",
        nargs="*",
        default=[],
        type=_name,
        metavar="NAME",
        help="one of yours, or OWNER/NAME (default: all kept ones)",
    )
    add(
        "--listen",
        type=_address,
        default=(_LOOPBACK, _PORT),
        metavar="ADDR:PORT",
        help=f"default: {_LOOPBACK}:{_PORT}; 0.0.0.0 or [::] is every address",
    )
    add("--fresh", action="store_true", help="read at each scrape, rather than at whole seconds")
    add(
        "--per",
        type=str.lower,
        choices=PLACES,
        metavar="PLACE",
        help=f"also serve each {', '.join(PLACES[:-1])} or kind of core (pmu); implies --fresh",
    )
    add(
        "--everything",
        action="store_true",
        help="serve all that you may read: also private and scoped measurements, and restricted "
        "events such as kernel mode and energy, as fresh as you may have them",
    )
    return parser


def run(options: Options) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        require("prometheus_client", "prometheus")
        from pmcctl.cli.export.page import Page
        from pmcctl.cli.export.server import Server
        from pmcctl.cli.export.source import Selection

        fresh = options.fresh or bool(options.per)
        page = Page(
            options.socket, Selection(options.names, fresh, options.per, options.everything)
        )
        try:
            page.check()
        except DaemonGone as error:  # it may come later
            note(f"{error}; until then pmc_up is 0")
        host, port = options.listen
        with Server(host, port, page) as server:
            note(f"serving {server.url}")
            server.serve_forever(poll_interval=60)
    return 0


@converting
def _name(text: str) -> str:
    check_name(text.rpartition("/")[2])
    return text.strip()


@converting
def _address(text: str) -> tuple[str, int]:
    """An address that is left out is loopback, never all."""
    match = re.fullmatch(r"(?:(?:\[([^\]]+)\]|([^:\[\]]*)):)?([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise UsageError(f"{text!r:.60} is not like {_LOOPBACK}:{_PORT} or [::1]:{_PORT}")
    return match[1] or match[2] or _LOOPBACK, int(match[3])
