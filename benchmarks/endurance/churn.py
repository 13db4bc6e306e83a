"""Ten minutes of short-lived processes, with a scrape and a query every second.

Half of them help one long job, and each of the others is a workload, of which every second crashes.
"""

import time
from collections.abc import Iterator
from itertools import cycle

import psutil

import vitalsd
from benchmarks.endurance.rig import Figure, Rig, eventually, samples

PROCESSES = 10_000
SECONDS = 600
QUERIES = ("/v1/workloads", "/v1/vitals", "/v1/findings", "/v1/events", "/v1/status", "/")
# By what factor, and how much more, the last quarter's peak may pass that of the quarter before.
LEVEL = {
    "memory, MiB": (1.03, 1),
    "descriptors": (1, 2),
    "files": (1.05, 40),
    "series": (1.05, 250),
}
_GAUGES = ("torch_vital_info", "torch_vital_work_loss")


def _record() -> None:
    work = vitalsd.vital("Work")
    work.counter("items").inc()
    work.histogram("rows", (1, 8)).observe(3)
    work.gauge("loss").set(0.5)
    work.attr("note").set("brief")


def _measure(rig: Rig, scrape: str) -> tuple[float, ...]:
    daemon = psutil.Process(rig.daemon.process.pid)
    files = sum(1 for folder in (rig.segments, rig.state_dir) for _ in folder.rglob("*"))
    series = sum(not line.startswith("#") for line in scrape.splitlines())
    return daemon.memory_info().rss / 2**20, daemon.num_fds(), files, series


def levelled(record: list[tuple[float, ...]]) -> Iterator[Figure]:
    for (name, (factor, more)), values in zip(
        LEVEL.items(), zip(*record, strict=True), strict=True
    ):
        peaks = [max(values[len(values) * i // 4 : len(values) * (i + 1) // 4]) for i in range(4)]
        shown = ", ".join(f"{peak:.0f}" for peak in peaks)
        yield Figure(f"{name}: each quarter's peak", shown, peaks[3] <= peaks[2] * factor + more)


def _long_job(scrape: str) -> dict[str, float]:
    """Its counters and histograms."""
    every = samples(scrape, "torch_vital_").items()
    return {s: v for s, v in every if 'workload="long"' in s and not s.startswith(_GAUGES)}


def run(rig: Rig, scale: float) -> Iterator[Figure]:
    processes, seconds = round(PROCESSES * scale), round(SECONDS * scale)
    # Short enough for workloads and findings to leave as fast as they come, from halfway on.
    rig.start_daemon("--retain", seconds / 4, "--keep-findings", seconds / 10)

    def lead() -> None:
        while rig.goes_on():
            vitalsd.step()
            time.sleep(0.05)

    rig.fork(lead, "long", rank=0)
    record, before, falls, queries = [], {}, 0, cycle(QUERIES)
    started = time.monotonic()
    for second in range(seconds):
        for number in range(processes * second // seconds, processes * (second + 1) // seconds):
            if number % 2:
                rig.run_briefly(_record, f"brief-{number}", crashes=number % 4 == 1)
            else:
                rig.wait(rig.fork(_record, "long"))
        rig.daemon.http.get(next(queries)).raise_for_status()
        totals = _long_job(scrape := rig.daemon.scrape())
        falls += sum(totals.get(series, -1) < value for series, value in before.items())
        before = totals
        record.append(_measure(rig, scrape))
        time.sleep(max(started + second + 1 - time.monotonic(), 0))
    took = time.monotonic() - started
    cpu = psutil.Process(rig.daemon.process.pid).cpu_times()

    def counted() -> float:
        return sum(v for s, v in _long_job(rig.daemon.scrape()).items() if "items_total" in s)

    yield Figure("processes; scrapes; seconds", f"{processes}; {len(record)}; {took:.0f}")
    yield from levelled(record)
    yield Figure("times that a counter of the live workload fell", falls, not falls)
    helpers = (processes + 1) // 2
    is_whole = eventually(lambda: counted() == helpers)
    yield Figure("its helpers' updates", f"{counted():.0f} of {helpers}", is_whole)
    yield Figure("the daemon's CPU, of one core", f"{(cpu.user + cpu.system) / took:.0%}")
    yield rig.cleared()
    yield rig.note_troubles()
