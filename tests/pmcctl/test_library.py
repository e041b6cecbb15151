import mmap
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pmcctl
from tests.support import needs
from tests.support.daemon import eventually

pytestmark = needs.tasks
SLACK = 40  # faults of the interpreter's own


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1


def test_snapshots_subtract_and_carry_the_cycle_counter(client):
    measurement = client.start(["Page-Faults:u", "task-clock"], tid=threading.get_native_id())
    before = measurement.snapshot()
    touch(3000)
    time.sleep(0.2)
    spent = measurement.snapshot() - before
    assert 3000 <= spent.events["page-faults:u"] <= 3000 + SLACK
    assert spent["task-clock"].unit == "ns"
    assert spent.seconds >= 0.2
    assert client.cycles_to_seconds(spent.cycles) == pytest.approx(spent.seconds, rel=0.25)
    client.cycles_per_second = spent.cycles
    assert client.cycles_to_seconds(spent.cycles) == 1
    with pytest.raises(KeyError, match="Page-Faults:u"):
        spent.events["cycles"]
    with pytest.raises(ValueError, match="earlier"):
        before - measurement.snapshot()


def test_exceptions_can_be_told_apart(client):
    client.start("faults:u", pid=os.getpid(), name="taken")
    for kind, call in (
        (pmcctl.SpecError, lambda: client.start("nonsense")),
        (pmcctl.Busy, lambda: client.start("faults:u", pid=os.getpid(), name="taken")),
        (pmcctl.NotFound, lambda: client.read("absent")),
        (pmcctl.UsageError, lambda: client.start("faults", pid="1")),
        (pmcctl.OverLimit, lambda: client.start(["faults"] * 100_000)),
        (pmcctl.DaemonGone, lambda: pmcctl.Client("/nonexistent").status()),
    ):
        with pytest.raises(kind):
            call()
    assert client.read("taken").running


def test_named_measurements_are_kept_and_others_end_with_the_client(daemon):
    with daemon.client() as client:
        client.start("faults:u", pid=os.getpid())
        client.start("faults:u", pid=os.getpid(), name="kept")
    eventually(lambda: [m["name"] for m in client.status()["measurements"]] == ["kept"])


def test_threads_share_a_client(client):
    def count(pages):
        with client.start("faults:u", tid=threading.get_native_id()) as measurement:
            touch(pages)
            for _ in range(50):
                assert measurement.snapshot().events["faults:u"] >= pages
            return measurement.snapshot().events["faults:u"] - pages

    with ThreadPoolExecutor(8) as pool:
        assert all(0 <= extra < 500 for extra in pool.map(count, range(1000, 17000, 1000)))


def test_a_forked_child_gets_its_own_connection(daemon):
    code = """if True:
        import os, pmcctl
        client = pmcctl.Client()
        first, second = (client.start(spec, pid=os.getpid()) for spec in ("faults:u", "task-clock"))
        child = os.fork()
        mine = first if child else second
        assert all(list(mine.snapshot().events) == mine.about.names for _ in range(500))
        if not child:
            client.close()
            os._exit(0)
        print(os.waitpid(child, 0)[1], first.snapshot().running)
    """
    assert daemon.python(code) == "0 True\n"


def test_an_interrupted_request_does_not_shift_later_replies(daemon, client):
    first, second = (
        client.start(spec, pid=os.getpid()) for spec in ("faults:u", "task-clock,cpu-clock")
    )
    daemon.process.send_signal(signal.SIGSTOP)
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            first.snapshot()
    finally:
        signal.signal(signal.SIGINT, previous)
        daemon.process.send_signal(signal.SIGCONT)
    assert list(second.snapshot().events) == ["task-clock", "cpu-clock"]


def test_regions_nest_accumulate_and_keep_threads_apart(client):
    regions = client.regions("page-faults:u")

    @regions("inner")
    def inner(pages):
        touch(pages)

    inner(1)
    with regions("outer"):
        touch(500)
        inner(1000)
        inner(3000)
        thread = threading.Thread(target=inner, args=(7000,), name="other")
        thread.start()
        thread.join()
    with pytest.raises(ZeroDivisionError), regions("failing"):
        raise ZeroDivisionError

    nested = regions["outer/inner"]["page-faults:u"]
    assert (nested.calls, nested.state, regions["failing"].calls) == (2, "exact", 1)
    for value, truth in ((nested.total, 4000), (nested.minimum, 1000), (nested.maximum, 3000)):
        assert truth <= value <= truth + SLACK
    assert nested.mean == nested.total / 2
    assert 4500 <= regions["outer"]["page-faults:u"].total < 5000
    (elsewhere,) = (r for name, r in regions.results(per_thread=True).items() if "other" in name)
    assert 7000 <= elsewhere["page-faults:u"].total <= 7000 + SLACK
    assert re.search(r"outer/inner +2 +page-faults:u +4,0\d\d", regions.report())
    assert "An empty region counts 0 page-faults:u" in regions.report()
    regions.close()
    eventually(lambda: client.status()["measurements"] == [])


@needs.breakpoints
def test_a_live_view_follows_the_totals_and_ends_with_the_final_ones(client, words, worker):
    measurement = client.start([words.spec(), "task-clock"], pid=worker.pid)
    worker.do("write 0 10")
    with measurement.live(0.005) as live:
        assert live.values()[0] == 10
        worker.do("write 0 32")
        eventually(lambda: live.values()[0] == 42)
        assert live.read().events[words.spec()] == 42
        assert 0 <= live.age < 30
        worker.do("write 0 1")
        final = measurement.stop()
        assert live.values() == tuple(final.events.values())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_live_view_of_a_dead_daemon_is_an_error(daemon, number):
    live = daemon.client(reconnect=0).start("faults:u", pid=os.getpid()).live()
    daemon.process.send_signal(number)
    with pytest.raises(pmcctl.DaemonGone):
        eventually(lambda: not live.values())
    daemon.process.kill()
    daemon.process.wait()


def test_the_shared_memory_cannot_be_written_or_resized(client):
    measurement, fds = client.start("faults:u", pid=os.getpid()), []
    connection, _ = client.open_stream({"op": "feed", "id": measurement.about.id}, fds=fds)
    assert "memfd" in os.readlink(f"/proc/self/fd/{fds[0]}")
    for attempt in (mmap.mmap, os.ftruncate, lambda fd, _: os.write(fd, b"x")):
        with pytest.raises(PermissionError):
            attempt(fds[0], 0)
    os.close(fds[0])
    connection.close()


@needs.tool("strace")
def test_reading_a_live_view_makes_no_system_call(daemon, tmp_path):
    code = """if True:
        import os, pmcctl
        live = pmcctl.Client().start("faults:u", pid=os.getpid()).live(5)
        live.values()
        os.getppid()
        for _ in range(10000):
            live.values()
        os.getppid()
    """
    command = ["strace", "-o", tmp_path / "calls", sys.executable, "-c", code]
    subprocess.run(command, env=daemon.environment, check=True)
    _, between, _ = re.split(r"getppid.*\n", (tmp_path / "calls").read_text())
    assert [line for line in between.splitlines() if "clock_gettime" not in line] == []


def examples():
    root = Path(__file__).parents[2]
    for page in [root / "README.md", root / "docs/library.md", root / "docs/protocol.md"]:
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)):
            yield pytest.param(code, id=f"{page.stem}-{number}")


@needs.machine
@pytest.mark.parametrize("code", list(examples()))
def test_the_examples_in_the_docs_run(daemon, code):
    assert daemon.python(code).strip()
