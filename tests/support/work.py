"""Workloads that do a known amount of work."""

import os
import random
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent.parent / "workloads"
_built = tempfile.TemporaryDirectory(prefix="pmc-workloads-")


@cache
def program(name):
    if folder := os.environ.get("PMC_TEST_WORKLOADS"):
        return f"{folder}/{name}"
    os.chmod(_built.name, 0o755)
    target = f"{_built.name}/{name}"
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, "-O1", "-pthread", SOURCES / f"{name}.c", "-o", target], check=True)
    return target


class Words:
    """A page to watch. A CPU's breakpoint counts every process, so the address is unusual."""

    def __init__(self):
        self.address = 0x5C00000000 + (random.SystemRandom().getrandbits(16) << 16)

    def spec(self, word=0, mode="u"):
        return f"mem:{self.address + 8 * word:#x}/8:w:{mode}"

    def specs(self, count):
        return [self.spec(word) for word in range(count)]

    def command(self, *orders):
        """See tests/workloads/work.c for the orders."""
        return [program("work"), hex(self.address), *orders]


class Worker:
    """A process that waits for orders."""

    def __init__(self, words, user=None, prefix=()):
        command = [*prefix, *words.command()]
        self.process = subprocess.Popen(
            user.command(*command) if user else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid
        self.do("sleep 0")

    def begin(self, order):
        self.process.stdin.write(f"{order}\n")
        self.process.stdin.flush()

    def finish(self):
        return int(self.process.stdout.readline())

    def do(self, *orders):
        for order in orders:
            self.begin(order)
            answer = self.finish()
        return answer

    def close(self):
        if not self.process.stdin.closed:
            self.process.kill()
            self.process.communicate()
