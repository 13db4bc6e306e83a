import os
import signal
import subprocess
import sys

import pytest

from tests.instrument.jobs import ON_CPU, python, run_job, values, workloads
from tests.support import needs
from tests.support.programs import VITALSD, environment
from tests.support.waiting import wait_for


def test_an_exception_leaves_its_type_first_line_and_last_frames_but_no_variables(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import sys\n"
        "sys.excepthook = lambda *_: print('own hook')\n"
        "def dive(depth, password='hunter2'):\n"
        "    if not depth: raise KeyError('\\x1b[2J' + 'x' * 999)\n"
        "    dive(depth - 1)\n"
        "try: dive(20)\n"
        "except KeyError as error: raise ValueError(error.args[0] + '\\nmore') from None\n"
    )
    done = run_job([sys.executable, script], status=1)
    (rank,) = done.ranks
    assert (done.stdout, done.workload.state) == ("own hook\n", "crashed")
    assert rank["Exit.exception"] == "ValueError"
    assert rank["Exit.message"] == "\x1b[2J" + "x" * 296
    assert rank["Exit.frames"] == f"{script}:7 in <module>"
    assert (rank["Exit.status"], rank["Exit.requested"], rank["Exit.out_of_memory"]) == (1, 0, "")
    assert f"rank 0: ValueError at {script}:7 in <module>: \\x1b[2Jxx" in done.stderr
    assert "hunter2" not in str(rank)


@pytest.mark.parametrize(
    ("statement", "memory"),
    [
        ("bytearray(1 << 60)", "host"),
        ("raise OSError from RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')", "cuda"),
    ],
)
def test_a_shortage_of_memory_is_named(statement, memory):
    code = f"def dive(depth):\n  if depth: dive(depth - 1)\n  {statement}\ndive(20)"
    exception = run_job(python(code), status=1).summary["ranks"][0]["exception"]
    assert exception["out_of_memory"] == memory
    assert exception["frames"] == ["<string>:2 in dive"] * 7 + ["<string>:3 in dive"]


def test_a_one_liner_that_a_script_expects_to_fail_is_no_crash():
    needs.package("torch")
    script = 'for try in "import absent" "import torch, absent"; do "$0" -c "$try" || echo no; done'
    done = run_job(["sh", "-c", script, sys.executable])
    assert done.stdout == "no\nno\n"
    assert (done.summary["problems"], done.summary["findings"]) == ([], [])


def test_a_script_within_the_job_that_fails_before_recording_is_a_crash(tmp_path):
    (tmp_path / "train.py").write_text("import absent")
    done = run_job(
        ["sh", "-c", '"$@"; exit', "sh", sys.executable, tmp_path / "train.py"], status=1
    )
    assert done.summary["ranks"][0]["exception"]["type"] == "ModuleNotFoundError"


def test_a_crash_is_recorded_while_a_thread_keeps_the_process_alive():
    code = "import sys, threading; threading.Thread(target=sys.stdin.read).start(); 1 / 0"
    command = [*VITALSD, "run", "--", *python(code)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL):
        wait_for(lambda: [w for w in workloads() if "Exit.frames" in values(w.ranks[0])], 60)


def test_ranks_that_torch_forks_get_their_rank_at_once_and_their_exceptions(tmp_path):
    needs.package("torch")
    code = f"""
        import torch, torch.distributed as dist
        def main(rank):
            dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
            dist.barrier()
            if rank == 1:
                torch.empty(1 << 60, dtype=torch.uint8)
            __import__("time").sleep(200)
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    done = run_job(python(code), status=1, **ON_CPU)
    first, second = done.summary["ranks"]
    assert first["exception"] is None
    assert (second["rank"], second["exception"]["out_of_memory"]) == (1, "host")
    assert [rank["Torch.world_size"] for rank in done.ranks] == [2, 2]


@pytest.mark.parametrize(("crash_first", "state"), [(True, "crashed"), (False, "finished")])
def test_a_request_to_stop_excuses_only_the_crashes_after_it(crash_first, state):
    code = f"""
        import signal, subprocess, sys, time
        rank = [sys.executable, "-c", "import vitalsd; vitalsd.step(); 1 / 0"]
        crash = lambda *_: sys.exit(subprocess.call(rank))
        if {crash_first}:
            subprocess.call(rank)
        else:
            signal.signal(signal.SIGTERM, crash)
        print(flush=True)
        time.sleep(200)
    """
    command = [*VITALSD, "run", "--", *python(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as running:
        running.stdout.readline()
        os.kill(running.pid, signal.SIGTERM)
    (workload,) = workloads()
    assert (workload.state, values(workload.ranks[0])["Exit.requested"]) == (state, 1)
