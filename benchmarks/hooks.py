"""What the PyTorch hooks add to a training step, their sampling included.

Two processes train the same model, one under `vitalsd run` and one without. They take turns, a
block of steps each, and the figures come from the differences between neighbouring blocks.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.report import print_table

BLOCK_STEPS = 100
# Layers, seconds asleep in each step, and rounds. A host that waits for its GPU wakes up cold.
CASES = {
    "one layer": (1, 0.0, 150),
    "eight layers": (8, 0.0, 150),
    "eight layers and a 10 ms wait": (8, 0.01, 15),
}


def train(layers: int, wait_seconds: float) -> None:
    """Runs a block for each line of input, and answers with its CPU seconds for each step."""
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(layers)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    loader = torch.utils.data.DataLoader([torch.randn(4, 16)] * BLOCK_STEPS, batch_size=None)
    for _ in sys.stdin:
        started = time.thread_time()
        for batch in loader:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            if wait_seconds:
                time.sleep(wait_seconds)
        print((time.thread_time() - started) / BLOCK_STEPS, flush=True)


def _block(trainer: subprocess.Popen[str]) -> float:
    assert trainer.stdin
    assert trainer.stdout
    print(file=trainer.stdin, flush=True)
    return float(trainer.stdout.readline())


def _compare(layers: int, wait_seconds: float, rounds: int) -> tuple[list[float], list[float]]:
    plain = [sys.executable, "-m", "benchmarks.hooks", str(layers), str(wait_seconds)]
    hooked = [sys.executable, "-m", "vitalsd", "run", "--", *plain]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with (
        subprocess.Popen(plain, stdin=pipe, stdout=pipe, text=True) as without,
        subprocess.Popen(hooked, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as with_hooks,
    ):
        pairs = [(_block(without), _block(with_hooks)) for _ in range(1 + rounds)][1:]
    return [pair[0] for pair in pairs], [pair[1] - pair[0] for pair in pairs]


def main(scratch: str) -> None:
    os.environ["VITALSD_DIR"] = scratch
    os.environ.pop("TORCH_VITAL", None)
    rows = []
    for name, case in CASES.items():
        steps, added = _compare(*case)
        error = statistics.stdev(added) / len(added) ** 0.5
        mean = f"{statistics.mean(added) * 1e6:.0f} ± {error * 1e6:.0f} µs"
        median = f"{statistics.median(added) * 1e6:.0f} µs"
        rows.append((name, f"{statistics.mean(steps) * 1e6:.0f} µs", mean, median, "under 50 µs"))
    header = ("model", "CPU time without", "added: mean ± s.e.", "added: median", "target")
    print_table("PyTorch hooks", header, rows, ["torch"])


if __name__ == "__main__":
    if sys.argv[1:]:
        train(int(sys.argv[1]), float(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            main(folder)
