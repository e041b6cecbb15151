"""A handle on one measurement."""

from __future__ import annotations

from pmcctl.snapshot import About, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmcctl.client import Client
    from pmcctl.live import Live
    from pmcctl.watch import Watch
    from pmcd.protocol.frames import Message


class Measurement:
    """As a context manager, it is stopped at the end of the block."""

    def __init__(self, client: Client, about: About) -> None:
        self.client = client
        self.about = about

    def __enter__(self) -> Measurement:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def name(self) -> str:
        return self.about.name

    def snapshot(self) -> Snapshot:
        """One fresh reading of all events. It waits for a public tick if it must."""
        return self._snapshot(self.client.request("read", id=self.about.id, fresh=True))

    def read(self) -> Snapshot:
        """Like `snapshot`, but gives the last public tick rather than wait."""
        return self._snapshot(self.client.request("read", id=self.about.id))

    def stop(self) -> Snapshot:
        """The final values, also if it has ended already."""
        return self._snapshot(self.client.request("stop", id=self.about.id))

    def watch(
        self,
        interval: float = 1.0,
        *,
        count: int | None = None,
        latency: float = 0.1,
        from_start: bool = False,
    ) -> Watch:
        """Iterates over its intervals, which arrive in batches at most `latency` seconds late."""
        from pmcctl.watch import Watch

        return Watch(self, interval, count, latency, from_start)

    def live(self, interval: float = 0.01) -> Live:
        """Its totals in shared memory, brought up to date every `interval` seconds."""
        from pmcctl.live import Live

        return Live(self, interval)

    def _snapshot(self, reply: Message) -> Snapshot:
        if len(reply["table"]) != self.about.table_size:  # the machine has other CPUs now
            reply = self.client.request("read", id=self.about.id, describe=True)
            self.about = About(reply["about"])
        return Snapshot.of(reply, self.about)
