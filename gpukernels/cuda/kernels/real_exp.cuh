// Real exp, sinh and cosh in the working type, each as a mantissa and a separate power of two.
//
// With x = k ln 2 + r and |r| <= ln(2)/2, e^x and e^-x are 2^k and 2^-k times cosh r +- sinh r.
// So one pair of polynomials gives all three functions, with no division and no cancellation near
// zero. The polynomials in r^2 interpolate at Chebyshev nodes, and are good to 2^-35 for double
// and 2^-58 for Pair. The power of two is applied last, because e^x overflows long before
// e^x sin y has to.
#pragma once

#include "arithmetic.cuh"
#include "constants.cuh"

namespace gk {

// In r^2: (sinh r - r) / r^3 and (cosh r - 1) / r^2.
__constant__ double kSinhPair[] = {
    0x1.5555555555556p-3, 0x1.11111111109b3p-7, 0x1.a01a01a7c41d5p-13, 0x1.71de0dae63bb3p-19,
    0x1.af38a9b0ec855p-26,
};
__constant__ double kCoshPair[] = {
    0.5, 0x1.5555555555557p-5, 0x1.6c16c16c15a68p-10, 0x1.a01a01a9e991bp-16, 0x1.27e4d41966f2fp-22,
    0x1.1f7f2776cfaf2p-29,
};
__constant__ double kSinhDouble[] = {
    0x1.5555555a78ed4p-3, 0x1.1110e0f238322p-7, 0x1.a124f19fe89acp-13,
};
__constant__ double kCoshDouble[] = {
    0x1.fffffffffe062p-2, 0x1.55555565c7e0ep-5, 0x1.6c166bde96885p-10, 0x1.a136bf03ec612p-16,
};

// sinh(x - k ln 2) = r + odd, and cosh(x - k ln 2) = 1 + even.
struct ExpSeries {
  double r, odd, even;
  int k;
};

template <class W>
__device__ inline ExpSeries exp_series(double x) {
  // From here on e^x overflows even when multiplied by the format's smallest subnormal, so the
  // clamp changes no result, and infinities need no path of their own.
  constexpr double kSaturated = kIsPair<W> ? 1500 : 200;
  if (fabs(x) > kSaturated) x = copysign(kSaturated, x);
  double shifted = fma(x, kInverseLn2, kRounder), k = shifted - kRounder;
  double r = fma(-k, kLn2, x), rr = r * r;
  if constexpr (kIsPair<W>) {
    double odd = r * rr * polynomial(rr, kSinhPair);
    double even = rr * polynomial(rr, kCoshPair);
    // r is exact but for ln 2's second word, which enters through the derivatives.
    double step = -k * kLn2Low;
    return {r, odd + fma(step, even, step), fma(step, r + odd, even), __double2loint(shifted)};
  } else {
    double odd = polynomial(rr, kSinhDouble);
    double even = polynomial(rr, kCoshDouble);
    return {r, r * rr * odd, rr * even, __double2loint(shifted)};
  }
}

// a + b r + tail, for the a, b and r of this file, which make a - (a + b r) exact.
template <class W>
__device__ inline W series_sum(double a, double b, double r, double tail) {
  double head = fma(b, r, a);
  if constexpr (kIsPair<W>) return ordered_sum(head, fma(b, r, a - head) + tail);
  else return head + tail;
}

// e^x = mantissa 2^k.
template <class W>
struct Exponential {
  W mantissa;
  int k;
};

template <class W>
__device__ inline Exponential<W> exponential(double x) {
  ExpSeries s = exp_series<W>(x);
  return {series_sum<W>(1, 1, s.r, s.even + s.odd), s.k};
}

// 4^-k for k >= 0. It stops at 2^-200, which is already nothing beside the 1 that it meets.
__device__ inline double decay(int k) { return power_of_two(-2 * clamped(k, 100)); }

// sinh |x| and cosh x, both divided by 2^(k - 1).
template <class W>
struct Hyperbolic {
  W sinh, cosh;
  int k;
};

template <class W>
__device__ inline Hyperbolic<W> hyperbolic(double x) {
  ExpSeries s = exp_series<W>(fabs(x));
  double t = decay(s.k), minus = 1 - t, plus = 1 + t;
  double sinh_tail = fma(minus, s.even, plus * s.odd), cosh_tail = fma(plus, s.even, minus * s.odd);
  if constexpr (kIsPair<W>) {
    // Past k = 26 both 1 - t and 1 + t round to 1, and e^-x has to be put back.
    double lost = s.k > 26 ? t : 0, inverse = 1 - s.r;
    sinh_tail = fma(-lost, inverse, sinh_tail);
    cosh_tail = fma(lost, inverse, cosh_tail);
  }
  return {series_sum<W>(minus, plus, s.r, sinh_tail), series_sum<W>(plus, minus, s.r, cosh_tail),
          s.k};
}

// a b 2^k, for a mantissa a from above and a factor b that may be subnormal.
template <class W>
__device__ inline double scaled_product(W a, W b, int k) {
  if constexpr (kIsPair<W>) {
    // As much of the scaling as is safe comes first, to keep the product from underflowing.
    int first = clamped(k, 900);
    double result = rounded(scaled(a, power_of_two(first)) * b);
    return k == first ? result : times_power_of_two(result, k - first);
  } else {
    return a * power_of_two(k) * b;
  }
}

}  // namespace gk
