from pathlib import Path

import pytest

from tests.support.daemon import eventually

pytest.register_assert_rewrite("tests.vm.guest.x86")


@pytest.fixture
def daemon(shared_daemon):
    """Starting one takes seconds here."""
    yield shared_daemon
    with shared_daemon.client() as client:
        for about in client.status()["measurements"]:
            if about["running"]:
                client.request("stop", id=about["id"])
    eventually(lambda: shared_daemon.counters() == 0)


@pytest.fixture
def one_cpu():
    """Take CPU 1 offline: on arm64, QEMU adds its instructions to whatever CPU 0 is counting."""
    online = Path("/sys/devices/system/cpu/cpu1/online")
    online.write_text("0")
    yield
    online.write_text("1")
