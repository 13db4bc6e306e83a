"""`workload_stalled`, and finding the rank that the others wait for."""

from collections.abc import Iterator, Sequence

from vitalsd.diagnosis import blame, recorded
from vitalsd.diagnosis.blame import Cause
from vitalsd.diagnosis.scene import Key, Member, Observation, Scene
from vitalsd.instrument import names
from vitalsd.model.findings import Blame, Rule, Severity
from vitalsd.model.workloads import State, Workload

SEVERAL_STEPS = 3
USUAL_STEPS = 10
_PHASES = (names.LOADING, names.FORWARD, names.BACKWARD, names.OPTIMIZER)
_IDLE_UTILIZATION = 0.05
_STACKS = "Read its Python stack: `vitalsd run` prints it, and `py-spy dump` gets it otherwise."


def _state(member: Member) -> State:
    lead = recorded.lead(member.rank)
    return lead.state if lead else State.RUNNING


def laggards(members: Sequence[Member]) -> list[Member]:
    """Those that got least far. Ranks that wait in a collective have begun one more backward."""

    def position(member: Member) -> tuple[int, int, int]:
        track = member.track
        phase = _PHASES.index(track.phase) if track.phase in _PHASES else -1
        return track.backwards, track.steps, phase

    least = min(map(position, members))
    return [member for member in members if position(member) == least]


def _stopped(scene: Scene, members: Sequence[Member], limit: float) -> list[Member]:
    """Empty while one rank evaluates or checkpoints, for the others rightly wait for it."""
    now, stopped = scene.now, []
    for member in members:
        track = member.track
        if now - track.stepped_at < limit / 2:
            continue  # it does not wait for the rest
        excused = now - track.progressed_at <= scene.thresholds.phase_limit
        if now - max(track.progressed_at, (excused and track.paused_at) or 0.0) <= limit:
            return []
        stopped.append(member)
    return stopped


def _left_early(everyone: Sequence[Member], stopped: Sequence[Member]) -> list[Member]:
    """The ranks that finished without a backward pass that all the others have begun."""
    begun = min(member.track.backwards for member in stopped)
    return [
        member
        for member in everyone
        if _state(member) is State.FINISHED
        and member.track.backwards < begun
        and (recorded.gauge(member.rank, names.TORCH_WORLD_SIZE) or 0) > 1
    ]


def _suspects(members: Sequence[Member], stopped: Sequence[Member], remote: bool) -> list[Member]:
    """Empty if every rank here only waits."""
    if dead := [member for member in stopped if _state(member) is not State.RUNNING]:
        return dead
    behind = laggards(stopped)
    phase = behind[0].track.phase
    if len(behind) < len(members) or phase not in ("", *_PHASES[1:]):
        return behind
    return [] if len(members) > 1 or remote else behind


def _cause(
    scene: Scene, members: Sequence[Member], suspects: Sequence[Member], remote: bool, at: float
) -> Cause:
    if cause := blame.from_faults(scene, [*suspects, *members], at):
        return cause
    if not suspects and remote:
        why = "Every rank here waits at the same point, so the cause is on another node."
        return Cause(Blame.UNKNOWN, why, blame.OTHER_NODES)
    if suspects and _state(suspects[0]) is State.FINISHED:
        action = "Give every rank the same number of batches, and the same reasons to stop."
        return Cause(Blame.WORKLOAD, "It has finished, with fewer steps than they need.", action)
    if suspects and _state(suspects[0]) is not State.RUNNING:
        action = "Look in `dmesg` for the out-of-memory killer, and in that rank's output."
        return Cause(Blame.UNKNOWN, "Its process is gone, and left no word.", action)
    if suspects and suspects[0].track.phase == names.LOADING:
        return Cause(Blame.WORKLOAD, "", "Check its DataLoader workers and its storage. " + _STACKS)
    gpus = [scene.gpu(device) for device in blame.devices_of(suspects or members)]
    used = [gpu.utilization_ratio if gpu else None for gpu in gpus]
    if used and all(ratio is not None and ratio < _IDLE_UTILIZATION for ratio in used):
        return Cause(Blame.WORKLOAD, "Its GPU is healthy and idle, so it is stuck on the host.")
    undecided = Cause(Blame.UNKNOWN, "", f"{_STACKS} If it waits on CUDA, stop it. {blame.CHECK}")
    return blame.without_gpu(scene, suspects or members) or undecided


def _stall(scene: Scene, workload: Workload) -> Observation | None:
    everyone, key = scene.members(workload), Key(Rule.WORKLOAD_STALLED, workload.id)
    members = [member for member in everyone if _state(member) is not State.FINISHED]
    made = max((member.track.steps - member.track.first_steps for member in members), default=0)
    if made < SEVERAL_STEPS or all(_state(member) is not State.RUNNING for member in members):
        return None
    if any(recorded.gauge(member.rank, names.PROCESS_INTERACTIVE) for member in members):
        return None
    members = [member for member in members if member.track.steps]
    usual = max(member.track.step_seconds or 0.0 for member in members)
    stopped = _stopped(scene, members, max(scene.thresholds.stall_after, USUAL_STEPS * usual))
    if not stopped:
        return None
    remote = blame.has_remote_ranks(everyone)
    suspects = _left_early(everyone, stopped) or _suspects(members, stopped, remote)
    track = (suspects or stopped)[0].track
    idle = scene.now - track.progressed_at
    summary = f"{workload.name} has made no progress for {idle:.0f} s, since step {track.steps}."
    if suspects:
        others = any(member not in suspects for member in stopped)
        summary += f" Rank {suspects[0].rank.number} stopped"
        summary += f" in the phase '{track.phase}'" * bool(track.phase)
        summary += ", and the others wait for it." if others else "."
    evidence: dict[str, float | str] = {"idle_seconds": round(idle), "steps": track.steps}
    evidence |= {"usual_step_seconds": usual} if usual else {}
    for rank, each in stopped[:16]:
        if each.phase:
            evidence[f"rank_{rank.number}"] = (
                f"{each.phase}, {each.backwards} backward passes begun"
            )
    return blame.observe(
        key,
        Severity.CRITICAL,
        workload,
        suspects[0] if suspects else None,
        _cause(scene, members, suspects, remote, scene.open.get(key, scene.now)),
        summary,
        _STACKS,
        evidence,
    )


def workload_stalled(scene: Scene) -> Iterator[Observation]:
    for workload in scene.workloads:
        if workload.state is State.RUNNING and (observation := _stall(scene, workload)):
            yield observation
