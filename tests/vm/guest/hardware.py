"""What the guests' tests share."""

import subprocess
from pathlib import Path

from tests.vm.guest import perf

PMUS = Path("/sys/bus/event_source/devices")


def arm_pmu():
    return next(PMUS.glob("armv8*")).name


def eighteen_events():
    """Distinct by a word that the driver ignores. Every sixth is `instructions:u`."""
    return [
        f"{arm_pmu()}/event={code},config2={copy}/{mode}"
        for copy in range(3)
        for code in ("0x08", "0x11")
        for mode in ("u", "k", "uk")
    ]


def run_loop(iterations):
    subprocess.run(perf.loop(iterations), check=True)


def stat_loop(daemon, events, iterations, **options):
    """As `perf.stat` does, without address randomisation."""
    program = ["setarch", "-R", "pmcctl"]
    words = ["-e", ",".join(events), "--", *perf.loop(iterations)]
    return daemon.json("stat", *words, program=program, **options)["events"]
