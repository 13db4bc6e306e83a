// atanh and atan of z = x + iy, after Kahan (1987): for x, y >= 0,
//
//     atanh z = log(1 + 4x / ((1 - x)^2 + y^2)) / 4 + i atan2(2y, 1 - x^2 - y^2) / 2.
//
// 1 - x^2 - y^2 comes from exact products, because it cancels on the unit circle. The values at
// the poles, at infinity and for NaN are those of C17 Annex G.
#pragma once

#include "real_atan.cuh"
#include "real_log.cuh"

namespace gk {

template <class W>
__device__ inline Complex first_quadrant_atanh(Complex z) {
  double x = z.re, y = z.im;
  if (!is_finite(z))
    return {has_infinity(z) || x == 0 ? 0 : not_a_number(),
            has_infinity(z) && !is_nan(y) ? kHalfPi : not_a_number()};
  if (x == 1 && y == 0) return {infinity(), 0};
  if constexpr (kIsPair<W>) {
    // Beyond 2^200 and within 2^-200 of the pole, where squares are on their way out of range,
    // the first terms of the expansions are exact: 1/z + i pi/2, and -log(y/2) / 2 + i pi/4.
    if (larger(x, y) > 0x1p200) {
      Balanced b = balanced<W>(z);
      W norm = product<W>(b.x, b.x) + product<W>(b.y, b.y);
      return {times_power_of_two(summed(W(b.x * kLift<W>) / norm), 2 * b.k - 200), kHalfPi};
    }
    if (x == 1 && y < 0x1p-200)
      return {-0.5 * log_modulus<W>(balanced<W>({0, y}), -1), kHalfPi / 2};
  }
  W gap = sum<W>(1, -x);
  return {0.25 * log_one_plus(reciprocal(gap * gap + product<W>(y, y)) * (4 * x)),
          0.5 * angle(W(2 * kLift<W> * y), scaled(norm_minus<W>(x, y, 1), -kLift<W>))};
}

struct Atanh {
  template <class W>
  __device__ static Complex of(Complex z) {
    Complex w = first_quadrant_atanh<W>({fabs(z.re), fabs(z.im)});
    return {copysign(w.re, z.re), copysign(w.im, z.im)};
  }
};

struct Atan {
  template <class W>
  __device__ static Complex of(Complex z) { return swapped(Atanh::of<W>(swapped(z))); }
};

}  // namespace gk
