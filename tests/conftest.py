import secrets
from contextlib import ExitStack, closing

import pytest

from pmcd.linux.cgroups import cgroup_root
from tests.support.daemon import Daemon, eventually
from tests.support.work import Words, Worker


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_daemon(cleanup):
    return lambda *args, **options: cleanup.enter_context(closing(Daemon(*args, **options)))


@pytest.fixture
def daemon(make_daemon):
    return make_daemon()


@pytest.fixture
def client(daemon):
    return daemon.client()


@pytest.fixture
def words():
    return Words()


@pytest.fixture
def make_worker(cleanup, words):
    return lambda **options: cleanup.enter_context(closing(Worker(words, **options)))


@pytest.fixture
def worker(make_worker):
    return make_worker()


@pytest.fixture(scope="module")
def shared_daemon():
    """For tests that leave nothing that the next one minds."""
    with closing(Daemon()) as daemon:
        yield daemon


@pytest.fixture
def make_cgroup(cleanup):
    def remove(folder):
        if folder.exists():
            (folder / "cgroup.kill").write_text("1")
            eventually(lambda: "populated 0" in (folder / "cgroup.events").read_text())
            folder.rmdir()

    def make(name=""):
        folder = cgroup_root() / (name or f"pmc-test-{secrets.token_hex(4)}.service")
        try:
            folder.mkdir()
        except OSError as error:
            pytest.skip(f"no cgroup can be made here: {error.strerror}")
        cleanup.callback(remove, folder)
        return folder

    return make


@pytest.fixture
def cgroup(make_cgroup):
    return make_cgroup()
