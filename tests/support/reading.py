"""Reads the test's segment directory through the real workloads source, with no daemon."""

import os
import time
from collections import Counter
from pathlib import Path

from vitalsd.sources.workloads import WorkloadSource
from vitalsd_api.exposition import vitals


def scrape_of(workloads):
    return b"".join(vitals.render(workloads)).decode()


class Reader:
    def __init__(self, retain=900, **options):
        self.dropped = Counter()
        directories = [Path(os.environ["VITALSD_DIR"])]
        self.source = WorkloadSource(directories, self.dropped, retain, **options)

    def workloads(self, now=None):
        return self.source.sample(now or time.time()).data

    def workload(self, now=None):
        (only,) = self.workloads(now)
        return only

    def values(self, rank=0, now=None):
        """The only workload's values on one rank, by `Vital.attr` and then the label values."""
        (found,) = [each for each in self.workload(now).ranks if each.number == rank]
        return {
            " ".join((f"{series.vital}.{series.attr}", *(v for _, v in series.labels))): value
            for series, value in (*found.numbers.items(), *found.texts.items())
        }
