// The engine's kernel source, unchanged, built for the host. Threads run one after another, so a
// kernel may not use shared memory, barriers or warp operations.
#include <cmath>
#include <cstring>
#include <utility>

#include "state.h"

#define __constant__
#define __device__
#define __global__
#define __noinline__ __attribute__((noinline))

struct Index {
  unsigned x;
};
static thread_local Index threadIdx, blockIdx, blockDim;

template <class To, class From>
static To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

static long long __double_as_longlong(double x) { return bits_as<long long>(x); }
static int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
static int __double2loint(double x) { return int(__double_as_longlong(x)); }
static double __hiloint2double(int high, int low) {
  return bits_as<double>((unsigned long long)unsigned(high) << 32 | unsigned(low));
}
static float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
static unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
static double half_bits_to_double(unsigned short bits) { return bits_as<_Float16>(bits); }
static unsigned short double_to_half_bits(double x) { return bits_as<unsigned short>(_Float16(x)); }

#include "compare.cuh"
#include "strided.cuh"
#include "unary.cuh"

template <class... Parameters, std::size_t... positions>
static void call(void (*kernel)(Parameters...), void** arguments,
                 std::index_sequence<positions...>) {
  kernel(*static_cast<Parameters*>(arguments[positions])...);
}

template <class... Parameters>
static void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

// Backwards within a block, because a GPU promises no order and forwards would hide some overlaps.
template <auto kernel>
static void launch(unsigned first, unsigned end, unsigned threads, void** arguments) {
  blockDim.x = threads;
  for (blockIdx.x = first; blockIdx.x < end; ++blockIdx.x)
    for (threadIdx.x = threads; threadIdx.x-- > 0;) call(kernel, arguments);
}

template <auto... kernels>
static void add() {
  (register_kernel(reinterpret_cast<void*>(kernels), launch<kernels>), ...);
}

template <class... Functions>
static void add_unary() {
  (add<gk::unary<Functions, gk::Half, 256, 4>, gk::unary<Functions, float, 256, 4>,
       gk::unary<Functions, double, 256, 2>>(),
   ...);
}

__attribute__((constructor)) static void add_all() {
  using namespace gk;
  add_unary<Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Exp, Log, Sin, Sinh, Sqrt, Tan, Tanh,
            Tanhshrink>();
  add<compare<unsigned>>();
  add<copy<1>, copy<2>, copy<4>, copy<8>, copy<16>>();
  add<scale<BFloat16>, scale<Half>, scale<float>, scale<double>>();
}
