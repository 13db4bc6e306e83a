// The angle of a point in the upper half plane, from coordinates in the working type.
//
// Reflections bring the point into the first octant, and a turn by pi/4 brings its slope under
// tan(pi/8), all before the one division. The polynomials in the slope's square interpolate at
// Chebyshev nodes, and are good to 2^-33 for double and 2^-57 for Pair.
#pragma once

#include "arithmetic.cuh"
#include "constants.cuh"

namespace gk {

// In t^2: atan(t) / t for double, and (atan t - t) / t^3 for Pair.
__constant__ double kAtanDouble[] = {
    1.0, -0x1.5555554c08459p-2, 0x1.99997b0c8f05dp-3, -0x1.248a15aea4f3ep-3, 0x1.c57b7511769c5p-4,
    -0x1.6142a652e8cdbp-4, 0x1.9d82b422820a2p-5,
};
__constant__ double kAtanPair[] = {
    -0x1.5555555555555p-2, 0x1.9999999999349p-3, -0x1.2492492435f94p-3, 0x1.c71c718525179p-4,
    -0x1.745d0b24c84b9p-4, 0x1.3b1262ac559fcp-4, -0x1.10fa72be60a88p-4, 0x1.dfe5f37f19c8bp-5,
    -0x1.a097da67e4438p-5, 0x1.415dac51cd10bp-5, -0x1.3a254249c2220p-6,
};

// right_angles pi/2 + atan t
__device__ inline double reduced_atan(double t, double right_angles) {
  double odd = polynomial(t * t, kAtanDouble);
  return fma(right_angles, kHalfPi, t * odd);
}

__device__ inline double reduced_atan(Pair t, double right_angles) {
  double tt = t.hi * t.hi;
  double odd = polynomial(tt, kAtanPair);
  double tail = fma(tt, fma(t.hi, odd, -t.lo), t.lo);
  Pair head = ordered_sum(right_angles * kHalfPi, t.hi);
  return head.hi + (fma(right_angles, kHalfPiLow, head.lo) + tail);
}

// atan2(y, x) for y >= 0. The larger coordinate must be far from both underflow and overflow.
template <class W>
__device__ inline double angle(W y, W x) {
  bool left = leading(x) < 0, steep = leading(y) > fabs(leading(x));
  if (left) x = -x;
  W rise = steep ? x : y, run = steep ? y : x;
  bool turned = leading(rise) > kTanEighthPi * leading(run);
  W slope = (turned ? rise - run : rise) / (turned ? run + rise : run);
  double right_angles = turned ? (left ? 1.5 : 0.5) : steep ? 1 : left ? 2 : 0;
  return reduced_atan(left != steep ? -slope : slope, right_angles);
}

// atan2(|y|, x) at the origin, at infinity and for NaN.
__device__ inline double limit_angle(double y, double x) {
  if (is_nan(x) || is_nan(y)) return not_a_number();
  if (!is_infinite(y)) return sign_bit(x) ? 2 * kHalfPi : 0;
  if (!is_infinite(x)) return kHalfPi;
  return sign_bit(x) ? 1.5 * kHalfPi : 0.5 * kHalfPi;
}

}  // namespace gk
