"""Groups that Intel's driver takes or refuses. The guest, the simulator and `explain` must agree.

Each is the guest's CPU, the events, and whether they open together on the big cores.
"""

L2 = ["r2124", "r2224", "r2424", "r2724", "re124"]  # for the first four counters only
BRANCHES = ["r1c4", "r2c4", "r8c4", "r10c4", "r20c4"]
GROUPS = [
    ("haswell", BRANCHES[:4], True),
    ("haswell", BRANCHES, False),
    ("haswell", [*BRANCHES[:4], "instructions", "ref-cycles"], True),
    ("haswell", ["r148", "r80008a3"], False),  # both want counter 2
    ("icelake", [*BRANCHES[:4], *L2[:4]], True),
    ("icelake", L2, False),
    ("icelake", ["ref-cycles:u", "ref-cycles:k"], False),
    ("sapphirerapids", [*BRANCHES[:4], *L2[:4]], True),
    ("sapphirerapids", L2, False),
    ("sapphirerapids", ["r4a4", "r8a4"], False),  # both want counter 0
    ("sapphirerapids", ["r400:u", "r400:k"], False),
    ("sapphirerapids", [*BRANCHES[:4], *L2[:4], "instructions", "r400"], True),
]
