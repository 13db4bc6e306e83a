"""Puts arrays where each backend wants them and reads them back, using none of CuPy's kernels."""

import ctypes
import importlib
import mmap
import os

import numpy as np

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_WINDOW = 1 << 24


def _extent(array):
    """The offsets of an array's lowest byte and of the byte past its highest."""
    if array.size == 0:
        return 0, 0
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    return sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + array.itemsize


class Host:
    name = "cpu"

    def put(self, array):
        return np.array(array, order="C")

    def get(self, array):
        assert type(array) is np.ndarray
        return array.copy()

    def write(self, array, values):
        array[...] = values

    def view(self, memory, offset, shape, dtype, strides=None):
        return np.ndarray(shape, dtype, memory, offset, strides)

    def sparse(self, size):
        """Bytes that cost only the pages that are touched."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        return np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)

    def huge(self, size):
        """Bytes that may all be written, of which only those near the two ends are kept."""
        memory = self.sparse(size)
        map_at = ctypes.CDLL(None).mmap
        map_at.restype = ctypes.c_void_p
        with open(os.memfd_create("window"), "wb") as window:
            window.truncate(_WINDOW)
            for offset in range(_WINDOW, size - 2 * _WINDOW, _WINDOW):
                address = ctypes.c_void_p(memory.ctypes.data + offset)
                access = mmap.PROT_READ | mmap.PROT_WRITE
                flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | _MAP_FIXED
                mapped = map_at(address, _WINDOW, access, flags, window.fileno(), ctypes.c_long(0))
                assert mapped == address.value
        return memory


class Device:
    """A real GPU, or with a `stand_in` control the stand-in's."""

    name = "cuda"

    def __init__(self, stand_in=None):
        self.cupy = importlib.import_module("cupy")
        self.stand_in = stand_in

    def put(self, array):
        placed = self.cupy.empty(array.shape, array.dtype)
        self.write(placed, array)
        return placed

    def get(self, array):
        assert type(array) is self.cupy.ndarray
        low, high = _extent(array)
        if low == high:
            return np.empty(array.shape, array.dtype)
        memory = np.empty(high - low, np.uint8)
        self.cupy.cuda.runtime.deviceSynchronize()
        (array.data + low).copy_to_host(memory.ctypes.data, memory.size)
        return np.ndarray(array.shape, array.dtype, memory, -low, array.strides).copy()

    def write(self, array, values):
        assert array.flags.c_contiguous
        values = np.array(np.broadcast_to(values, array.shape), array.dtype, order="C")
        array.data.copy_from_host(values.ctypes.data, values.nbytes)

    def view(self, memory, offset, shape, dtype, strides=None):
        return self.cupy.ndarray(shape, dtype, memory.data + offset, strides)

    def sparse(self, size):
        # Outside the pool, so that one test's gigabytes are gone before the next asks for its own.
        pointer = self.cupy.cuda.MemoryPointer(self.cupy.cuda.Memory(size), 0)
        return self.cupy.ndarray((size,), np.uint8, pointer)

    def huge(self, size):
        if self.stand_in:
            self.stand_in.set(only_ends=64)
        return self.sparse(size)


def broadcast(place, array, shape):
    """A view of a placed, contiguous array with stride 0 along new and stretched axes."""
    strides = np.broadcast_to(np.empty(array.shape, array.dtype), shape).strides
    return place.view(array, 0, shape, array.dtype, strides)
