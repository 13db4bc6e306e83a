"""`vitalsd run`."""

import logging
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from vitalsd.cli.options import fail, with_settings
from vitalsd.cli.running import environment, job, report
from vitalsd.cli.running.summary import Summary, summarise
from vitalsd.cli.running.watching import SAMPLE_SECONDS, Watch
from vitalsd.cli.runs import start_run
from vitalsd.diagnosis.thresholds import Thresholds
from vitalsd.model.findings import Finding, Rule
from vitalsd.node.settings import Settings
from vitalsd.registry import gate, lines, ranks, segment

OPTIONS = {"context_settings": {"allow_interspersed_args": False}}
_SAVE_SECONDS = 5.0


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


def _tell(watch: Watch, opened: Sequence[Finding]) -> None:
    for finding in opened:
        report.announce(finding)
        if finding.rule is Rule.WORKLOAD_STALLED:
            watch.collect_stacks(finding)
            report.show_stacks(watch.stacks)


@with_settings(
    "dir", "kernel_log", "probe_exclusive_gpus", *Thresholds.model_fields, error_status=2
)
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after --.")],
    name: Annotated[
        str | None, typer.Option(help="The workload's name. Default: the Slurm job or the script.")
    ] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the summary there, as JSON.")
    ] = None,
    flops_per_step: Annotated[
        float | None, typer.Option(help="One rank's FLOPs in one step, to get FLOP/s.")
    ] = None,
    probe: Annotated[
        bool, typer.Option(help="Probe the job's GPUs after a crash or a NaN.")
    ] = True,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary as JSON, still on standard error.")
    ] = False,
) -> None:
    """Run an unmodified program with vitals on, and tell its findings on standard error."""
    summary = summary and report.summary_path(summary, command)
    _check(summary, flops_per_step)
    gate.count_unset_as_on()
    if not gate.vitals_enabled():
        with _starting(command):
            job.become(command)

    this_run = start_run(environment.workload_name(name, command), settings)
    # The sources would tell of their every change, and of every file of others' that they skip.
    logging.getLogger("vitalsd").setLevel(logging.CRITICAL)

    def summed_up(ending: job.Ending | None) -> Summary:
        return summarise(this_run.name, watch.workload, ending, watch.state, watch.stacks)

    def keep_current(ending: job.Ending | None) -> None:
        with _surviving("save the summary"):
            if summary and report.is_plain(summary):
                report.save(summed_up(ending), summary)

    with ExitStack() as cleanup:
        stacks = None
        with _surviving("make a folder for stacks"):
            folder = TemporaryDirectory(prefix="vitalsd-stacks-", ignore_cleanup_errors=True)
            stacks = Path(cleanup.enter_context(folder))
        with _starting(command):
            running = job.Job(command, environment.job_environment(stacks, flops_per_step))
        watch = Watch(this_run, running, settings, stacks)
        with _surviving("record the run"):
            ranks.supervising = True
            segment.current()  # the workload is `running` for as long as we are
        save_at, pause = 0.0, 0.0
        while (ending := running.wait(pause)) is None:
            opened, pause = [], SAMPLE_SECONDS
            with _surviving("watch the job"):
                _tell(watch, opened := watch.sample())
            if opened or time.monotonic() >= save_at:
                keep_current(None)
                save_at = time.monotonic() + _SAVE_SECONDS
        with _surviving("watch the job"):
            cleanup.callback(watch.close)
            if not ending.requested:
                running.requested_at = None  # the job declined it long ago
            if not ending.requested:
                _tell(watch, watch.await_gpus(patient=ending.returncode != 0))
            _tell(watch, watch.conclude(ending))
            if probe and not ending.requested and watch.state.aftermath():
                keep_current(ending)
                report.say("probing the job's GPUs; Ctrl-C or --no-probe skips this")
                _tell(watch, watch.probe())

    with _surviving("finish the summary"):
        result = summed_up(ending)
        if as_json:
            lines.write(sys.stderr, report.as_json(result))
        else:
            report.say(*report.as_lines(result))
        if summary:
            report.save(result, summary)
    job.end_like(ending)
