"""The throughput probe: BF16 products of random normal data, timed and repeated bit for bit.

Normal data exercises the rounding that exact products never need, and draws realistic power.
"""

import math
from statistics import median

import ml_dtypes
import numpy as np

import gpukernels
from vitalsd.probes.child.hardware import Array
from vitalsd.probes.child.trial import Measurements, Trial, require

# Queued back to back, so that the time is the device's and not the launches'.
_MOST_PRODUCTS = 64
# A card with no BF16 units is a hundred times slower, and must not seem to hang.
_LONGEST_TIMING_SECONDS = 0.25


def probe(trial: Trial) -> Measurements:
    hardware, side = trial.hardware, trial.size
    normal = trial.rng.standard_normal((2, side, side), np.float32)
    a, b = (hardware.upload(matrix.astype(ml_dtypes.bfloat16)) for matrix in normal)
    first = gpukernels.gemm(a, b)  # loads cuBLAS
    trial.tick()
    result = trial.produce(lambda out: gpukernels.gemm(a, b, out=out), first)
    require(np.isfinite(result), result, None, "the product of random data is wrong")

    products = 2
    if hardware.is_gpu:
        scratch = hardware.empty(first.shape, first.dtype)
        one = hardware.seconds(lambda: gpukernels.gemm(a, b, out=scratch))
        products = math.ceil(min(_LONGEST_TIMING_SECONDS / max(one, 1e-9), _MOST_PRODUCTS))
    timings = []

    def timed(out: Array) -> None:
        def work() -> None:
            for _ in range(products):
                gpukernels.gemm(a, b, out=out)

        timings.append(hardware.seconds(work))
        trial.tick()

    trial.repeat(timed, first, "the product of random data")
    return {"flops_per_second": 2 * side**3 * products / median(timings)}
