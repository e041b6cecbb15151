"""A store of each format version must open in every later release. Never regenerate one."""

import json
import shutil
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from random import Random

from pmcd.history.store import Store
from tests.history.support import (
    FOREVER,
    HOUR,
    added,
    ask,
    assert_same,
    counts,
    gaps_of,
    make_rows,
    record,
)

VERSION_1 = Path(__file__).with_name("version1")


def digest(tables):
    """Exact counts in clear would be larger than the store."""
    text = repr(
        [(counts(table), [f"{x:.3g}" for one in table.sums for x in one[2:]]) for table in tables]
    )
    return [len(tables), sha256(text.encode()).hexdigest()]


def answers(store):
    found = {"saved": repr(list(store.saved().values()))}
    for stored in store.series():
        series_id, series = stored.id, stored.series
        found[f"{series.owner}/{series.name}"] = {
            "series": repr([series.audience, series.levels, series.description, series.keep]),
            "span": [stored.first, stored.last, stored.rows, stored.ended],
            "rows": digest(ask(store, series_id, series)),
            "hours": digest(ask(store, series_id, series, step=HOUR)),
            "recorded": digest([store.recorded(series_id)]),
            "gaps": repr(gaps_of(store.query([series_id], None, None, None))),
        }
    return found


def test_version_1_opens_and_takes_more_rows(tmp_path):
    """It has all four tiers, a clock set back, tails, a level, a process and a gap."""
    shutil.copyfile(VERSION_1 / "history.db", tmp_path / "history.db")
    with closing(Store(tmp_path, FOREVER)) as store:
        assert answers(store) == json.loads((VERSION_1 / "answers.json").read_text())
        stored = store.series()[0]
        series, before = stored.series, ask(store, stored.id, stored.series, total=True)
        rows = make_rows(Random(1), series, 100, stored.last)
        record(store, stored.id, rows, 5)
        assert_same(ask(store, stored.id, series, total=True), [added(before + rows, series)])
