"""History as Parquet, with the columns of the CSV. Memory holds one row group at a time."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from pmcctl.cli.extras import require
from pmcctl.cli.output.machine_readable import csv_header, csv_rows
from pmcctl.cli.output.places import Places
from pmcctl.snapshot import Intervals

_GROUP_ROWS = 65536


def write_parquet(batches: Iterable[Intervals], places: Places | None, path: str | None) -> None:
    """`value` is a count, exactly. A metric, or an event with a scale, has `scaled` instead."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    names = csv_header(places)
    value = names.index("value")
    types = {
        "time": arrow.timestamp("us", "UTC"),
        **dict.fromkeys(("seconds", "coverage", "error", "scaled"), arrow.float64()),
        **dict.fromkeys(("value", "raw"), arrow.uint64()),
    }
    schema = arrow.schema([(name, types.get(name, arrow.string())) for name in [*names, "scaled"]])
    rows: list[list[Any]] = []

    def flush() -> None:
        if rows:
            columns: list[Any] = list(zip(*rows, strict=True))
            columns[0] = [round(moment * 1e6) for moment in columns[0]]
            columns.append([v if isinstance(v, float) else None for v in columns[value]])
            columns[value] = [v if isinstance(v, int) else None for v in columns[value]]
            file.write_table(arrow.table(columns, schema=schema))
            rows.clear()

    with parquet.ParquetWriter(path or sys.stdout.buffer, schema, compression="zstd") as file:
        for snapshot in (snapshot for batch in batches for snapshot in batch):
            rows += csv_rows(snapshot, places)
            if len(rows) >= _GROUP_ROWS:
                flush()
        flush()
