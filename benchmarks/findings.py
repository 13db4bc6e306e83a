"""How soon `vitalsd run` tells of each fault of examples/train.py, at the default thresholds.

Only `stall_after` is shortened. The clock starts as the example prints its last healthy step.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.report import print_table
from vitalsd.diagnosis.thresholds import Thresholds

STALL_AFTER = 5
WINDOW = Thresholds().pace_window
THRESHOLDS = {
    "hang": STALL_AFTER,
    "crash": 0,
    "nan": 0,
    "starve": WINDOW,
    "leak": WINDOW,
    "straggler": WINDOW,
}
TRAIN = [str(Path(__file__).parents[1] / "examples" / "train.py"), "--steps", "2000"]
TWO_RANKS = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]


def _first_finding(fault: str) -> tuple[str, float]:
    run = [sys.executable, "-m", "vitalsd", "run", "--stall-after", str(STALL_AFTER), "--"]
    job = [sys.executable, *(TWO_RANKS if fault == "straggler" else []), *TRAIN, "--fault", fault]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*run, "timeout", "150", *job], text=True, **streams) as process:
        onset = time.monotonic()
        for line in process.stdout:
            if line.startswith("step 50:"):
                onset = time.monotonic()
            elif found := re.match(r"vitalsd: (\w+) \(\w+, blame", line):
                seconds = time.monotonic() - onset
                process.terminate()
                process.communicate()
                return found[1], seconds
    raise RuntimeError(f"--fault {fault} yielded no finding")


def main() -> None:
    rows = []
    for fault, threshold in THRESHOLDS.items():
        rule, seconds = _first_finding(fault)
        rows.append((fault, rule, f"{threshold:g} s", f"{seconds:.1f} s"))
    header = ("fault", "finding", "threshold", "told after")
    print_table("Findings; the target is the threshold plus 10 s", header, rows, ["torch"])


if __name__ == "__main__":
    main()
