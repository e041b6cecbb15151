"""`python -m tests.fuzz frames|specs|chunks|rings [MINUTES]`: one seed after another."""

import os
import sys
import time
from itertools import count

from tests.fuzz.targets import TARGETS
from tests.sanitizers import sanitized

name, minutes = sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 10
if name == "chunks" and "ASAN_OPTIONS" not in os.environ:
    with sanitized("address,undefined", extra_path=os.getcwd()) as (prefix, reports):
        status = os.spawnvp(os.P_WAIT, prefix[0], [*prefix, *sys.orig_argv])
        sys.exit(status or "\n".join(reports()) or 0)
until = time.monotonic() + 60 * minutes
for seed in count(1):
    try:
        TARGETS[name](seed)
    except BaseException:
        print(f"{name} failed with seed {seed}")
        raise
    if time.monotonic() > until:
        print(f"{name}: {seed} seeds passed")
        break
