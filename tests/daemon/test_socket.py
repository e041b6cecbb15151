"""The socket: who may have it, and what a bad client can do to the others."""

import random
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import msgpack
import pytest

from pmcd.protocol.frames import MAX_REPLY, Frames, frame
from pmcd.protocol.requests import REQUESTS
from tests.support import needs
from tests.support.daemon import PMCD, eventually


@pytest.fixture
def dial(daemon, cleanup):
    def dial():
        sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        sock.settimeout(60)
        sock.connect(str(daemon.socket))
        return sock

    return dial


def reply_on(sock, frames=None):
    frames = frames or Frames(MAX_REPLY)
    while (message := frames.next()) is None:
        data = sock.recv(65536)
        assert data
        frames.feed(data)
    return message


def second(*words):
    return subprocess.run([*PMCD, *words], capture_output=True, text=True, timeout=60)


def test_a_second_daemon_is_refused_and_harms_nothing(daemon, client, tmp_path):
    for words in (
        ["--socket", daemon.socket, "--state-dir", tmp_path / "state"],
        ["--socket", tmp_path / "socket", "--state-dir", daemon.state],
    ):
        result = second(*words)
        assert result.returncode == 1
        assert f"another pmcd (pid {daemon.process.pid})" in result.stderr
    assert client.status()["daemon"]["pid"] == daemon.process.pid


def test_a_stale_socket_is_replaced_but_a_file_is_not(daemon, client, cleanup):
    daemon.stop(signal.SIGKILL)
    assert daemon.socket.exists()
    again = cleanup.enter_context(subprocess.Popen([*PMCD, *daemon.arguments]))
    cleanup.callback(again.kill)
    eventually(lambda: daemon.run("status", status=None).returncode == 0)
    again.terminate()
    assert again.wait() == 0
    assert not daemon.socket.exists()
    daemon.socket.write_text("precious")
    assert "not a socket" in second(*daemon.arguments).stderr
    assert daemon.socket.read_text() == "precious"


def test_performance_co_pilot_would_not_take_it_for_its_own(daemon):
    process = Path(f"/proc/{daemon.process.pid}")
    assert not (process / "cmdline").read_bytes().startswith(b"pmcd")
    assert (process / "comm").read_text() == "pmc-daemon\n"


def framed(body):
    return len(body).to_bytes(4, "big") + body


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "exceeds the limit"),
        (framed(b"\xc1"), "not valid msgpack"),
        (framed(b""), "not valid msgpack"),
        (framed(msgpack.packb([1])), "one map"),
        (framed(b"\x91" * 100_000), "not valid msgpack"),
        (framed(b"\xdd\xff\xff\xff\xff"), "not valid msgpack"),
        (frame({"v": 2, "op": "status"}), "speaks protocol 1"),
    ],
    ids=range(7),
)
def test_a_broken_frame_ends_only_its_connection(client, dial, data, cause):
    sock = dial()
    sock.sendall(data)
    reply = reply_on(sock)
    assert (reply["error"], cause in reply["message"]) == ("protocol", True)
    assert sock.recv(1) == b""
    assert client.status()


@needs.tasks
def test_no_request_makes_the_daemon_fail(daemon, dial):
    chance = random.Random(7)
    odd = [None, True, 0, -1, 2**64 - 1, -(2**63), 1e308, float("inf"), float("nan"), 0.001, 1]
    odd += ["", "default", "\0", "a/b/c", "../..", "x" * 5000, "cs", b"\xff", {}, {"a": 1}]
    odd += [
        [],
        ["cs"],
        [""],
        [0],
        [2**63],
        [-1],
        [None] * 3,
        ["1", "y", "0"],
        [[]],
        [b""],
        [0, 0, 9, 9],
    ]
    for _ in range(1500):
        op = chance.choice(list(REQUESTS))
        names = chance.sample(list(REQUESTS[op]), min(len(REQUESTS[op]), chance.randrange(4)))
        request = {"v": 1, "op": op} | {name: chance.choice(odd) for name in names}
        if op == "start" and chance.random() < 0.8:
            request = {"events": ["faults:u"], "name": "default", "record": 0.01} | request
        with dial() as sock:
            sock.sendall(frame(request))
            assert "see its log" not in reply_on(sock).get("message", ""), request


@needs.machine
def test_silent_slow_flooding_and_deaf_clients_hold_up_nobody(daemon, client, dial):
    measurement = client.start(["cs"], name="default")
    silent = [dial() for _ in range(300)]
    slow, deaf, deaf_watcher = dial(), dial(), dial()
    slow.sendall(frame({"v": 1, "op": "status"})[:6])
    deaf_watcher.sendall(frame({"v": 1, "op": "watch", "interval": 0.001}))
    deaf.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            deaf.send(frame({"v": 1, "op": "read"}) * 100)
    rows = list(measurement.watch(0.01, count=20))
    assert len(rows) == 20
    assert "within 10 s" in reply_on(slow)["message"]
    silent[0].sendall(frame({"v": 1, "op": "read"}) * 2)
    frames = Frames(MAX_REPLY)
    assert all(reply_on(silent[0], frames)["running"] for _ in range(2))


def test_a_users_connections_have_a_quota(make_daemon):
    daemon = make_daemon("quotas.root.connections = 3")
    clients = [daemon.client() for _ in range(3)]
    eventually(lambda: clients[0].status()["quotas"]["connections"]["used"] == 1)
    for client in clients:
        client.status()
    assert "quota is 3" in daemon.refused("status")
    clients[0].close()
    eventually(lambda: daemon.run("status", status=None).returncode == 0)
