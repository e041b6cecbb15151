"""One function for each parser that we wrote. Each tries many damaged inputs from a seed."""

import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

from pmcd.errors import Error, ProtocolError
from pmcd.events.catalogue import Catalogue
from pmcd.protocol.frames import MAX_REQUEST, Frames, frame
from pmcd.protocol.requests import check
from tests.history.test_codec import test_the_decoder_takes_any_bytes as chunks
from tests.machines import add_energy, add_tracepoints, add_uncore, fake_machine

NATIVE = Path(__file__).parents[2] / "pmcd/native"
_folder = tempfile.TemporaryDirectory(prefix="pmc-fuzz-")
REQUESTS = [
    {"v": 1, "op": "start", "events": ["cs", "{a,b}"], "cpus": [0, 1], "record": 0.01, "name": "é"},
    {"v": 1, "op": "history", "since": 1.8e9, "offsets": [0, 3600], "total": True, "name": None},
    {"v": 1, "op": "runs", "tables": [bytes(112)]},
]
SPECS = [
    *("cycles:u", "l2cache-access:uk", "{instructions,branches}:u", "r1a8:k", "cs faults"),
    *("cpu/event=0xc0,cmask=2,inv,edge/u", "mem:0x1000/8:rw:u", "sched:*", "@cache:u"),
    *("INST_RETIRED:ANY_P:c=2:i=1", "uncore_imc/cas_count_read/", "power/energy-pkg/"),
]


def mutated(chance, corpus):
    """A sample with pieces cut, repeated or taken from another."""
    text = chance.choice(corpus)
    for _ in range(chance.randrange(1, 5)):
        other, at = chance.choice(corpus), chance.randrange(len(text) + 1)
        start = chance.randrange(len(other))
        odd = chance.randbytes(1) if isinstance(text, bytes) else chr(chance.randrange(0x700))
        piece = chance.choice([other[start : start + chance.randrange(8)], odd, text[:at] * 2])
        text = text[:at] + piece + text[at + chance.randrange(3) :]
    return text


def frames(seed):
    chance, bodies = Random(seed), [frame(request)[4:] for request in REQUESTS]
    for _ in range(3000):
        body, reader = mutated(chance, bodies), Frames(MAX_REQUEST)
        reader.feed(len(body).to_bytes(4, "big") + body)
        with suppress(ProtocolError):
            message = reader.next()
            with suppress(Error):
                assert isinstance(check(message), str)
        assert not reader.pending


@cache
def _catalogue():
    machine = fake_machine(Path(_folder.name), "intel-sapphirerapids", cpus=2)
    add_uncore(machine.sysfs)
    add_energy(machine.sysfs)
    add_tracepoints(machine.sysfs, {"sched:sched_switch": 300})
    return Catalogue(machine)


def specs(seed):
    chance, catalogue = Random(seed), _catalogue()
    for _ in range(200):
        try:
            events = [e for bundle in catalogue.resolve([mutated(chance, SPECS)]) for e in bundle]
        except Error as error:
            assert str(error).isprintable()
            continue
        for event in (event for event in events if not event.unavailable):
            ((again,),) = catalogue.resolve([event.name])
            assert again.encodings == event.encodings, event.name


@cache
def _ring_program():
    target, source = f"{_folder.name}/ring", Path(__file__).with_name("ring.c")
    flags = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-pthread"]
    subprocess.run(
        ["cc", *flags, f"-I{NATIVE}", source, *NATIVE.glob("*.c"), "-lm", "-o", target], check=True
    )
    return target


def rings(seed):
    result = subprocess.run(
        ["setarch", "-R", _ring_program(), str(seed), "300"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert 0 < int(result.stdout) < 300  # some groups failed, and some counted to the end


TARGETS = {"frames": frames, "specs": specs, "chunks": chunks, "rings": rings}
