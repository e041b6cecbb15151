import pytest

from pmcd.history import rows
from pmcd.history.store import Store
from tests.history.support import FOREVER


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path, FOREVER)
    yield opened
    opened.close()


@pytest.fixture
def small_chunks(monkeypatch):
    """So that a few thousand rows reach every tier, and a query takes many snapshots."""
    monkeypatch.setattr(rows, "MAX_ROWS", 24)
    monkeypatch.setattr("pmcd.history.query.CHUNK_BYTES", 8192)
    monkeypatch.setattr("pmcd.history.query._SNAPSHOT_BYTES", 30_000)
    rows.shape_of.cache_clear()
    yield
    rows.shape_of.cache_clear()
