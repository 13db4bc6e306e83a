"""Runs programs with and without `vitalsd run`, and reads what they recorded."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from tests.support.programs import environment, run_vitalsd
from vitalsd.model.workloads import Workload
from vitalsd.sources.workloads import WorkloadSource

PROGRAMS = Path(__file__).with_name("programs")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
TORCHRUN += ["--local-addr", "127.0.0.1"]
QUIET = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": 1}
ON_CPU = QUIET | {"CUDA_VISIBLE_DEVICES": ""}


def python(code):
    return [sys.executable, "-c", dedent(code)]


def workloads():
    source = WorkloadSource([Path(os.environ["VITALSD_DIR"])], Counter(), retain=900)
    return source.sample(time.time()).data


def values(rank):
    """By `Vital.attr`, with any label values in braces. A timer gives its count and its sum."""
    found = {}
    for series, value in [*rank.numbers.items(), *rank.texts.items()]:
        labels = ",".join(text for _, text in series.labels)
        name = f"{series.vital}.{series.attr}" + (labels and f"{{{labels}}}")
        found[name] = (sum(value[:-1]), value[-1]) if isinstance(value, tuple) else value
    return found


@dataclass
class Outcome:
    returncode: int
    stdout: str
    stderr: str
    summary: dict
    workload: Workload

    @property
    def ranks(self):
        return [values(rank) for rank in self.workload.ranks]


def run_job(command, *flags, status=0, input=None, **changes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "summary.json")
        arguments = ["run", "--summary", path, *flags, "--", *command]
        done = run_vitalsd(*arguments, input=input, **changes)
        assert done.returncode == status, done.stdout + done.stderr
        summary = json.loads(path.read_text())
    (workload,) = (found for found in workloads() if found.id == summary["workload_id"])
    return Outcome(done.returncode, done.stdout, done.stderr, summary, workload)


def run_plainly(command, **changes):
    done = subprocess.run(
        command, env=environment(**changes), capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
