"""Compares two device arrays with compare.cuh."""

import cupy
import numpy as np

from gpukernels.cuda.compiler import BLOCK_THREADS, Kernel
from gpukernels.model import Array

KERNEL = Kernel("compare.cuh", "gk::compare<unsigned>")


def same_bits(one: Array, other: Array) -> bool:
    """For contiguous arrays on the current device, of whole 4-byte words. It waits for them."""
    words, rest = divmod(one.nbytes, 4)
    if rest or one.nbytes != other.nbytes:
        raise ValueError(f"cannot compare {one.nbytes} bytes with {other.nbytes} in whole words")
    differ = cupy.zeros(1, np.int32)
    KERNEL.step(-(-words // BLOCK_THREADS), one, other, np.int64(words), differ)()
    return not differ.get()[0]
