"""The entry point of the library."""

from __future__ import annotations

import os
import time
from _thread import allocate_lock
from _weakrefset import WeakSet

from pmcctl import locate
from pmcctl.connection import Connection, Dropped
from pmcctl.measurement import Measurement
from pmcctl.snapshot import About, Snapshot
from pmcd.errors import DaemonGone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from pmcctl.history import History
    from pmcctl.regions import Regions
    from pmcd.protocol.frames import Message

_NOT_REPEATABLE = ("start", "stop", "rm")


class Client:
    """A connection to the daemon, made at first use. Threads may share it, and it survives `fork`.

    If the daemon restarts, a request waits up to `reconnect` seconds for it to come back.
    `on_private_start` is called with the folder of a private daemon that had to be started.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        timeout: float | None = 120.0,
        reconnect: float = 10.0,
        on_private_start: Callable[[str], object] | None = None,
    ) -> None:
        self._path = locate.named_socket(socket)
        self._timeout = timeout
        self._reconnect = reconnect
        self._on_private_start = on_private_start
        self._lock = allocate_lock()
        self._connection: Connection | None = None
        self._streams: WeakSet[Connection] = WeakSet()
        self._machine: Message | None = None
        self._cycles_per_second: float | None = None
        _clients.add(self)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> None:
        """Connects now, rather than at first use."""
        with self._lock:
            self._connection = self._connection or self._connect(patient=False)

    def close(self) -> None:
        """Ends this client's attached measurements. Kept ones run on."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def start(
        self,
        specs: str | Sequence[str],
        *,
        name: str | None = None,
        cpus: int | str | Iterable[int] | None = None,
        pid: int | None = None,
        tid: int | None = None,
        cgroup: str | os.PathLike[str] | None = None,
        record: float | None = None,
        duration: float | None = None,
        private: bool = False,
        exact: bool = False,
        exclusive: bool = False,
        attached: bool | None = None,
        at_exec: bool = False,
        patient: bool = False,
        masks: Sequence[str | None] | None = None,
    ) -> Measurement:
        """Counts the machine, or one of `cpus`, `pid`, `tid` and `cgroup`. Times are in seconds.

        With a name it is kept, and otherwise attached: it ends with this client. With `at_exec`,
        counting begins when `pid` next calls exec. A `patient` start succeeds if any event can be
        counted. `masks` are pfmon's counter, inv and edge lists. A spec may also be a set,
        like `@cache`, or a metric, like `NAME=FORMULA`.
        """
        from pmcctl.metrics.own import start_fields

        if isinstance(cpus, str):
            from pmcd.linux.cpulist import parse_cpus

            cpus = parse_cpus(cpus)
        elif isinstance(cpus, int):
            cpus = [cpus]
        reply = self.request(
            "start",
            **start_fields([specs] if isinstance(specs, str) else list(specs)),
            name=name,
            cpus=None if cpus is None else list(cpus),
            pid=pid,
            tid=tid,
            cgroup=None if cgroup is None else os.fspath(cgroup),
            record=record,
            duration=duration,
            private=private,
            exact=exact,
            exclusive=exclusive,
            attached=attached,
            exec=at_exec,
            patient=patient,
            masks=masks and list(masks),
        )
        return Measurement(self, About(reply["about"]))

    def measurement(self, name: str = "default") -> Measurement:
        """One that exists, running or not: NAME of your own, or OWNER/NAME."""
        return Measurement(self, self.read(name).about)

    def read(self, name: str = "default") -> Snapshot:
        return Snapshot.of(self.request("read", name=name))

    def stop(self, name: str = "default") -> Snapshot:
        return Snapshot.of(self.request("stop", name=name))

    def remove(self, name: str) -> None:
        """Deletes a stopped measurement and its history."""
        self.request("rm", name=name)

    def status(self) -> dict[str, Any]:
        return self.request("status")

    def list_events(self, pattern: str = "", *, everything: bool = False) -> list[dict[str, Any]]:
        """What this caller can count here; with `everything`, also the rest, each with a reason."""
        reply = self.request("list", pattern=pattern, all=everything)
        return [dict(zip(reply["fields"], row, strict=True)) for row in reply["events"]]

    def history(
        self,
        name: str | None = None,
        *,
        since: float | None = None,
        until: float | None = None,
        step: float | None = None,
        fit: int | None = None,
        total: bool = False,
        per_cpu: bool = True,
    ) -> History:
        """Iterates over recorded intervals. `since` and `until` are Unix seconds. Without `step`,
        `fit` picks one that gives at most that many intervals."""
        from pmcctl.history import History

        window = {"since": since, "until": until, "step": step, "fit": fit}
        return History(self, {"name": name, **window, "total": total, "per_cpu": per_cpu})

    def regions(self, specs: str | Sequence[str]) -> Regions:
        """Counts named parts of this program, in each thread that enters them."""
        from pmcctl.regions import Regions

        return Regions(specs, lambda: Client(self._path, timeout=self._timeout))

    def reserve(self) -> Connection:
        """Hands every PMU over to another tool, until the result is closed or this process ends."""
        connection, _ = self.open_stream({"op": "reserve"})
        return connection

    @property
    def machine(self) -> dict[str, Any]:
        """The CPU's model, its counters and their width, and each CPU's core, socket and node."""
        if self._machine is None:
            self._machine = self.request("machine")
        return self._machine

    @property
    def counters(self) -> int:
        """The general hardware counters of each CPU; 0 without a PMU."""
        return int(self.machine["counters"])

    @property
    def counter_bits(self) -> int | None:
        """Their width, where it is known. Counts never wrap, whatever it is."""
        bits: int | None = self.machine["counter_bits"]
        return bits

    @property
    def cycles_per_second(self) -> float:
        """The rate of `Snapshot.cycles`: as the daemon has calibrated it, unless it is set."""
        return self._cycles_per_second or float(self.machine["cycles_per_second"])

    @cycles_per_second.setter
    def cycles_per_second(self, rate: float) -> None:
        if not 0 < rate < float("inf"):
            raise ValueError(f"the rate must be above 0, not {rate!r}")
        self._cycles_per_second = rate

    def cycles_to_seconds(self, cycles: float) -> float:
        return cycles / self.cycles_per_second

    def request(self, op: str, **fields: object) -> Message:
        """Any request of docs/protocol.md that has one reply."""
        fields["op"] = op
        with self._lock:
            was_connected = self._connection is not None
            try:
                return self._ask(fields, patient=False)
            except Dropped as dropped:
                if dropped.sent and op in _NOT_REPEATABLE:
                    raise
            return self._ask(fields, patient=was_connected)

    def open_stream(
        self, request: Message, *, patient: bool = False, fds: list[int] | None = None
    ) -> tuple[Connection, Message]:
        """A new connection, and the first reply on it. Later ones may take any time."""
        connection = self._connect(patient)
        try:
            reply = connection.ask(request, fds)
        except BaseException:
            connection.close()
            raise
        connection.set_timeout(None)
        self._streams.add(connection)
        return connection, reply

    def _ask(self, request: Message, *, patient: bool) -> Message:
        if self._connection is None:
            self._connection = self._connect(patient)
        try:
            return self._connection.ask(request)
        except Dropped:
            self.close()
            raise

    def _connect(self, patient: bool) -> Connection:
        if self._path is None:
            return locate.connect_private(self._timeout, self._on_private_start)
        until = time.monotonic() + self._reconnect * patient
        while True:
            try:
                return locate.connect(self._path, self._timeout)
            except DaemonGone:
                if time.monotonic() >= until:
                    raise
            time.sleep(0.05)

    def _forget_parent(self) -> None:
        self._lock = allocate_lock()
        self.close()
        for connection in self._streams:
            connection.close()


_clients: WeakSet[Client] = WeakSet()


def _after_fork() -> None:
    """A child that kept the parent's connections would steal replies, and outlive the parent."""
    for client in _clients:
        client._forget_parent()


os.register_at_fork(after_in_child=_after_fork)
