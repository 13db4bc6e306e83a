"""/healthz with 640 stepping ranks of 200 attributes, and then with more than the limits allow.

All the while another process scrapes and queries, once a second.
"""

import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count, cycle

import httpx
import psutil

import vitalsd
from benchmarks.endurance.rig import Figure, Rig, eventually
from vitalsd.registry import segment
from vitalsd.sources.workloads.intake import MAX_LIVE_SERIES, MAX_PROCESSES

RANKS = 640
ATTRIBUTES = 200
ENDED = 1000
SECONDS = 20  # for each of the four conditions
TARGET_SECONDS = 0.1
STALEST_SECONDS = 12.0  # when /readyz gives up
QUERIES = ("/v1/workloads", "/v1/vitals?limit=1000", "/v1/findings", "/v1/events", "/")
_SEGMENTS_A_PROCESS = 250  # within the usual limit on descriptors
_WIDE_BUCKETS, _WIDE_HISTOGRAMS = range(97), 1000  # 100,000 lines


def _rank(rig: Rig) -> None:
    counters = [vitalsd.vital("Bench").counter(f"c{i}") for i in range(ATTRIBUTES)]
    while rig.goes_on():
        for counter in counters:
            counter.inc()
        vitalsd.step()
        time.sleep(2)


def _idle(rig: Rig) -> None:
    while rig.goes_on():
        time.sleep(1)


def _many_helpers(rig: Rig) -> None:
    """To the daemon, each segment is a process."""
    for _ in range(_SEGMENTS_A_PROCESS):
        segment.Segment().publish()
    _idle(rig)


def _wide_helper(rig: Rig) -> None:
    """It is taken in while it is small, and grows when told to."""
    vitalsd.step()
    while rig.goes_on() and not (rig.scratch / "grow").exists():
        time.sleep(0.2)
    for i in range(_WIDE_HISTOGRAMS):
        vitalsd.vital("Wide").histogram(f"h{i}", _WIDE_BUCKETS).observe(1)
    _idle(rig)


def _read(rig: Rig) -> None:
    queries = cycle(QUERIES)
    with httpx.Client(base_url=rig.daemon.url, trust_env=False, timeout=60) as http:
        while rig.goes_on():
            started = time.monotonic()
            http.get("/metrics").raise_for_status()
            http.get(next(queries)).raise_for_status()
            time.sleep(max(started + 1 - time.monotonic(), 0))


def _watch(rig: Rig, condition: str, seconds: float) -> Iterator[Figure]:
    times, ages, until = [], [], time.monotonic() + seconds
    for number in count():
        started = time.monotonic()
        rig.daemon.http.get("/healthz").raise_for_status()
        times.append(time.monotonic() - started)
        if number % 20 == 0:
            sources = rig.daemon.get("/v1/status")["sources"]
            ages += [source["age_seconds"] for source in sources if source["name"] == "workloads"]
        if started > until:
            break
        time.sleep(0.01)
    worst = statistics.quantiles(times, n=100, method="inclusive")[-1]
    shown = "; ".join(f"{t * 1e3:.0f}" for t in (statistics.median(times), worst, max(times)))
    name = f"{condition}: /healthz median; p99; most"
    yield Figure(name, f"{shown} ms, of {len(times)}", worst <= TARGET_SECONDS)
    yield Figure(f"{condition}: oldest sample", f"{max(ages):.1f} s", max(ages) < STALEST_SECONDS)


def _ranks_shown(rig: Rig, workload: str) -> int:
    return len(rig.daemon.items("/v1/vitals", workload=workload, vital="Step", attr="count"))


def _shed(rig: Rig, reason: str) -> Figure:
    is_shed = eventually(lambda: rig.dropped().get(reason))
    return Figure(f"segments counted under {reason}", rig.dropped().get(reason, 0), is_shed)


def _flood(rig: Rig) -> Iterator[Figure]:
    for _ in range(MAX_LIVE_SERIES // 2 // (_WIDE_HISTOGRAMS * (len(_WIDE_BUCKETS) + 3))):
        rig.fork(partial(_wide_helper, rig), "wide")
    eventually(lambda: _ranks_shown(rig, "wide"))
    for _ in range(MAX_PROCESSES // 2 // _SEGMENTS_A_PROCESS + 1):
        rig.fork(partial(_many_helpers, rig), "many")
    yield _shed(rig, "process_limit")
    (rig.scratch / "grow").touch()
    yield _shed(rig, "live_series_limit")


def run(rig: Rig, scale: float) -> Iterator[Figure]:
    ranks, ended, seconds = round(RANKS * scale), round(ENDED * scale), SECONDS * scale
    rig.start_daemon()
    for rank in range(ranks):
        rig.fork(partial(_rank, rig), "big", rank)
    eventually(lambda: _ranks_shown(rig, "big") == ranks)
    reader = rig.fork(partial(_read, rig), "reader")
    yield from _watch(rig, f"{ranks} ranks", seconds)

    for number in range(ended):
        rig.run_briefly(vitalsd.step, f"brief-{number}", crashes=number % 10 == 0)
    yield from _watch(rig, f"and {ended} ended workloads", seconds)

    with closing(sqlite3.connect(rig.state_dir / "history.db", timeout=60)) as database:
        database.execute("BEGIN EXCLUSIVE")
        rig.run_briefly(vitalsd.step, "unsaved", crashes=True)
        yield from _watch(rig, "and history locked", seconds)
        is_noticed = eventually(lambda: rig.dropped().get("history_error"))
        yield Figure("failed writes, counted", rig.dropped().get("history_error", 0), is_noticed)

    yield from _flood(rig)
    rig.fork(partial(_rank, rig), "big", ranks)
    is_whole = eventually(lambda: _ranks_shown(rig, "big") == ranks + 1)
    shown = f"{_ranks_shown(rig, 'big')} of {ranks + 1}"
    yield Figure("ranks shown, the last started past the limits", shown, is_whole)
    yield from _watch(rig, "past the limits", seconds)
    memory = psutil.Process(rig.daemon.process.pid).memory_info().rss
    yield Figure("the daemon's memory", f"{memory / 2**20:.0f} MiB")
    is_reading = psutil.Process(reader).status() != psutil.STATUS_ZOMBIE
    yield Figure("scrapes and queries that failed", "none" if is_reading else "one", is_reading)
    yield rig.cleared()
