"""The findings, and a workload's progress, in a few words."""

from collections.abc import Iterable, Sequence

from vitalsd.diagnosis import recorded
from vitalsd.instrument import names
from vitalsd.model.findings import Answer, Blame, Finding, Rule, gravity
from vitalsd.model.sources import SourceState, SourceStatus
from vitalsd.model.workloads import State, Workload

NOT_OBSERVED = "progress not observed"
_LEADS = {
    Blame.DEVICE: "It is the GPU.",
    Blame.WORKLOAD: "It is the job, not the GPU.",
    Blame.SYSTEM: "It is the machine around the job.",
    Blame.UNKNOWN: "The evidence does not decide.",
}
_ESSENTIAL = ("workloads", "nvml")


def answer(findings: Iterable[Finding], sources: Sequence[SourceStatus]) -> Answer:
    """From the gravest finding. With none, all is well only as far as we could look."""
    if real := sorted((finding for finding in findings if not finding.drill), key=gravity):
        return Answer(real[0].blame, f"{_LEADS[real[0].blame]} {real[0].summary}")
    for source in sources:
        if source.name in _ESSENTIAL and source.state not in (SourceState.UP, SourceState.ABSENT):
            detail = source.detail and f": {source.detail}"
            return Answer(
                Blame.UNKNOWN, f"Nothing was found, but {source.name} is {source.state}{detail}."
            )
    return Answer("ok", "Nothing was found.")


def progress(workload: Workload, findings: Iterable[Finding]) -> str:
    steps = max((recorded.count(rank, names.STEP_COUNT) for rank in workload.ranks), default=0)
    if not steps:
        return NOT_OBSERVED
    if workload.state is not State.RUNNING:
        return f"ended at step {steps}"
    stalled = (f for f in findings if f.rule is Rule.WORKLOAD_STALLED and f.closed_at is None)
    if any(finding.workload_id == workload.id for finding in stalled):
        return f"stalled at step {steps}"
    return f"at step {steps}"
