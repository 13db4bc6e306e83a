"""Joins the two sides: what a job's GPUs have to say about the job's trouble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from vitalsd.diagnosis import recorded
from vitalsd.diagnosis.rules.xids import bursts
from vitalsd.diagnosis.scene import Key, Member, Observation, Scene
from vitalsd.instrument import names
from vitalsd.model.devices import Condition
from vitalsd.model.findings import Blame, Evidence, Rule, Severity
from vitalsd.model.probes import Verdict, worst
from vitalsd.model.workloads import Workload
from vitalsd.model.xids import Origin

_BEFORE_SECONDS = 60.0
_AFTER_SECONDS = 20.0  # a lost GPU takes this long to show
CHECK = "Run `vitalsd check` on the job's GPUs: a failure blames the GPU, and a pass the job."
OTHER_NODES = "Look at this workload's findings on its other nodes."
_FOLLOW = "Deal with the GPU's own finding, then restart the job from its last good checkpoint."


@dataclass(frozen=True)
class Cause:
    blame: Blame
    why: str  # a sentence
    action: str = ""  # empty where the rule's own advice stands
    device: str | None = None
    keys: tuple[Key, ...] = ()
    evidence: Evidence = field(default_factory=dict)


def devices_of(members: Sequence[Member]) -> list[str]:
    return list(dict.fromkeys(device for member in members for device in member.track.devices))


def only_device(members: Sequence[Member]) -> str | None:
    devices = devices_of(members)
    return devices[0] if len(devices) == 1 else None


def has_remote_ranks(members: Sequence[Member]) -> bool:
    """Give it all of a workload's members."""
    return any(
        (recorded.gauge(m.rank, names.TORCH_WORLD_SIZE) or 0) > len(members) for m in members
    )


def without_gpu(scene: Scene, members: Sequence[Member]) -> Cause | None:
    """On a node with GPUs, only the hooks can vouch that a job left them alone."""
    said = [recorded.text(member.rank, names.CUDA_USED) for member in members]
    if devices_of(members) or "true" in said or (scene.has_gpus and "False" not in said):
        return None
    return Cause(Blame.WORKLOAD, "It was not seen to use a GPU.")


def _fault(scene: Scene, device: str, start: float, end: float) -> Cause | None:
    name, gpu = scene.name(device), scene.gpu(device)
    graver = Key(Rule.DEVICE_LOST, device), Key(Rule.DEVICE_UNRESPONSIVE, device)
    if gpu and gpu.condition in (Condition.LOST, Condition.UNRESPONSIVE):
        track = scene.timeline.devices[device]
        if not track.points or track.points[-1].time <= end:
            return Cause(Blame.DEVICE, f"{name} is {gpu.condition}.", _FOLLOW, device, graver)
    memory = Key(Rule.ECC, device), Key(Rule.ROW_REMAP, device)
    for burst in bursts(scene, device, start):
        if burst.origin is Origin.HARDWARE and burst.overlaps(start, end):
            why = f"{name} raised Xid {burst.cause.code}, a hardware fault, at that time."
            keys = (*graver, burst.key, *memory)
            return Cause(Blame.DEVICE, why, _FOLLOW, device, keys, {"xid": burst.cause.code})
    points = scene.timeline.devices[device].points if gpu else ()
    errors = [p.ecc_uncorrected_errors for p in points if start <= p.time <= end]
    if len(set(errors) - {None}) > 1:
        why = f"{name} had an uncorrected memory error at that time."
        return Cause(Blame.DEVICE, why, _FOLLOW, device, memory)
    if (key := Key(Rule.WRONG_RESULT, device)) in scene.open:
        return Cause(Blame.DEVICE, f"{name} fails its probes.", _FOLLOW, device, (key,))
    return None


def from_faults(scene: Scene, members: Sequence[Member], at: float) -> Cause | None:
    """From the job's last progress up to its trouble `at`: a timeout comes long after its cause."""
    start = min([at, *(member.track.progressed_at for member in members)]) - _BEFORE_SECONDS
    end, devices = at + _AFTER_SECONDS, devices_of(members)
    for device in devices:
        if cause := _fault(scene, device, start, end):
            return cause
    # A program's fault from before these processes began is another program's.
    start = max(start, min((member.track.lead or 0.0 for member in members), default=0.0))
    for device in devices:
        for burst in bursts(scene, device, start):
            if burst.origin is Origin.APPLICATION and burst.overlaps(start, end):
                code = burst.cause.code
                why = f"{scene.name(device)} raised Xid {code}, probably the program's doing."
                action = "Run it with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer."
                return Cause(Blame.WORKLOAD, why, action, device, (burst.key,), {"xid": code})
    return None


def probe_verdict(scene: Scene, members: Sequence[Member], since: float) -> Verdict | None:
    """Of the job's GPUs, once each has been probed since then."""
    fresh = [result for result in scene.probes if result.finished_at >= since and not result.drill]
    devices = devices_of(members)
    verdicts = [result.verdict for result in fresh if result.device in devices]
    finished = {result.device for result in fresh if result.probe == "throughput"}  # it runs last
    return (
        worst(verdicts)
        if verdicts and (Verdict.FAIL in verdicts or finished >= set(devices))
        else None
    )


def from_probes(verdict: Verdict | None, may_be_remote: bool) -> Cause | None:
    """A failure needs nothing here: it is a finding of its own, which `from_faults` sees."""
    if verdict is not Verdict.PASS:
        return None
    if may_be_remote:
        why = "Its GPUs here passed their probes afterwards, but the cause may be on another node."
        return Cause(Blame.UNKNOWN, why, OTHER_NODES)
    why = "Its GPUs passed their probes afterwards, so it is probably the job."
    return Cause(Blame.WORKLOAD, why)


def from_slowness(
    scene: Scene, members: Sequence[Member], after: float = -math.inf
) -> Cause | None:
    """From a GPU's finding that opened `after` that time."""
    whys = {
        Rule.THROTTLED: "is throttled",
        Rule.LINK_DEGRADED: "has a degraded link",
        Rule.DEVICE_SLOW: "was slow in its probe",
    }
    for device in devices_of(members):
        for rule, why in whys.items():
            if scene.open.get(key := Key(rule, device), after) > after:
                action = "Deal with the GPU's own finding, or move the job to another GPU."
                return Cause(Blame.DEVICE, f"{scene.name(device)} {why}.", action, device, (key,))
    return None


def observe(
    key: Key,
    severity: Severity,
    workload: Workload,
    culprit: Member | None,
    cause: Cause,
    summary: str,
    action: str,
    evidence: Evidence,
) -> Observation:
    """A workload's trouble, with its cause worked in."""
    return Observation(
        key,
        severity,
        cause.blame,
        f"{summary} {cause.why}".strip(),
        cause.action or action,
        {**evidence, **cause.evidence},
        workload,
        culprit.rank.number if culprit else None,
        cause.device or only_device([culprit] if culprit else []),
        cause.keys,
    )
