// Real logarithms of arguments in the working type.
//
// The argument becomes 2^k (1 + f) with 1 + f within a factor of sqrt 2 of 1, and then
// log(1 + f) = 2 atanh(u/2) for u = f / (1 + f/2). The polynomials in u^2 interpolate at Chebyshev
// nodes, and are good to 2^-35 for double and 2^-57 for Pair.
#pragma once

#include "arithmetic.cuh"
#include "constants.cuh"

namespace gk {

// In u^2: 2 atanh(u/2) / u for double, and (2 atanh(u/2) - u) / u^3 for Pair.
__constant__ double kLogDouble[] = {
    1.0, 0x1.5555554bb0b30p-4, 0x1.9999eb6a4a96cp-7, 0x1.245c3dda4c5adp-9, 0x1.ddd00b001665ap-12,
};
__constant__ double kLogPair[] = {
    0x1.5555555555558p-4, 0x1.99999999952ccp-7, 0x1.2492492df3ba9p-9, 0x1.c71c62e26208bp-12,
    0x1.7462b58e46ebep-14, 0x1.39fe42e9740a7p-16, 0x1.2b59b713616c9p-18,
};

// log(2^k (1 + f))
__device__ inline double reduced_log(double f, int k) {
  double u = f * reciprocal(fma(0.5, f, 1.0));
  return fma(double(k), kLn2,
             u * polynomial(u * u, kLogDouble));
}

__device__ inline double reduced_log(Pair f, int k) {
  Pair denominator = ordered_sum(1, 0.5 * f.hi);
  Pair u = f / Pair(denominator.hi, fma(0.5, f.lo, denominator.lo));
  double uu = u.hi * u.hi;
  double odd = polynomial(uu, kLogPair);
  double tail = fma(uu, fma(u.hi, odd, 0.25 * u.lo), u.lo);
  Pair octaves = Pair(kLn2, kLn2Low) * double(k), head = ordered_sum(octaves.hi, u.hi);
  return head.hi + (head.lo + octaves.lo + tail);
}

// log(1 + a), for 0 <= a < 2^1000.
template <class W>
__device__ inline double log_one_plus(W a) {
  int k = exponent(fma(leading(a), kSqrt2, kSqrt2));
  double shrink = power_of_two(-k);
  return reduced_log(scaled(a, shrink) + (shrink - 1), k);
}

// log(2^octaves |z|), for a z that is not zero.
template <class W>
__device__ inline double log_modulus(Balanced z, int octaves) {
  int k = exponent(fma(z.x, z.x, z.y * z.y) * kSqrt2);
  W f = scaled(norm_minus<W>(z.x, z.y, power_of_two(k)), power_of_two(-k));
  return 0.5 * reduced_log(f, k - 4 * z.k + 2 * octaves);
}

}  // namespace gk
