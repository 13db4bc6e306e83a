"""The complex probe: each function against an answer that shares no code with it."""

import json
from functools import cache
from pathlib import Path

import numpy as np

import gpukernels
from vitalsd.probes.child.hardware import Array, Host
from vitalsd.probes.child.trial import Measurements, Trial, require

FUNCTIONS = (
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh",
    "exp", "log", "sin", "sinh", "sqrt", "tan", "tanh", "tanhshrink",
)  # fmt: skip
# By the type of the two parts: the ULPs by which a healthy result may differ from the reference.
# That is the sum of both sides' error bounds, with a margin for a GPU's arithmetic.
ALLOWANCES = {"float16": 2, "float32": 2, "float64": 8}
STORED = Path(__file__).with_name("correctly_rounded.json")

# Compiling all 48 kernels would take longer than a whole check may.
_GPU_FUNCTIONS_PER_TYPE = 2
_GPU_POINTS = 1024


def points(rng: np.random.Generator, count: int, part: str) -> Host:
    """Pairs of parts from 1/64 to 8 in size, for which no function overflows any format."""
    sizes = np.exp2(rng.uniform(-6, 3, (count, 2)))
    return np.asarray((sizes * rng.choice([-1, 1], sizes.shape)).astype(part))


def _apply(function: str, z: Array, out: Array) -> None:
    """On arrays of pairs."""
    if z.dtype != np.float16:
        z, out = (pairs.view(f"c{2 * z.itemsize}") for pairs in (z, out))
    getattr(gpukernels, function)(z, out=out)


@cache
def _stored() -> dict[str, dict[str, list[list[float]]]]:
    return dict(json.loads(STORED.read_text()))


def _reference(trial: Trial, function: str, part: str) -> tuple[Host, Host]:
    if not trial.hardware.is_gpu:
        return np.array(_stored()[part]["z"], part), np.array(_stored()[part][function], part)
    z = points(trial.rng, _GPU_POINTS, part)
    expected = np.empty_like(z)
    _apply(function, z, expected)
    return z, expected


def _tolerance(function: str, z: Host, expected: Host) -> Host:
    size = abs(expected)
    if function == "tanhshrink":  # accurate norm-wise, and beyond |z| = 1 only beside z
        far = np.hypot(*z.astype(np.float64).T)[:, None] >= 1
        size = np.maximum(size, abs(z) * far).max(axis=1, keepdims=True)
    return np.asarray(ALLOWANCES[z.dtype.name] * np.spacing(size).astype(np.float64))


def _run(trial: Trial, function: str, part: str) -> None:
    z, expected = _reference(trial, function, part)
    # On a GPU, enough copies to reach every multiprocessor.
    copies = max(trial.size**2 // 16 // len(z), 1) if trial.hardware.is_gpu else 16
    source = trial.hardware.upload(np.tile(z, (copies, 1, 1)))
    out = trial.hardware.empty(source.shape, part)
    result = trial.produce(lambda into: _apply(function, source, into), out)
    what = f"{function} of complex{16 * z.itemsize}"
    with np.errstate(all="ignore"):
        close = abs(result.astype(np.float64) - expected) <= _tolerance(function, z, expected)
    require(close, result, np.broadcast_to(expected, result.shape), f"{what} is wrong")
    trial.repeat(lambda into: _apply(function, source, into), out, what)


def probe(trial: Trial) -> Measurements:
    count = _GPU_FUNCTIONS_PER_TYPE if trial.hardware.is_gpu else len(FUNCTIONS)
    chosen = [
        (str(f), part) for part in ALLOWANCES for f in trial.rng.permutation(FUNCTIONS)[:count]
    ]
    for function, part in chosen:  # compiles
        one = trial.hardware.upload(np.ones((1, 2), part))
        _apply(function, one, one)
    trial.tick()
    trial.strain_seconds /= len(chosen)
    for function, part in chosen:
        _run(trial, function, part)
    return {}
