"""perf, as the independent truth in a guest."""

import os
import subprocess
from pathlib import Path


def loop(iterations: int) -> list[str]:
    """A command that runs 2 * iterations user instructions more than `loop(0)` does."""
    return [str(Path(os.environ["PMC_TEST_WORKLOADS"], "loop")), f"{iterations:012}"]


def stat(events: str, command: list[str]) -> dict[str, int | None]:
    """Count a command's events. An event that perf could not count is None."""
    # Address randomisation would change the length of the dynamic loader's work a little.
    words = ["setarch", "-R", "perf", "stat", "-x,", "-e", events, "--", *command]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [line.split(",") for line in done.stderr.splitlines() if "," in line]
    return {row[2]: int(row[0]) if row[0].isdigit() else None for row in rows}
