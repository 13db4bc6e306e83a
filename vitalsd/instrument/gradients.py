"""Samples the gradients' norm, and follows the updates that GradScaler skips."""

from __future__ import annotations

import sys
from functools import partial
from math import hypot, isfinite

from vitalsd.instrument import names, readback
from vitalsd.instrument.guard import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

HOOK = Hook("gradients")
# The gap between samples is a tenth of the steps so far, until it reaches this.
SAMPLE_SECONDS = 2.0
MAX_UNREAD_FLAGS = 256
MAX_OPTIMIZERS = 1024


class _Sample:
    """One step's gradients, which arrive in parts: one for each optimizer, device and dtype."""

    def __init__(self) -> None:
        self._norm = 0.0
        self._counted = False

    def add(self, scaled: bool, parts: list[list[float]]) -> None:
        """`parts` holds each gradient's L2 norm and then, if it is needed, its largest element."""
        self._norm = hypot(self._norm, *parts[0])
        finite = all(map(isfinite, parts[-1]))
        faulty = not (finite or scaled or self._counted)  # GradScaler expects overflows
        self._counted |= faulty
        names.GRAD_NON_FINITE.counter().inc(int(faulty))
        if isfinite(self._norm) or self._counted:
            names.GRAD_NORM.gauge().set(self._norm)


class _State:
    def __init__(self) -> None:
        self.seen_step = 0
        self.sampled_at = 0.0
        self.sample: _Sample | None = None
        self.skipped: Any = False  # by the GradScaler call in progress: a bool, or a tensor
        self.flags: dict[int, list[Any]] = {}  # each fused optimizer's, not yet read
        self.runs: dict[int, int] = {}  # of skips, for the optimizers that are in one


_state = _State()
# Without GradScaler, `after_update` need not be called until one of these is reached.
due_step = 0
due_at = 0.0


def after_fork() -> None:
    global _state, due_step, due_at
    _state, due_step, due_at = _State(), 0, 0.0


def expect_update() -> None:
    _state.skipped = True


def note_update(optimizer: object) -> None:
    """GradScaler calls a fused optimizer even to skip, and leaves the choice on the device."""
    if _state.skipped is True:
        _state.skipped = vars(optimizer).get("found_inf", False)


def after_update(optimizer: Any, scaled: bool, step: int, now: float) -> None:
    """A sample stays due until its step is over, so that every optimizer adds to it."""
    global due_step, due_at
    state = _state
    readback.collect()
    if step != state.seen_step:
        state.seen_step = step
        if state.sample:
            state.sample = None
            due_step, due_at = step + step // 10, state.sampled_at + SAMPLE_SECONDS
        if (step >= due_step or now >= due_at) and _may_sample():
            state.sample, state.sampled_at = _Sample(), now
    skipped, state.skipped = state.skipped, False
    if scaled:
        _follow_scaler(id(optimizer), skipped)
    if state.sample and skipped is not True:
        _measure(optimizer, partial(state.sample.add, scaled))


def _may_sample() -> bool:
    return readback.has_room() and readback.may_compute()


def _follow_scaler(key: int, skipped: Any) -> None:
    if isinstance(skipped, bool):
        _count_skips(key, [skipped])
    elif readback.may_compute():
        flags = _state.flags.setdefault(key, [])
        flags.append(skipped)
        del flags[:-MAX_UNREAD_FLAGS]
        if not skipped.is_cuda or _state.sample or len(flags) == MAX_UNREAD_FLAGS:
            _read_flags()


def _read_flags() -> None:
    while _state.flags and readback.has_room():
        key, flags = _state.flags.popitem()
        joined = sys.modules["torch"].stack(flags).flatten()
        readback.request(joined, partial(_count_skips, key))


def _count_skips(key: int, flags: Iterable[float]) -> None:
    run, total = _state.runs.pop(key, 0), 0
    for skipped in flags:
        run, total = (run + 1, total + 1) if skipped else (0, total)
    if run and len(_state.runs) < MAX_OPTIMIZERS:
        _state.runs[key] = run
    names.GRAD_SKIPPED.counter().inc(total)
    names.GRAD_SKIPPED_IN_A_ROW.gauge().set(max(_state.runs.values(), default=0))


def _local_gradients(torch: Any, optimizer: Any) -> Iterable[list[Any]]:
    """By device and dtype, as the fused norm needs them."""
    groups: dict[object, list[Any]] = {}
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            grad: Any = parameter.grad if parameter.is_leaf else None
            grad = getattr(grad, "_local_tensor", grad)  # a DTensor's norm would be a collective
            if type(grad) is not torch.Tensor or not (grad.is_cuda or grad.is_cpu):
                continue
            if grad.is_sparse and grad.is_cpu:  # coalescing waits for a GPU
                grad = grad.coalesce().values()
            if grad.layout is torch.strided and grad.numel():
                groups.setdefault((grad.device, grad.dtype), []).append(grad)
    return groups.values()


def _measure(optimizer: Any, receive: Any) -> None:
    torch = sys.modules["torch"]
    with torch.no_grad():
        for grads in _local_gradients(torch, optimizer):
            parts = [torch.stack(torch._foreach_norm(grads, 2))]
            # The L2 norm of finite numbers can overflow. The largest element cannot, but is slow
            # to find on a CPU.
            if grads[0].is_cuda or not all(map(isfinite, parts[0].tolist())):
                parts.append(torch.stack(torch._foreach_norm(grads, float("inf"))))
            readback.request(torch.stack(parts), receive)
