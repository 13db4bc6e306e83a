"""How every benchmark compares its contenders and prints its figures."""

import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path


def best_of(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contender's least seconds. Rounds interleave, so a noisy spell hits them all alike."""
    runs = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {name: min(run[name] for run in runs) for name in contenders}


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    packages: Sequence[str] = (),
) -> None:
    """A Markdown table, under the hardware and versions that produced it."""
    setting = [
        f"{_processor()}, {len(os.sched_getaffinity(0))} cores",
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in packages),
    ]
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n{'; '.join(setting)}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
