// Kernels for arrays of any layout: a copy, and the out = beta out that is left of a gemm when it
// has no product to add. Each thread takes one index, and all offsets are 64-bit.
#pragma once

#include "formats.cuh"

namespace gk {

// An axis of length 1 is never listed, so more than this could not be counted in 64 bits.
constexpr int kMaxAxes = 63;

// Two arrays of one shape, with strides in bytes and the fastest axis first.
struct Walk {
  long long count, rank;
  struct {
    long long length, from_stride, to_stride;
  } axes[kMaxAxes];
};

struct Offsets {
  long long from, to;
};

__device__ inline long long thread_index() {
  return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline Offsets locate(const Walk& walk, unsigned long long index) {
  Offsets at = {0, 0};
  for (int axis = 0; axis < walk.rank; ++axis) {
    unsigned long long rest = axis + 1 < walk.rank ? index / walk.axes[axis].length : 0;
    long long position = index - rest * walk.axes[axis].length;
    at.from += position * walk.axes[axis].from_stride;
    at.to += position * walk.axes[axis].to_stride;
    index = rest;
  }
  return at;
}

template <int size>
struct alignas(size) Word {
  unsigned char bytes[size];
};

template <int size>
__global__ void copy(const char* from, char* to, const Walk walk) {
  if (thread_index() >= walk.count) return;
  Offsets at = locate(walk, thread_index());
  *(Word<size>*)(to + at.to) = *(const Word<size>*)(from + at.from);
}

// As in BLAS, a factor of zero clears the array, NaN included.
template <class Number>
__global__ void scale(char* array, double factor, const Walk walk) {
  if (thread_index() >= walk.count) return;
  Number& element = *(Number*)(array + locate(walk, thread_index()).to);
  double result = factor == 0 ? 0 : factor * widened(element);
  // cuBLAS works in float for every type but double, and rounds that to the output's type.
  store(sizeof(Number) == sizeof(double) ? result : float(result), element);
}

}  // namespace gk
