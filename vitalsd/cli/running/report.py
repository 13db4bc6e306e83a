"""The summary as text for people, and as JSON."""

import json
import os
import re
import socket
import stat
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from vitalsd.cli.running.summary import Summary
from vitalsd.model.findings import Finding
from vitalsd.model.probes import Verdict, worst
from vitalsd.registry import lines, ranks
from vitalsd_api.items import words

MAX_SHOWN_PROBLEMS = 10
MAX_SHOWN_STACK_LINES = 40


def say(*messages: str) -> None:
    """On standard error, which may be closed or broken."""
    lines.write(sys.stderr, "".join(f"vitalsd: {lines.printable(text)}\n" for text in messages))


def _headline(summary: Summary) -> str:
    if summary.seconds is None:
        return f"{summary.workload} is {summary.state}"
    stopped = summary.requested and summary.state == "finished"
    how = summary.signal or f"exit status {summary.exit_status}"
    what = "was stopped on request" if stopped else summary.state
    return f"{summary.workload} {what} after {words.duration(summary.seconds)} ({how})"


def _rows(summary: Summary) -> list[tuple[str, str]]:
    steps = f"{summary.steps:,}" if summary.steps else "none: progress not observed"
    if summary.steps and len(summary.ranks) > 1:
        fewest = min(rank.steps for rank in summary.ranks)
        spread = f"{fewest:,} to " if fewest < summary.steps else ""
        steps = f"{spread}{steps} on each of {len(summary.ranks)} ranks"
    rows = [("steps", steps)]
    if summary.step_seconds is not None:
        rows.append(("step time", words.duration(summary.step_seconds)))
    if summary.data_wait_share is not None:
        rows.append(("waiting for data", f"{summary.data_wait_share:.1%} of the time"))
    peaks = {"host": summary.peak_rss_bytes, "GPU": summary.peak_cuda_bytes}
    if sizes := [f"{words.size(size)} {place}" for place, size in peaks.items() if size]:
        rows.append(("peak memory", ", ".join(sizes)))
    if summary.flops_per_second is not None:
        rows.append(("achieved", f"{summary.flops_per_second / 1e12:.4g} TFLOP/s"))
    rows += [("problem", problem) for problem in summary.problems[:MAX_SHOWN_PROBLEMS]]
    if (more := len(summary.problems) - MAX_SHOWN_PROBLEMS) > 0:
        rows.append(("problem", f"and {more} more, which --summary FILE lists"))
    if summary.probes:
        rows.append(("probes", worst(Verdict(result["verdict"]) for result in summary.probes)))
    rows.append(("verdict", f"{summary.verdict}: {summary.verdict_summary}"))
    if standing := [finding for finding in summary.findings if finding["closed_at"] is None]:
        rows.append(("what to do", standing[0]["action"]))
    return rows


def announce(finding: Finding) -> None:
    say(
        f"{finding.rule} ({finding.severity}, blame: {finding.blame}): {finding.summary}",
        f"  {finding.action}",
    )


def show_stacks(stacks: Mapping[int, str]) -> None:
    for rank, text in stacks.items():
        shown = [f"    {line}" for line in text.splitlines()[:MAX_SHOWN_STACK_LINES] if line]
        say(f"  the Python stacks of rank {rank}:", *shown)


def summary_path(given: Path, command: Sequence[str]) -> Path:
    """Nodes often share a file system, so in a job on several each file gets its node's name."""
    host, line = socket.gethostname(), " ".join(command)
    counts = [
        os.environ.get(name, "1") for name in ("SLURM_JOB_NUM_NODES", "SLURM_NNODES", "PET_NNODES")
    ]
    counts += re.findall(r"--(?:nnodes|num[-_]machines|num[-_]nodes)[= ](\S+)", line)
    spans_nodes = set(counts) - {"1", "1:1"} or ranks.number(os.environ.get("NODE_RANK"))
    if spans_nodes and "{host}" not in str(given) and is_plain(given):
        given = given.with_name(f"{given.stem}.{{host}}{given.suffix}")
    return Path(str(given).replace("{host}", host).replace("{rank}", str(ranks.declared() or 0)))


def is_plain(path: Path) -> bool:
    """A link, a pipe or a device is written through, and only once."""
    return not os.path.lexists(path) or stat.S_ISREG(path.lstat().st_mode)


def as_lines(summary: Summary) -> list[str]:
    return [_headline(summary), *(f"  {label:<17}{text}" for label, text in _rows(summary))]


def as_json(summary: Summary, indent: int | None = None) -> str:
    return json.dumps(asdict(summary), indent=indent) + "\n"


def save(summary: Summary, path: Path) -> None:
    """A plain file is replaced whole or not at all."""
    text = as_json(summary, indent=2)
    if not is_plain(path):
        path.write_text(text)
        return
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
