"""A running exporter, and its page."""

import re
import signal
import urllib.request
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import PATIENCE

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, **headers):
    return _direct.open(urllib.request.Request(url, headers=headers), timeout=PATIENCE)


class Page(NamedTuple):
    text: str
    samples: list

    def find(self, family, /, **labels):
        return [s for s in self.samples if s.name == family and labels.items() <= s.labels.items()]

    def value(self, family, /, **labels):
        """None if it is absent."""
        found = self.find(family, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def labels(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}


def parse(text):
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples)
    return Page(text, samples)


class Exporter:
    def __init__(self, daemon, *words, **options):
        self.process = daemon.popen("export", "prometheus", "--listen", "0", *words, **options)
        self.notes = ""
        while not (found := re.search(r"http://(\S+):(\d+)/metrics", self.notes)):
            line = self.process.stderr.readline()
            assert line, self.notes
            self.notes += line
        self.url, self.address = found[0], (found[1], int(found[2]))

    def scrape(self):
        with fetch(self.url) as reply:
            return parse(reply.read().decode())

    def close(self):
        if self.process.returncode is not None:
            return
        self.process.send_signal(signal.SIGTERM)
        try:
            self.notes += self.process.communicate(timeout=PATIENCE)[1]
        finally:
            self.process.kill()
        assert self.process.returncode == 0 and "Traceback" not in self.notes, self.notes
