// The kernel that applies a complex function to consecutive elements.
#pragma once

#include "asin.cuh"
#include "atanh.cuh"
#include "exp.cuh"
#include "formats.cuh"
#include "log.cuh"
#include "sqrt.cuh"
#include "tanh.cuh"
#include "tanhshrink.cuh"

namespace gk {

template <class Part>
struct alignas(2 * sizeof(Part)) Element {
  Part re, im;
};

template <class Function, class Part>
__device__ inline Element<Part> evaluate(Element<Part> element) {
  Complex z = {widened(element.re), widened(element.im)}, result;
  if constexpr (sizeof(Part) == sizeof(double)) result = Function::template of<Pair>(z);
  else result = Function::template of<double>(z);
  store(result.re, element.re);
  store(result.im, element.im);
  return element;
}

// A block takes per_thread consecutive runs of blockDim.x elements. All of a thread's loads are
// issued before its arithmetic, to keep enough bytes in flight, and they coalesce at any address
// that is aligned to one element. `in` may be `out`.
template <class Function, class Part, int per_thread>
__global__ void unary(const Element<Part>* in, Element<Part>* out, long long count) {
  long long first = (long long)blockIdx.x * (blockDim.x * per_thread) + threadIdx.x;
  long long left = count - first;
  Element<Part> elements[per_thread] = {};
#pragma unroll
  for (int i = 0; i < per_thread; ++i)
    if (i * blockDim.x < left) elements[i] = in[first + i * blockDim.x];
#pragma unroll
  for (int i = 0; i < per_thread; ++i)
    if (i * blockDim.x < left) out[first + i * blockDim.x] = evaluate<Function>(elements[i]);
}

}  // namespace gk
