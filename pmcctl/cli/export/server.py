"""HTTP, for one page."""

from __future__ import annotations

import gzip
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from pmcd.errors import Error

MOST_CONNECTIONS = 128
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Server(ThreadingTCPServer):
    """Each connection has a thread. When there are too many, the oldest is cut off: refusing the
    newest would let silent clients keep Prometheus out."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 4 * MOST_CONNECTIONS

    def __init__(self, host: str, port: int, page: Callable[[], bytes]) -> None:
        self.page = page
        self._open: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            self.address_family = found[0][0]
            super().__init__(found[0][4], _Handler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            raise Error(
                f"cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}; "
                "--listen ADDR:PORT chooses another"
            ) from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            if len(self._open) >= MOST_CONNECTIONS:
                del self._open[oldest := next(iter(self._open))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._open[request] = None
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    server_version, sys_version = "pmcctl", ""

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._send(200, self.server.page(), _METRICS_TYPE)
        else:
            self._send(
                200 if path == "/" else 404, b"pmcd's counts are at /metrics\n", "text/plain"
            )

    def log_message(self, format: str, *args: Any) -> None:
        """Strangers must not fill the log."""

    def _send(self, status: int, body: bytes, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
