"""Plays made-up snapshots through the real tracking, rules and casebook, a second at a time."""

from collections import Counter
from dataclasses import dataclass, field, replace

from vitalsd.diagnosis import catalogue, tracking
from vitalsd.diagnosis.casebook import Casebook
from vitalsd.diagnosis.scene import Scene
from vitalsd.diagnosis.thresholds import Thresholds
from vitalsd.model.devices import Device
from vitalsd.model.probes import ProbeResult, Verdict
from vitalsd.model.timeline import Timeline
from vitalsd.model.vitals import Kind, Series
from vitalsd.model.workloads import Process, Rank, State, Workload
from vitalsd.model.xids import XidEvent
from vitalsd.registry.vitals import TIMER_BUCKETS


@dataclass
class Actor:
    """A rank. Its values are by `Vital.attr`."""

    number: int
    counters: Counter = field(default_factory=Counter)
    timers: Counter = field(default_factory=Counter)
    gauges: dict = field(default_factory=dict)
    texts: dict = field(default_factory=dict)
    state: State = State.RUNNING
    started_at: float = 0.0
    ended_at: float | None = None

    def step(self, seconds=0.1, forward=0.03, wait=0.001, steps=None):
        steps = steps or round(1 / seconds)
        self.counters.update(
            dict.fromkeys(("Step.count", "Step.backwards", "Dataloader.batches"), steps)
        )
        each = {
            "Step.seconds": seconds,
            "Step.forward_seconds": forward,
            "Dataloader.wait_seconds": wait,
        }
        self.timers.update({name: steps * value for name, value in each.items()})
        self.texts["Step.phase"] = "forward"

    def wait_in_backward(self):
        self.counters["Step.backwards"] += 1
        self.texts["Step.phase"] = "backward"

    def snapshot(self):
        def series(name, kind, buckets=()):
            return Series(*name.split("."), kind, (), buckets)

        counts = (float(self.counters["Step.count"]), *[0.0] * len(TIMER_BUCKETS))
        numbers = {series(n, Kind.COUNTER): float(v) for n, v in self.counters.items()}
        numbers |= {series(n, Kind.GAUGE): float(v) for n, v in self.gauges.items()}
        numbers |= {
            series(n, Kind.TIMER, TIMER_BUCKETS): (*counts, v) for n, v in self.timers.items()
        }
        lead = Process(
            100 + self.number, self.number, True, self.state, self.started_at, self.ended_at
        )
        return Rank(
            self.number, (lead,), numbers, {series(n, Kind.TEXT): v for n, v in self.texts.items()}
        )


class Stage:
    def __init__(self, ranks=1, gpus=0, **thresholds):
        """Rank i uses GPU i, if there is one."""
        self.now, self.thresholds = 1000.0, Thresholds(**thresholds)
        self.ranks = [Actor(number) for number in range(ranks)]
        self.gpus = [
            Device(i, f"GPU-{i}", "H100", utilization_ratio=1.0, clock_events=frozenset())
            for i in range(gpus)
        ]
        for actor in self.ranks:
            actor.texts["CUDA.used"] = "False"
        for actor, gpu in zip(self.ranks, self.gpus, strict=False):
            actor.texts |= {"CUDA.used": "true", "CUDA.devices": gpu.device}
        self.xids, self.probes, self.record = [], [], []
        self.outcome = None
        self.casebook = Casebook(self.thresholds)
        self._timeline, self._workloads, self._ended_at = Timeline(), (), None

    def set_gpu(self, index, **changes):
        self.gpus[index] = replace(self.gpus[index], **changes)

    def xid(self, gpu, code):
        self.xids.append(
            XidEvent(f"k{len(self.xids)}", self.now, self.now, 1, code, None, f"GPU-{gpu}")
        )

    def probe(self, gpu, verdict="pass", flops=None):
        self.probes = [result for result in self.probes if result.device != f"GPU-{gpu}"]
        self.probes.append(
            ProbeResult(
                f"GPU-{gpu}", "throughput", Verdict(verdict), self.now, flops_per_second=flops
            )
        )
        self.record += self.probes[-1:] if flops else []

    def crash(self, rank, exception="RuntimeError", message="a bug", **texts):
        actor = self.ranks[rank]
        actor.state, actor.ended_at = State.CRASHED, self.now
        actor.texts |= {"Exit.exception": exception, "Exit.message": message}
        actor.texts |= {f"Exit.{name}": text for name, text in texts.items()}

    def _snapshot(self):
        states = {actor.state for actor in self.ranks}
        self._ended_at = None if State.RUNNING in states else self._ended_at or self.now
        state = self.outcome or min(
            states, key=[State.CRASHED, State.RUNNING, State.VANISHED, State.FINISHED].index
        )
        ranks = tuple(actor.snapshot() for actor in self.ranks)
        return (Workload("id", "job", 0, "root", None, None, state, 0.0, self._ended_at, ranks),)

    def play(self, seconds, each=lambda actor: None):
        """Gives the findings that are open at the end."""
        for _ in range(seconds):
            self.now += 1
            for actor in self.ranks:
                each(actor)
            before, self._workloads = self._workloads, self._snapshot() if self.ranks else ()
            seen = self._workloads, self.gpus
            self._timeline = tracking.advance(
                self._timeline, before, *seen, self.now, self.thresholds.pace_window
            )
            evidence = self._timeline, self.xids, self.probes, self.record, self.casebook.observed
            scene, errors = (
                Scene(self.now, self.thresholds, *seen, *evidence, bool(self.gpus)),
                Counter(),
            )
            unseen = {gpu.device for gpu in self.gpus if not gpu.up}
            self.casebook.update(catalogue.observe(scene, errors), self.now, unseen)
            assert not errors
        return [finding for finding in self.casebook.findings if finding.closed_at is None]

    def train(self, lasting=30, **pace):
        return self.play(lasting, lambda actor: actor.step(**pace))

    @property
    def ever(self):
        """The rule of every finding that has opened."""
        return sorted(finding.rule for finding in self.casebook.findings)

    def restart_daemon(self):
        self.casebook = Casebook(self.thresholds, self.casebook.cases.values())
        self._timeline, self._workloads = Timeline(), ()


def brief(findings):
    return [(finding.rule, finding.blame, finding.rank) for finding in findings]
