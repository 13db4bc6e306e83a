"""What the exact gemm check catches that a tolerance does not, and that it never cries wolf."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

import gpukernels
from benchmarks.report import print_table
from vitalsd.probes.child.exact import FORMATS, ExactProduct, Format, patterns

FLIPS = 12_800
CLEAN_RUNS = 1000
SIDE = 64
# torch.testing.assert_close's defaults; TF32 has FP16's precision.
USUAL_RTOL = {
    "gemm_bf16": 1.6e-2,
    "gemm_fp16": 1e-3,
    "gemm_tf32": 1e-3,
    "gemm_fp32": 1.3e-6,
    "gemm_fp64": 1e-7,
}


def _products(rng: np.random.Generator, format: Format, count: int) -> Iterator[ExactProduct]:
    """With each pattern and each length of sum that the probes use, in turn."""
    shapes = [
        (p, k) for terms, k in ((1024, 1024), (256, 256), (1, 256)) for p in patterns(format, terms)
    ]
    return (ExactProduct(rng, format, p, SIDE, SIDE, k) for p, k in islice(cycle(shapes), count))


def flip_bits(format: Format, rtol: float, at_least: int, seed: int) -> tuple[int, int, int]:
    """The flips made, those caught at the right element, and those that `rtol` catches."""
    rng = np.random.default_rng(seed)
    width = 8 * np.dtype(format.out_dtype).itemsize
    flips = caught = by_tolerance = 0
    for product in _products(rng, format, -(-at_least // width)):
        out = gpukernels.gemm(product.a, product.b, out_dtype=format.out_dtype, tf32=format.tf32)
        words = out.view(f"u{out.itemsize}")
        for bit in range(width):
            candidates = np.argwhere(out != 0 if bit == width - 1 else out == out)
            at = tuple(map(int, rng.choice(candidates)))
            right = out[at]
            words[at] ^= words.dtype.type(1 << bit)
            mismatch = product.check(out)
            flips += 1
            caught += mismatch is not None and mismatch.element == at
            by_tolerance += not abs(float(out[at]) - float(right)) <= rtol * abs(float(right))
            out[at] = right
    return flips, caught, by_tolerance


def false_alarms(format: Format, runs: int, seed: int) -> int:
    """Each run shuffles the terms, and adds them in pieces of random lengths, as split-K does."""
    rng = np.random.default_rng(seed)
    alarms = 0
    for product in _products(rng, format, runs):
        k = len(product.b)
        out = np.zeros((SIDE, SIDE), format.out_dtype)
        for terms in np.split(rng.permutation(k), np.sort(rng.integers(k, size=7))):
            a, b = product.a[:, terms], product.b[terms]
            gpukernels.gemm(a, b, beta=1, out=out, tf32=format.tf32)
        alarms += product.check(out) is not None
    return alarms


def main() -> None:
    rows = []
    for name, format in FORMATS.items():
        flips, caught, by_tolerance = flip_bits(format, USUAL_RTOL[name], FLIPS, seed=0)
        alarms = false_alarms(format, CLEAN_RUNS, seed=0)
        usual = f"{by_tolerance / flips:.0%} at rtol {USUAL_RTOL[name]:g}"
        rows.append((name, f"{caught} of {flips}", usual, f"{alarms} in {CLEAN_RUNS}"))
    header = ("probe", "flips caught", "a tolerance catches", "false alarms")
    print_table("The exact check, on the CPU backend's products", header, rows, ["numpy"])


if __name__ == "__main__":
    main()
