import pytest

from tests.sim.conftest import make_rig  # noqa: F401


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Where this test's user keeps sets. It is not there until a test writes one."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config/pmc/sets"
