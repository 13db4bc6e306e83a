import json

from vitalsd.cli.running import report
from vitalsd.cli.running.job import Ending
from vitalsd.cli.running.summary import summarise
from vitalsd.model.findings import Answer
from vitalsd.model.vitals import Kind, Series
from vitalsd.model.workloads import Process, Rank, State, Workload
from vitalsd.node.state import NodeState
from vitalsd.registry.vitals import TIMER_BUCKETS

COUNTERS = {"Step_count", "Step_elapsed_seconds", "Step_flops", "CUDA_oom_errors"}


def rank(number, state=State.FINISHED, lead=True, **recorded):
    def series(name, value):
        if isinstance(value, tuple):
            return Series(*name.split("_", 1), Kind.TIMER, (), TIMER_BUCKETS)
        kind = Kind.COUNTER if name in COUNTERS else Kind.GAUGE
        return Series(*name.split("_", 1), Kind.TEXT if isinstance(value, str) else kind)

    recorded |= {"CUDA_used": "true"}
    numbers = {series(n, v): v for n, v in recorded.items() if not isinstance(v, str)}
    texts = {series(n, v): v for n, v in recorded.items() if isinstance(v, str)}
    return Rank(number, (Process(1, number, lead, state, 0.0, 5.0),), numbers, texts)


def summary(*ranks, code=0):
    workload = Workload("id", "job", 0, "me", None, None, State.RUNNING, 0.0, None, ranks)
    ending = None if code is None else Ending(code, 12.0)
    return summarise("job", workload, ending, NodeState(answer=Answer("ok", "All is well.")), {})


def trained(number, seconds, **more):
    return rank(
        number,
        Step_count=11.0,
        Step_seconds=(10.0, seconds),
        Step_elapsed_seconds=4.0,
        Step_flops=11e12,
        Dataloader_wait_seconds=(11.0, seconds / 2),
        Process_peak_rss_bytes=3.0 * 2**30,
        **more,
    )


def test_the_slowest_rank_speaks_for_the_job_and_flops_add_up():
    launcher = rank(0, lead=False)
    result = summary(launcher, trained(8, 1.0), trained(9, 2.0, CUDA_peak_bytes=2.0**29))
    assert report.as_lines(result) == [
        "job finished after 12 s (exit status 0)",
        "  steps            11 on each of 2 ranks",
        "  step time        200 ms",
        "  waiting for data 25.0% of the time",
        "  peak memory      3.0 GiB host, 512 MiB GPU",
        "  achieved         15 TFLOP/s",
        "  verdict          ok: All is well.",
    ]


def test_what_was_not_observed_is_null_and_not_zero():
    saved = json.loads(report.as_json(summary(rank(0), code=None)))
    assert (saved["version"], saved["state"], saved["steps"]) == (1, "running", 0)
    for name in ("exit_status", "step_seconds", "data_wait_share", "peak_rss_bytes"):
        assert saved[name] is None


def test_only_a_long_run_of_skips_is_a_problem():
    result = summary(rank(0, Grad_skipped_in_a_row=16.0), rank(1, Grad_skipped_in_a_row=50.0))
    assert result.problems == ("rank 1: GradScaler skipped the last 50 updates",)


def test_an_exception_from_before_a_restart_is_not_reported():
    said = {"Exit_exception": "OSError", "Exit_message": "gone"}
    result = summary(rank(0, **said), rank(1, State.CRASHED, **said), code=1)
    assert result.problems == ("rank 1: OSError: gone",)


def test_many_problems_stay_short_on_the_terminal():
    shown = report.as_lines(summary(*(rank(n, CUDA_oom_errors=1.0) for n in range(64))))
    assert len(shown) == 4 + report.MAX_SHOWN_PROBLEMS
    assert "and 54 more" in shown[-2]


def test_saving_replaces_a_file_but_writes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    report.save(summary(code=3), tmp_path / "file")
    report.save(summary(code=4), tmp_path / "link")
    assert json.loads((tmp_path / "file").read_text())["exit_status"] == 4
    assert not list(tmp_path.glob(".*"))
