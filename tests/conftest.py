from contextlib import ExitStack, closing

import pytest

from tests.support.daemon import Daemon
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
