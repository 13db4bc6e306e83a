"""`non_finite`: gradients, or a gauge that was finite, have turned NaN."""

from collections.abc import Iterator
from dataclasses import replace

from vitalsd.diagnosis import blame, recorded
from vitalsd.diagnosis.blame import Cause
from vitalsd.diagnosis.scene import Key, Member, Observation, Scene
from vitalsd.instrument import names
from vitalsd.model.findings import Blame, Rule, Severity

# How long a job must step with finite gradients, which are only sampled, to have recovered.
_RECOVERED_SECONDS = 30.0
_RECOVERED_STEPS = 20
_ACTION = "Check the learning rate, the loss scale and that step's data; restart from a checkpoint."


def _symptom(scene: Scene, member: Member, opened_at: float | None) -> str | None:
    rank, track = member
    recovery = max(_RECOVERED_SECONDS, _RECOVERED_STEPS * (track.step_seconds or 0.0))
    if track.non_finite_at and track.stepped_at - track.non_finite_at < recovery:
        return "its gradients are NaN or infinite"
    skipped = recorded.gauge(rank, names.GRAD_SKIPPED_IN_A_ROW) or 0
    if skipped >= scene.thresholds.skipped_updates:
        return f"GradScaler has skipped its last {skipped:.0f} updates"
    # A finding that is older than the track is from before a restart, which forgot the finite past.
    inherited = opened_at is not None and opened_at < track.watched_from
    if gauge := min(track.turned_nan | (track.born_nan if inherited else set()), default=None):
        return f"{gauge.vital}.{gauge.attr} was finite and is now NaN"
    return None


def non_finite(scene: Scene) -> Iterator[Observation]:
    for workload in scene.workloads:
        members, key = scene.members(workload), Key(Rule.NON_FINITE, workload.id)
        opened_at = scene.open.get(key)
        stricken = [(m, symptom) for m in members if (symptom := _symptom(scene, m, opened_at))]
        if not stricken:
            continue
        first, symptom = stricken[0]
        suspects = [member for member, _ in stricken]
        at = opened_at or workload.ended_at or scene.now
        verdict = blame.probe_verdict(scene, members, at)
        cause = (
            blame.from_faults(scene, [*suspects, *members], at)
            or blame.without_gpu(scene, members)
            or blame.from_probes(verdict, blame.has_remote_ranks(members))
            or Cause(Blame.UNKNOWN, "", f"{_ACTION} {blame.CHECK}")
        )
        evidence: dict[str, float | str] = {
            "ranks": ", ".join(str(member.rank.number) for member in suspects),
            "steps": first.track.steps,
        }
        evidence |= {"non_finite_steps": first.track.non_finite} if first.track.non_finite else {}
        evidence |= {"probe_verdict": verdict} if verdict else {}
        observation = blame.observe(
            key,
            Severity.CRITICAL,
            workload,
            first if len(stricken) == 1 else None,  # an all-reduce spreads it to every rank
            cause,
            f"{workload.name} has gone non-finite: {symptom}.",
            _ACTION,
            evidence,
        )
        ended_at = workload.ended_at
        yield replace(
            observation, lasts_until=ended_at and ended_at + scene.thresholds.keep_findings
        )
