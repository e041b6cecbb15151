"""A real daemon in a folder of its own, and the commands that talk to it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pmcctl import Client
from tests.support.users import PMC_GROUP

PMCD = [*os.environ.get("PMC_TEST_DAEMON_PREFIX", "").split(), sys.executable, "-m", "pmcd"]
PMCCTL = [sys.executable, "-m", "pmcctl"]
PATIENCE = 60  # only ever waited out by a test that fails


def eventually(condition, seconds=PATIENCE):
    """The first true result of `condition`."""
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return result


def values(reading):
    return [event["value"] for event in reading["events"]]


def states(reading):
    return [event["state"] for event in reading["events"]]


class Commands:
    """Runs pmcctl with an environment."""

    def __init__(self, environment):
        self.environment = {k: v for k, v in (os.environ | environment).items() if v is not None}

    def popen(self, *words, user=None, program=PMCCTL, env=None, **options):
        command = [*program, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            user.command(*command) if user else command,
            env=self.environment | (env or {}),
            **pipes | options,
        )

    def run(self, *words, status=0, input=None, **options):
        with self.popen(*words, stdin=subprocess.PIPE, **options) as process:
            try:
                out, err = process.communicate(input, timeout=2 * PATIENCE)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        assert status is None or process.returncode == status, (words, process.returncode, out, err)
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def refused(self, *words, status=1, **options):
        """The message."""
        return self.run(*words, status=status, **options).stderr

    def json(self, command, *words, **options):
        result = self.run(command, "--json", *words, **options)
        return json.loads(result.stderr if command == "stat" else result.stdout)

    def lines(self, command, *words, **options):
        result = self.run(command, "--json", *words, **options)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def python(self, code, **options):
        """What a program that uses the library prints."""
        return self.run("-c", code, program=[sys.executable], **options).stdout


class Daemon(Commands):
    def __init__(self, config="", *, program=PMCD, options=(), state=None, start=True):
        self.folder = Path(tempfile.mkdtemp(prefix="pmc-"))
        self.folder.chmod(0o755)
        self.socket = self.folder / "socket"
        self.state = state or self.folder / "state"
        self.config = self.folder / "pmcd.toml"
        self.configure(config)
        self.arguments = [
            "--socket",
            self.socket,
            "--state-dir",
            self.state,
            "--config",
            self.config,
        ]
        self._command = [*program, *self.arguments, *options]
        self._clients = []
        self.process = None
        super().__init__({"PMC_SOCKET": str(self.socket)})
        if start:
            self.start()

    def configure(self, config):
        """Write keys with dots, as in `access.anyone.admitted = false`."""
        self.config.write_text(f'access.group_name = "{PMC_GROUP}"\n{config}')

    def start(self, **options):
        self.socket.unlink(missing_ok=True)
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **options)
        eventually(lambda: self.socket.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        with Client(self.socket) as client:
            client.status()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.send_signal(signal.SIGCONT)
        status = self.process.wait(PATIENCE)
        assert status == (0 if number == signal.SIGTERM else -number), self.log()

    def restart(self, number=signal.SIGTERM):
        self.stop(number)
        self.start()

    def close(self):
        try:
            for client in self._clients:
                client.close()
            if self.process and self.process.poll() is None:
                self.stop()
            assert "Traceback" not in self.log(), self.log()
        finally:
            if self.process:
                self.process.kill()
                self.process.wait()
            shutil.rmtree(self.folder)

    def log(self):
        path = self.folder / "log"
        return path.read_text() if path.exists() else ""

    def client(self, **options):
        self._clients.append(Client(self.socket, **options))
        return self._clients[-1]

    def descriptors(self, kind=""):
        """How many it has open, of those whose link holds `kind`."""
        count = 0
        for entry in os.scandir(f"/proc/{self.process.pid}/fd"):
            try:
                count += kind in os.readlink(entry)
            except FileNotFoundError:
                continue
        return count

    def counters(self):
        return self.descriptors("perf_event")
