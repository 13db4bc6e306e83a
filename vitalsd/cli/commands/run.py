"""`vitalsd run`."""

import logging
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from vitalsd.cli.options import fail, with_settings
from vitalsd.cli.running import environment, job, report
from vitalsd.cli.running.summary import summarise
from vitalsd.cli.running.watching import Watch
from vitalsd.cli.runs import start_run
from vitalsd.node.settings import Settings
from vitalsd.registry import gate, lines, ranks, segment

OPTIONS = {"context_settings": {"allow_interspersed_args": False}}
SAMPLE_SECONDS = 0.5


@cache
def _warn_once(message: str) -> None:
    report.say(f"warning: {message}")


@contextmanager
def _surviving(task: str) -> Iterator[None]:
    """No failure of ours may change the job's outcome."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        _warn_once(f"could not {task}: {type(error).__name__}: {error}")


@contextmanager
def _starting(command: Sequence[str]) -> Iterator[None]:
    """With the statuses that a shell gives."""
    try:
        yield
    except (OSError, ValueError) as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        fail(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}", status)


def _check(summary: Path | None, flops_per_step: float | None) -> None:
    """Now, and not after hours of training."""
    if flops_per_step is not None and not 0 < flops_per_step < math.inf:
        fail(f"--flops-per-step must be a positive number, not {flops_per_step}", 2)
    if summary is not None:
        place = summary if summary.exists() else summary.parent
        if summary.is_dir() or not os.access(place, os.W_OK):
            fail(f"cannot write {summary}; give --summary a file in a writable directory", 2)


@with_settings("dir", error_status=2)
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after --.")],
    name: Annotated[
        str | None, typer.Option(help="The workload's name. Default: the Slurm job or the script.")
    ] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the summary there as JSON.")
    ] = None,
    flops_per_step: Annotated[
        float | None, typer.Option(help="One rank's FLOPs in one step, to get FLOP/s.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary as JSON, still on standard error.")
    ] = False,
) -> None:
    """Run an unmodified program with vitals on, and sum it up on standard error."""
    _check(summary, flops_per_step)
    gate.count_unset_as_on()
    if not gate.vitals_enabled():
        with _starting(command):
            job.become(command)

    this_run = start_run(environment.workload_name(name, command), settings)
    # The reader would tell of every file of other users' that it skips.
    logging.getLogger("vitalsd.sources.workloads").setLevel(logging.ERROR)

    with ExitStack() as cleanup:
        stacks = None
        with _surviving("make a folder for stacks"):
            folder = TemporaryDirectory(prefix="vitalsd-stacks-", ignore_cleanup_errors=True)
            stacks = Path(cleanup.enter_context(folder))
        with _starting(command):
            running = job.Job(command, environment.job_environment(stacks, flops_per_step))
        watch = Watch(this_run, stacks)
        with _surviving("record the run"):
            ranks.supervising = True
            segment.current()  # the workload is `running` for as long as we are
        while (ending := running.wait(SAMPLE_SECONDS)) is None:
            with _surviving("watch the job"):
                watch.sample()
        with _surviving("watch the job"):
            watch.conclude(ending)

    with _surviving("finish the summary"):
        result = summarise(this_run.name, watch.workload, ending)
        if as_json:
            lines.write(sys.stderr, report.as_json(result))
        else:
            report.say(*report.as_lines(result))
        if summary:
            report.save(result, summary)
    job.end_like(ending)
