"""Real other users, by number, so that the machine's accounts stay as they are."""

from dataclasses import dataclass

PMC_GROUP = 61000


@dataclass(frozen=True)
class User:
    uid: int
    groups: tuple = ()

    def command(self, *words):
        """The one capability lets it read this checkout, wherever that is."""
        groups = f"--groups={','.join(map(str, self.groups))}" if self.groups else "--clear-groups"
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        return ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", groups, *reading, *words]


ALICE = User(61001)
BOB = User(61002)
MEMBER = User(61003, (PMC_GROUP,))
