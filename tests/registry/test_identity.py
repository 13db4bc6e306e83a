import subprocess
import sys
import textwrap

import pytest

from tests.support import needs
from tests.support.programs import environment, run_program
from tests.support.reading import Reader
from vitalsd.registry import ranks


@pytest.fixture
def run_script(tmp_path):
    def run(code, *launcher, name="train.py"):
        (tmp_path / name).write_text("import os, sys, vitalsd\n" + textwrap.dedent(code))
        command = [sys.executable, *launcher, tmp_path / name]
        subprocess.run(command, env=environment(TORCH_VITAL=1), check=True, timeout=180)

    return run


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({}, None),
        ({"RANK": "5", "LOCAL_RANK": "1", "SLURM_PROCID": "0"}, 5),
        ({"LOCAL_RANK": "1", "NODE_RANK": "2", "LOCAL_WORLD_SIZE": "8", "SLURM_PROCID": "0"}, 17),
        ({"LOCAL_RANK": "1", "NODE_RANK": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, 5),
        ({"OMPI_COMM_WORLD_RANK": "3", "SLURM_PROCID": "0"}, 3),
        ({"RANK": "-1", "LOCAL_RANK": "x", "SLURM_PROCID": "2"}, 2),
    ],
)
def test_the_rank_comes_from_the_first_launcher_that_gives_one(variables, rank):
    assert ranks.declared(variables) == rank


def test_two_runs_of_a_script_share_a_name_and_not_an_id(run_script):
    run_script("vitalsd.step()")
    run_script("vitalsd.step()")
    assert [workload.name for workload in Reader().workloads()] == ["train.py", "train.py"]


def test_a_named_workload_spans_its_runs():
    for _ in range(2):
        run_program("vitalsd.step()", VITALSD_WORKLOAD="llama", SLURM_JOB_ID=7)
    assert (Reader().workload().name, Reader().values()["Step.count"]) == ("llama", 2)


def test_a_slurm_restart_is_another_run():
    slurm = {"SLURM_JOB_ID": 7, "SLURM_JOB_NAME": "llama", "SLURM_STEP_ID": 0}
    for more in ({"SLURM_PROCID": 0}, {"SLURM_PROCID": 1}, {"SLURM_RESTART_COUNT": 1}):
        run_program("vitalsd.step()", **slurm, **more)
    found = sorted((w.name, w.slurm_job, len(w.ranks)) for w in Reader().workloads())
    assert found == [("llama", "7", 1), ("llama", "7", 2)]


def test_a_launchers_ranks_are_one_workload_and_their_helpers_never_lead(run_script):
    launcher = """
        import subprocess
        if "RANK" not in os.environ:
            for rank in "01":
                subprocess.run([sys.executable, __file__], env=os.environ | {"RANK": rank})
        else:
            vitalsd.set_vital("T", "who", "lead")
            helper = "import vitalsd; vitalsd.set_vital('T', 'who', 'helper'); vitalsd.step()"
            subprocess.run([sys.executable, "-c", helper])
    """
    run_script(launcher)
    assert Reader().workload().name == "train.py"
    assert Reader().values(0) == Reader().values(1) == {"T.who": "lead", "Step.count": 1}
    run_script(launcher)
    assert len(Reader().workloads()) == 2


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_join_a_parent_that_records_only_after_them(run_script, method):
    run_script(f"""
        import multiprocessing
        def work():
            vitalsd.vital("T").counter("c").inc()
            vitalsd.vital("T").gauge("g").set(2)
        if __name__ == "__main__":
            def one():
                worker = multiprocessing.get_context("{method}").Process(target=work)
                worker.start(); worker.join()
            one()
            vitalsd.vital("T").gauge("g").set(1)
            one()
    """)
    assert Reader().values() == {"T.c": 2, "T.g": 1}
    assert Reader().workload().state == "finished"


def test_the_rank_is_torch_distributeds_and_dataloader_workers_never_lead(run_script, tmp_path):
    needs.package("torch")
    run_script(f"""
        import torch
        def collate(batch):
            vitalsd.vital("T").counter("rows").inc()
            vitalsd.vital("T").gauge("g").set(-1)
            return 0
        def main(rank):
            torch.distributed.init_process_group(
                "gloo", init_method="file://{tmp_path}/store", rank=rank, world_size=2
            )
            vitalsd.vital("T").gauge("g").set(rank)
            list(torch.utils.data.DataLoader(
                range(3), num_workers=1, collate_fn=collate, multiprocessing_context="fork"
            ))
            torch.distributed.destroy_process_group()
        if __name__ == "__main__":
            torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """)
    assert [Reader().values(rank) for rank in (0, 1)] == [{"T.rows": 3, "T.g": r} for r in (0, 1)]
    assert Reader().workload().state == "finished"


@pytest.mark.parametrize(
    ("method", "last", "states"),
    [
        ("spawn", "pass", ["finished", "finished", "finished"]),
        ("forkserver", "1 / 0", ["crashed", "finished", "crashed"]),
        ("fork", "raise KeyboardInterrupt", ["finished", "finished", "finished"]),
        ("fork", "sys.exit(3)", ["vanished", "finished", "vanished"]),
        ("fork", "as_torch_spawn_fails()", ["crashed", "finished", "crashed"]),
    ],
)
def test_ranks_that_multiprocessing_starts_say_how_they_ended(run_script, method, last, states):
    run_script(f"""
        import multiprocessing
        def as_torch_spawn_fails():
            try: 1 / 0
            except Exception: sys.exit(1)
        class Rank(multiprocessing.get_context("{method}").Process):
            def run(self):
                os.environ["RANK"] = self.name
                vitalsd.step()
                if self.name == "1":
                    {last}
        if __name__ == "__main__":
            for rank in "01":
                Rank(name=rank).start()
    """)
    workload = Reader().workload()
    assert [workload.state, *(rank.processes[0].state for rank in workload.ranks)] == states


def test_a_phase_notices_that_torch_distributed_has_come_up(start_program):
    start_program("""
        from types import SimpleNamespace
        with vitalsd.phase("joining"):
            group = SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: 3)
            sys.modules["torch.distributed"] = group
        pause()
    """)
    assert Reader().values(3) == {"Step.phase": ""}


def test_an_exec_leaves_a_lead_leading_and_a_helper_helping(run_script):
    run_script("""
        import subprocess
        who, *rest = sys.argv[1:] or ["lead", "lead again"]
        vitalsd.set_vital("T", "who", who)
        vitalsd.vital("T").counter("c").inc()
        if rest:
            os.execv(sys.executable, [sys.executable, __file__, *rest])
        if who == "lead again":
            subprocess.run([sys.executable, __file__, "helper", "helper again"])
    """)
    assert Reader().values() == {"T.who": "lead again", "T.c": 4}
    assert Reader().workload().state == "finished"
