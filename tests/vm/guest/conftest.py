from pathlib import Path

import pytest


@pytest.fixture
def one_cpu():
    """Take CPU 1 offline: on arm64, QEMU adds its instructions to whatever CPU 0 is counting."""
    online = Path("/sys/devices/system/cpu/cpu1/online")
    online.write_text("0")
    yield
    online.write_text("1")
