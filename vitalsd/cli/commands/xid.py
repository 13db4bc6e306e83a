"""`vitalsd xid`."""

import io
import json
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any, TextIO

import typer

from vitalsd.cli.options import AsJson, fail
from vitalsd.model.xids import Meaning, explain, rank
from vitalsd.registry.lines import printable
from vitalsd.sources.xids.lines import Line, faults

_MAX_LINE_CHARS = 1 << 16
_SHOWN_PROCESSES = 5


def _lines(log: TextIO) -> Iterator[str]:
    return iter(partial(log.readline, _MAX_LINE_CHARS), "")


def _item(line: Line) -> dict[str, Any]:
    meaning = explain(line.code, line.message)
    return {
        "code": line.code,
        "pci": line.pci,
        "device": line.device,
        "pid": line.pid,
        "process": line.process,
        "time": line.stamp,
        "count": line.count,
        "caused_by": line.caused_by,
        "message": line.message,
        "description": meaning.description,
        "origin": meaning.origin,
        "action": meaning.action,
        "advice": meaning.advice,
    }


def _paragraph(meaning: Meaning, lines: Sequence[Line]) -> Iterator[str]:
    first, count = lines[0], sum(line.count for line in lines)
    times = "once" if count == 1 else f"{count} times"
    yield f"Xid {first.code} on {first.pci}, {times}: {meaning.description}."
    stamps = [stamp for line in (first, lines[-1]) if (stamp := line.stamp)]
    names = [*{f"{line.process or 'pid'} {line.pid}": None for line in lines if line.pid}]
    if len(names) > _SHOWN_PROCESSES:
        names[_SHOWN_PROCESSES:] = [f"and {len(names) - _SHOWN_PROCESSES} more"]
    details = {
        "GPU": lines[-1].device,
        "When": " to ".join(dict.fromkeys(stamps)),
        "Process": ", ".join(names),
        "Driver": first.message,
        "Origin": meaning.origin,
        "Action": meaning.advice,
    }
    for name, text in details.items():
        if text:
            start, rest = f"  {name + ':':9}", " " * 11
            yield textwrap.fill(printable(text), 80, initial_indent=start, subsequent_indent=rest)
    yield ""


def xid(
    file: Annotated[str, typer.Argument(help="A saved kernel log; - is standard input.")],
    as_json: AsJson = False,
) -> None:
    """Explain the Xids in a log from dmesg, journalctl or syslog."""
    try:
        with sys.stdin.buffer if file == "-" else open(file, "rb") as raw:
            found = faults(_lines(io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace")))
    except OSError as error:
        fail(f"cannot read {file}: {error.strerror}")
    if not found:
        # An archive has no Xid lines either, and must not pass for a clean log.
        hint = "It must be plain text; for a compressed log, use `zcat FILE | vitalsd xid -`."
        typer.echo(f"No Xids found in {printable(file)}. {hint}", err=as_json)
    if as_json:
        typer.echo(json.dumps([_item(line) for line in found]))
        return
    groups: defaultdict[tuple[Meaning, int, str], list[Line]] = defaultdict(list)
    for line in found:
        groups[explain(line.code, line.message), line.code, line.pci].append(line)
    for key in sorted(groups, key=lambda key: rank(key[0])):
        typer.echo("\n".join(_paragraph(key[0], groups[key])))
