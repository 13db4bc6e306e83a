"""The gemm probes: a plain and a batched exact product, checked on the host and then repeated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import gpukernels
from vitalsd.probes.child.exact import ExactProduct, Format, Pattern, patterns
from vitalsd.probes.child.hardware import Array
from vitalsd.probes.child.trial import Measurements, Trial, WrongResult

_LONG_SUM = 1024
_SHORT_SUM = 256


def _warm_up(trial: Trial, format: Format) -> None:
    """cuBLAS takes seconds to load."""
    small = trial.hardware.upload(np.zeros((16, 16), format.dtype))
    gpukernels.gemm(small, small, out_dtype=format.out_dtype, tf32=format.tf32)


def _run(trial: Trial, format: Format, batch: Sequence[Pattern], side: int, k: int) -> None:
    plain = len(batch) == 1
    products = [ExactProduct(trial.rng, format, pattern, side, side, k) for pattern in batch]
    a = trial.hardware.upload(np.stack([product.a for product in products]))
    b = trial.hardware.upload(np.stack([product.b for product in products]))
    what = "the exact product" if plain else "the batched exact product"

    def compute(out: Array) -> None:
        if plain:
            gpukernels.gemm(a[0], b[0], out=out, tf32=format.tf32)
        else:
            gpukernels.bgemm(a, b, out=out, tf32=format.tf32)

    trial.tick()
    out = trial.hardware.empty(
        (side, side) if plain else (len(batch), side, side), format.out_dtype
    )
    results = trial.produce(compute, out).reshape(-1, side, side)
    for index, (product, result) in enumerate(zip(products, results, strict=True)):
        if mismatch := product.check(result):
            element = mismatch.element if plain else (index, *mismatch.element)
            raise WrongResult(f"{what} is wrong", replace(mismatch, element=element))
    trial.repeat(compute, out, what)


def probe(format: Format, trial: Trial) -> Measurements:
    _warm_up(trial, format)
    trial.tick()
    k = min(trial.size, _LONG_SUM)
    choices = patterns(format, k)
    _run(trial, format, [choices[trial.rng.integers(len(choices))]], trial.size, k)
    # Inputs as wide as FP32 and FP64 allow leave room for one term only.
    k = min(trial.size, _SHORT_SUM)
    _run(trial, format, patterns(format, k) + patterns(format, 1), trial.size // 4, k)
    return {}
