from collections import Counter
from contextlib import closing
from types import SimpleNamespace

from tests.diagnosis.stage import Actor
from vitalsd.model.sources import Sample
from vitalsd.model.workloads import State, Workload
from vitalsd.node.history.store import Past
from vitalsd.node.sampler import Sampler
from vitalsd.node.settings import Settings


def test_the_time_for_which_a_job_was_suspended_with_us_is_no_stall():
    (actor := Actor(0)).step()
    job = Workload("id", "job", 0, "root", None, None, State.RUNNING, 0, None, (actor.snapshot(),))
    source = SimpleNamespace(sample=lambda now: Sample((job,)), close=lambda: None)
    settings = Settings(stall_after=5, probe_interval=0)
    with closing(Sampler(settings, source, Counter(), {}, Past())) as sampler:
        found = [len(sampler.sample(now).findings) for now in (1000, 1001, 5000, 5002, 5005)]
    assert found == [0, 0, 0, 0, 1]
