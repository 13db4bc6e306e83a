"""Finds [TORCH_VITAL] lines in a log, and the rank that wrote each."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TextIO

from vitalsd.model.vitals import Kind, Series
from vitalsd.registry import layout, names

MARK = "[TORCH_VITAL]"
MAX_LINE_CHARS = 1 << 16
MAX_RANKS = 1024
MAX_VALUES = 100_000

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# syslog writes a tab as #011.
_TABS = re.compile(r"\t\t|#011#011")
_NAME = re.compile(r"(?P<vital>[^.]+)\.(?P<attr>.{1,200}?)(?:\{(?P<labels>\w+=.*)\})?")
_SPACED = re.compile(r"([^\s{]+\{\w+=[^}]*\}|\S+)(?:\s(.*))?")
_LABEL_START = re.compile(r",(?=[A-Za-z_]\w*=)")
_GLOBAL_RANK = re.compile(r"\[rank ?(\d{1,9})\]|\[\d+,(\d{1,9})\]<std")  # PyTorch's, Open MPI's
_LOCAL_RANK = re.compile(r"\[default(\d{1,9})\]:")  # torchrun --tee
_TASK = re.compile(r"\s*(\d{1,9}): ")  # srun --label


@dataclass
class Log:
    """The last value of each series, by rank."""

    ranks: dict[int, dict[Series, str]] = field(default_factory=dict)
    lines: int = 0
    values: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    first_skipped: dict[str, int] = field(default_factory=dict)  # each reason's line number

    def skip(self, reason: str, number: int) -> None:
        self.skipped[reason] += 1
        self.first_skipped.setdefault(reason, number)

    def add(self, rank: int, series: Series, value: str, number: int) -> None:
        known = self.ranks.get(rank, {})
        if series not in known:
            no_room = len(known) >= layout.MAX_SERIES or self.values >= MAX_VALUES
            if no_room or (not known and len(self.ranks) >= MAX_RANKS):
                self.skip("beyond the limits on ranks and values", number)
                return
            self.values += 1
        self.ranks.setdefault(rank, known)[series] = value[-layout.MAX_TEXT_BYTES :]
        self.lines += 1


def _origin(prefix: str) -> tuple[int, dict[str, str]]:
    """The rank. torchrun numbers each node's from 0, so Slurm's task then tells them apart."""
    if found := _GLOBAL_RANK.search(prefix):
        return int(found[1] or found[2]), {}
    task = _TASK.match(prefix)
    if found := _LOCAL_RANK.search(prefix):
        return int(found[1]), {"task": task[1]} if task else {}
    return int(task[1]) if task else 0, {}


def _parse(text: str, more_labels: dict[str, str]) -> tuple[Series, str]:
    """What follows the mark. Raises ValueError if that is no vital."""
    parts = _TABS.split(text, maxsplit=1)
    if len(parts) == 1 and (spaced := _SPACED.fullmatch(text.strip())):
        parts = [spaced[1], spaced[2] or ""]
    found = _NAME.fullmatch(parts[0].strip())
    if not found:
        raise ValueError(text)
    # PyTorch allowed spaces in names, and we do not.
    vital, attr = ("_".join(found[part].split()) for part in ("vital", "attr"))
    pairs = _LABEL_START.split(found["labels"]) if found["labels"] else []
    labels = dict(pair.partition("=")[::2] for pair in pairs) | more_labels
    names.check_vital(vital)
    names.check_attribute(attr)
    names.check_labels(labels)
    return Series(vital, attr, Kind.TEXT, tuple(sorted(labels.items()))), parts[1].strip()


def _line_ends(file: TextIO) -> Iterator[str]:
    """Of an overlong line, only the end: a program prints its vitals last."""
    line = ""
    for piece in iter(partial(file.readline, MAX_LINE_CHARS), ""):
        line = (line + piece)[-MAX_LINE_CHARS:]
        if line.endswith("\n"):
            yield line
            line = ""
    yield line


def read_log(file: TextIO) -> Log:
    log = Log()
    for number, line in enumerate(_line_ends(file), start=1):
        if MARK in line:
            # Ranks that share an output may leave several on one line.
            prefix, *marked = _COLOUR.sub("", line).split(MARK)
            rank, labels = _origin(prefix)
            for text in marked:
                try:
                    log.add(rank, *_parse(text, labels), number)
                except ValueError:
                    log.skip(f"not of the form `{MARK} Vital.attribute value`", number)
    return log
