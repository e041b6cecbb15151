"""Collect tests/vm/guest only in a guest, and there leave out the other guests' files."""

import os

from tests.vm.guests import GUESTS

if here := os.environ.get("PMC_TEST_GUEST"):
    collect_ignore_glob = [f"guest/{g.test_prefix}*" for g in GUESTS.values() if g.name != here]
else:
    collect_ignore = ["guest"]
