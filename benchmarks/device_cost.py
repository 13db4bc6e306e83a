"""What the daemon costs with eight GPUs, sampled every second, and no probe running.

The GPUs are the tests' stand-in driver, so these figures leave out the memory and the time that
NVIDIA's own library and kernel module take.
"""

import os
import statistics
import subprocess
import tempfile
import time

import psutil

from benchmarks.report import print_table
from tests.support.daemon import Daemon
from tests.support.fake_nvml import GIB, Driver

GPUS = 8
SECONDS = 30
SCRAPES = 300


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in (p.cpu_times() for p in processes))


def _measure(daemon: Daemon) -> list[tuple[str, str, str]]:
    if (up := sum(sample.value for sample in daemon.samples("vitalsd_gpu_up"))) != GPUS:
        raise RuntimeError(f"{up} GPUs are up, not {GPUS}")
    times = []
    for _ in range(SCRAPES):
        start = time.perf_counter()
        body = daemon.scrape()
        times.append((time.perf_counter() - start) * 1e3)
    parent = psutil.Process(daemon.process.pid)
    processes = [parent, *parent.children(recursive=True)]
    used, start = _cpu_seconds(processes), time.monotonic()
    for _ in range(2):  # as Prometheus would, every 15 s
        time.sleep(SECONDS / 2)
        daemon.scrape()
    share = (_cpu_seconds(processes) - used) / (time.monotonic() - start)
    resident = [process.memory_info().rss / 2**20 for process in processes]
    parts = " + ".join(f"{each:.1f}" for each in resident)
    series = sum(not line.startswith("#") for line in body.splitlines())
    return [
        ("resident memory, daemon + children", f"{sum(resident):.1f} MiB ({parts})", "100 MiB"),
        ("CPU, of one core", f"{share:.2%}", "2%"),
        (f"scrape of {series} series, median", f"{statistics.median(times):.1f} ms", "10 ms"),
        ("scrape, 95th percentile", f"{statistics.quantiles(times, n=20)[-1]:.1f} ms", "10 ms"),
    ]


def main(scratch: str) -> None:
    driver = Driver(scratch, GPUS)
    jobs = [subprocess.Popen(["cat"], stdin=subprocess.PIPE) for _ in range(GPUS)]
    for gpu, job in enumerate(jobs):
        driver.set(gpu, processes={job.pid: 40 * GIB})
    places = ("--dir", os.path.join(scratch, "segments"), "--state-dir", scratch)
    daemon = Daemon("--interval", 1, "--dcgm-names", *places, **driver.environment)
    try:
        rows = _measure(daemon)
    finally:
        daemon.close()
        for job in jobs:
            job.communicate()
    title = f"The daemon with {GPUS} stand-in GPUs and --dcgm-names"
    print_table(title, ("cost", "measured", "target: under"), rows, ["nvidia-ml-py"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
