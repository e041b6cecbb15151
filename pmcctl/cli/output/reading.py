"""Prints single readings in the format asked for."""

from __future__ import annotations

import sys

from pmcctl.cli.output.places import Places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmcctl.cli.options import Options
    from pmcctl.client import Client
    from pmcctl.snapshot import Snapshot


def show(
    snapshots: Sequence[Snapshot], options: Options, client: Client, *, every_cpu: bool = False
) -> None:
    parts: list[str] = []
    for snapshot in snapshots:
        per = options.per if len(snapshots) == 1 or snapshot.about.cpus else None
        places = Places.asked(per, snapshot.about, client)
        if options.format is None:
            from pmcctl.cli.output import totals

            lines = totals.lines(snapshot, places, every_cpu=every_cpu)
            parts.append("\n" * bool(parts) + "\n".join(lines) + "\n")
            continue
        from pmcctl.cli.output import machine_readable as data

        if options.format == "json":
            parts.append(data.json_line(data.as_dict(snapshot, places)))
        else:
            places = places or (Places(options.per) if options.per else None)
            header = [] if parts else [data.csv_header(places)]
            parts.append(data.csv_text([*header, *data.csv_rows(snapshot, places)]))
    sys.stdout.write("".join(parts))
