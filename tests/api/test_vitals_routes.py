import json
import shutil
import signal
from datetime import UTC, datetime

import pytest

from tests.support.programs import ROOT, run_program, run_vitalsd
from tests.support.prometheus import promtool_check
from tests.support.waiting import wait_for
from vitalsd_api.app import create_app

TRAIN = """
    train = vitalsd.vital("Train")
    train.attr("epoch") << 1 << " of " << 2
    train.counter("tokens").labels(split="val").inc(4096)
    train.gauge("loss").set(0.1 + 0.2)
    train.gauge("bad").set(float("nan"))
    train.histogram("rows", buckets=(8,)).observe(12)
"""


@pytest.fixture
def daemon(start_daemon):
    run_program(TRAIN, VITALSD_WORKLOAD="llama", RANK=3, SLURM_JOB_ID=77)
    run_program("vitalsd.step()", VITALSD_WORKLOAD="other")
    return start_daemon()


def test_vitals_keep_their_kinds_and_full_precision(daemon):
    items = daemon.items("/v1/vitals", workload="llama")
    buckets = [{"le": 8, "count": 0}, {"le": "+Inf", "count": 1}]
    assert [(i["attr"], i["kind"], i["labels"], i["value"]) for i in items] == [
        ("bad", "gauge", {}, "NaN"),
        ("epoch", "text", {}, "1 of 2"),
        ("loss", "gauge", {}, 0.1 + 0.2),
        ("rows", "histogram", {}, {"count": 1, "sum": 12, "buckets": buckets}),
        ("tokens", "counter", {"split": "val"}, 4096),
    ]
    assert {(i["workload"], i["rank"], i["vital"]) for i in items} == {("llama", 3, "Train")}
    assert daemon.items("/v1/vitals", workload=items[0]["workload_id"], attr="loss") == [items[2]]
    assert daemon.items("/v1/vitals", vital="Nothing") == []


def test_pages_cover_every_item_once(daemon):
    paged, cursor = [], ""
    while cursor is not None:
        page = daemon.get("/v1/vitals", limit=2, cursor=cursor)
        paged += page["items"]
        cursor = page["next"]
    assert paged == daemon.items("/v1/vitals")
    assert len(paged) == 6
    assert daemon.http.get("/v1/vitals?limit=0").status_code == 422


def test_lines_are_the_same_from_the_program_http_and_the_command(daemon):
    printed = "".join(sorted(run_program(TRAIN).stdout.splitlines(keepends=True)))
    assert daemon.http.get("/v1/vitals?workload=llama&format=text").text == printed
    command = ("vitals", "--workload", "llama", "--url", daemon.url)
    assert run_vitalsd(*command).stdout == printed
    assert json.loads(run_vitalsd(*command, "--json").stdout) == daemon.get(
        "/v1/vitals", workload="llama"
    )


def test_workloads_are_listed_and_found_by_id(daemon):
    (llama,) = [item for item in daemon.items("/v1/workloads") if item["name"] == "llama"]
    assert (llama["state"], llama["ranks"], llama["slurm_job"]) == ("finished", [3], "77")
    assert datetime.fromisoformat(llama["started_at"]).tzinfo == UTC
    assert daemon.get(f"/v1/workloads/{llama['id']}") == llama
    assert daemon.http.get("/v1/workloads/none").status_code == 404
    assert daemon.value("vitalsd_workload_info", workload_id=llama["id"], slurm_job="77") == 1


def test_promtool_has_no_objection(daemon):
    checked = promtool_check(daemon.scrape())
    assert (checked.returncode, checked.stderr) == (0, b"")
    assert daemon.value("torch_vital_train_tokens_total", workload="llama", rank="3") == 4096


def test_a_hung_and_then_killed_process_stays_visible(start_daemon, start_program):
    daemon = start_daemon()
    program = start_program("""
        import ctypes
        vitalsd.step()
        print("paused", flush=True)
        ctypes.PyDLL(None).pause()  # holding the GIL
    """)
    wait_for(lambda: daemon.value("vitalsd_workload_state", state="running"))
    program.kill()
    wait_for(lambda: daemon.value("vitalsd_workload_state", state="vanished"))
    assert daemon.value("torch_vital_step_count_total") == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_picks_up_running_jobs_and_their_dead_helpers(
    start_daemon, start_program, segment_dir, how
):
    daemon = start_daemon()
    program = start_program("""
        vitalsd.step()
        if os.fork() == 0:
            vitalsd.step()
            os._exit(0)
        os.wait(); pause()
        vitalsd.step(); pause()
    """)
    wait_for(lambda: len(list(segment_dir.glob("*.seg"))) == 1)
    assert daemon.stop(how) == (0 if how == signal.SIGTERM else -how)
    program.resume()
    assert start_daemon().value("torch_vital_step_count_total") == 3


def test_skipped_files_and_dropped_values_are_counted(start_daemon, segment_dir):
    (segment_dir / "noise.seg").write_text("noise")
    run_program("vitalsd.vital('T').counter('c').inc(-1)")
    daemon = start_daemon()
    for reason in ("corrupt_segment", "bad_value"):
        assert daemon.value("vitalsd_dropped_total", reason=reason) == 1


def test_a_failing_source_shows_as_down_and_recovers(start_daemon, segment_dir):
    daemon = start_daemon()
    shutil.rmtree(segment_dir)
    segment_dir.write_text("no longer a directory")
    wait_for(lambda: daemon.value("vitalsd_source_up", source="workloads") == 0)
    (source,) = [s for s in daemon.get("/v1/status")["sources"] if s["name"] == "workloads"]
    assert "Not a directory" in source["detail"]
    assert daemon.get("/healthz") == {"status": "ok"}
    segment_dir.unlink()
    wait_for(lambda: daemon.value("vitalsd_source_up", source="workloads") == 1)


def test_the_openapi_file_is_current():
    stored = json.loads((ROOT / "api" / "openapi.json").read_text())
    assert stored == create_app(None).openapi(), "run `make openapi`"
