import signal
import time

import pytest

from tests.support.programs import run_program
from tests.support.reading import Reader
from vitalsd.sources.workloads import source

COUNT = "vitalsd.vital('T').counter('c').inc(3)"


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("pass", "finished"),
        ("raise KeyboardInterrupt", "finished"),
        ("1 / 0", "crashed"),
        ("sys.excepthook = lambda *_: None; 1 / 0", "crashed"),
        ("import code; code.InteractiveInterpreter().runsource('1 / 0')", "finished"),
        ("os.kill(os.getpid(), 15)", "vanished"),
        ("os.kill(os.getpid(), 9)", "vanished"),
    ],
)
def test_the_state_follows_the_evidence(ending, state):
    run_program(f"{COUNT}; {ending}", check=False)
    assert (Reader().workload().state, Reader().values()) == (state, {"T.c": 3})


def test_a_helpers_exception_is_no_crash():
    run_program(f"{COUNT}\nif os.fork() == 0:\n    {COUNT}; 1 / 0\nos.wait()")
    assert Reader().workload().state == "finished"


def test_a_crash_stands_while_other_ranks_wait_until_its_rank_restarts(start_program):
    start_program(f"{COUNT}; pause()", VITALSD_WORKLOAD="w", RANK=0)
    run_program(f"{COUNT}; 1 / 0", check=False, VITALSD_WORKLOAD="w", RANK=1)
    reader = Reader()
    assert reader.workload().state == "crashed"
    start_program(f"{COUNT}; pause()", VITALSD_WORKLOAD="w", RANK=1)
    assert (reader.workload().state, reader.values(1)) == ("running", {"T.c": 6})


def test_a_stopped_process_is_running_and_readable(start_program):
    program = start_program(f"{COUNT}; pause()")
    program.process.send_signal(signal.SIGSTOP)
    (process,) = Reader().workload().ranks[0].processes
    assert (process.pid, process.lead, process.state) == (program.pid, True, "running")
    assert Reader().values() == {"T.c": 3}


def test_a_new_lead_takes_over_gauges_and_adds_to_histograms():
    reader = Reader()
    for value in (1, 2):
        code = (
            f"v = vitalsd.vital('T'); v.gauge('g').set({value}); v.timer('t', [1]).observe({value})"
        )
        run_program(code, VITALSD_WORKLOAD="w")
        reader.workloads()
    assert reader.values() == {"T.g": 2, "T.t": (1, 1, 3)}


def test_a_dead_segment_counts_once_whenever_the_daemon_restarts(tmp_path, segment_dir):
    run_program(
        f"{COUNT}; vitalsd.set_vital('T', 'a', 'é'); vitalsd.vital('T').gauge('g').set(1e999)"
    )
    now, seen, files = time.time(), [], []
    for later in (0, 0, source.LINGER_SECONDS + 1, source.LINGER_SECONDS + 1):
        seen.append(Reader(totals_dir=tmp_path / "totals").workload(now + later))
        files.append(len(list(segment_dir.iterdir())))
    assert files == [1, 1, 0, 0]
    assert seen[1:] == seen[:-1]
    assert list(seen[-1].ranks[0].numbers.values()) == [3, float("inf")]


def test_a_segment_stays_until_its_totals_can_be_saved(tmp_path, segment_dir):
    run_program(COUNT)
    reader, now = Reader(totals_dir=tmp_path / "totals"), time.time()
    (tmp_path / "totals" / "draft").mkdir()
    assert reader.values(now=now) == reader.values(now=now + 60) == {"T.c": 3}
    assert len(list(segment_dir.iterdir())) == 1
    (tmp_path / "totals" / "draft").rmdir()
    assert reader.values(now=now + 61) == {"T.c": 3}
    assert list(segment_dir.iterdir()) == []


def test_damaged_totals_are_set_aside(tmp_path):
    (tmp_path / "totals").mkdir()
    (tmp_path / "totals" / "a.json").write_text('{"version": 1')
    reader = Reader(totals_dir=tmp_path / "totals")
    assert (reader.workloads(), reader.dropped) == ((), {"corrupt_totals": 1})
    assert (tmp_path / "totals" / "a.damaged").exists()


def test_a_total_does_not_fall_when_a_live_segment_is_removed(start_program, segment_dir):
    start_program(f"{COUNT}; pause()")
    reader = Reader()
    reader.workloads()
    next(segment_dir.iterdir()).unlink()
    assert reader.values() == reader.values() == {"T.c": 3}


@pytest.mark.parametrize("saving", [True, False])
def test_an_ended_workload_leaves_for_good_after_retain(tmp_path, saving):
    run_program(COUNT)
    reader, now = Reader(retain=10, totals_dir=tmp_path / "t" if saving else None), time.time()
    assert [len(reader.workloads(now + later)) for later in (0, 9, 11, 12)] == [1, 1, 0, 0]
    assert list(tmp_path.glob("t/*.json")) == []


def test_nobody_joins_the_daemons_workload_which_never_ends():
    run_program(COUNT, VITALSD_WORKLOAD="vitalsd", VITALSD_RUN="secret")
    run_program(COUNT, VITALSD_WORKLOAD="vitalsd")
    reader, now = Reader(retain=10, own_run="secret"), time.time()
    assert sorted(w.name.partition("-")[1] for w in reader.workloads(now)) == ["", "-"]
    assert [(w.name, w.state) for w in reader.workloads(now + 11)] == [("vitalsd", "running")]


def test_the_owner_is_part_of_a_workloads_id():
    assert source.workload_id(1000, "w", "w") != source.workload_id(1001, "w", "w")


def test_text_settles_and_a_slow_stream_stops_settling(start_program):
    program = start_program("""
        vitalsd.set_vital("T", "fixed", "x")
        while True:
            vitalsd.vital("T").attr("stream") << "x"
            pause()
    """)
    reader, now, settled = Reader(), time.time(), []
    for _ in range(12):  # a change before each scrape, 15 s apart
        assert "stream" not in {s.attr for s in reader.workload(now).ranks[0].settled}
        now += 15
        settled.append(sorted(s.attr for s in reader.workload(now).ranks[0].settled))
        program.resume()
    assert settled[0] == ["fixed", "stream"]
    assert settled[5:] == [["fixed"]] * 7
