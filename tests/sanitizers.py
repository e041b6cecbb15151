"""`python -m tests.sanitizers [PYTEST ARGS]`: the C under ASan with UBSan, and then under TSan.

Each build goes into a copy of the checkout. Its daemons run with the sanitizer, and the tests do
not. A report fails the run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
SANITIZERS = {"address,undefined": "asan", "thread": "tsan"}
TESTS = [
    "tests/daemon/test_truth.py::test_writes_are_counted_exactly_while_others_start_and_stop",
    "tests/daemon/test_breakpoint_rotation.py::test_modes_and_braces",
    "tests/daemon/test_breakpoint_rotation.py::test_exclusive_gives_others_a_gap",
    "tests/daemon/test_scopes.py::test_a_process_is_multiplexed_and_its_sleep_is_not_scaled_up",
    "tests/pmcctl/test_history.py::test_windows_steps_and_formats",
    "tests/pmcctl/test_library.py::test_a_live_view_follows_the_totals_and_ends_with_the_final_ones",
    "tests/pmcctl/test_watch.py::test_intervals_tile_the_time_and_lose_no_count",
    "tests/pmcctl/test_watch.py::test_watchers_of_the_same_events_share_one_feed",
]


@contextmanager
def sanitized(checks, extra_path=""):
    """Gives the words that run a Python program on such a build, and a way to get the reports."""
    runtime = SANITIZERS[checks]
    with tempfile.TemporaryDirectory(prefix="pmc-sanitized-") as name:
        folder = Path(name)
        for item in ("pmcd", "pmcctl"):
            shutil.copytree(ROOT / item, folder / item, ignore=shutil.ignore_patterns("*.so"))
        for item in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / item, folder)
        flags = f"-g -fsanitize={checks} -Wno-tsan"
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(
            build, cwd=folder, env=os.environ | {"CFLAGS": flags, "LDFLAGS": flags}, check=True
        )
        library = subprocess.check_output(["cc", f"-print-file-name=lib{runtime}.so"], text=True)
        # The interpreter never frees much of its own memory, so leaks are left to the soak.
        options = f"log_path={folder}/report:detect_leaks=0"
        settings = [f"{tool}SAN_OPTIONS={options}" for tool in ("A", "UB", "T")]
        prefix = ["setarch", "-R", "env", f"LD_PRELOAD={library.strip()}", *settings]
        prefix += [f"PYTHONPATH={folder}:{extra_path}".rstrip(":"), "PYTHONSAFEPATH=1"]
        locate = [sys.executable, "-c", "import pmcd.native._loop as m; print(m.__file__, end='')"]
        loaded = Path(subprocess.check_output([*prefix, *locate], text=True))
        assert f"__{runtime}_".encode() in loaded.read_bytes(), f"{loaded} is not instrumented"
        yield prefix, lambda: [path.read_text() for path in folder.glob("report*")]


def run(checks, arguments):
    chosen = [] if any(word.startswith("tests") for word in arguments) else TESTS
    with sanitized(checks) as (prefix, reports):
        environment = os.environ | {"PMC_TEST_DAEMON_PREFIX": " ".join(prefix)}
        pytest = [sys.executable, "-m", "pytest", *chosen, *arguments]
        status = subprocess.call(pytest, cwd=ROOT, env=environment)
        print(*reports(), f"{checks}: {len(reports())} reports", sep="\n")
        return status or bool(reports())


if __name__ == "__main__":
    sys.exit(max(run(checks, sys.argv[1:]) for checks in SANITIZERS))
