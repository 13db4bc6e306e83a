// z - tanh z.
//
// Out to just past the unit circle the subtraction would cancel, so Lambert's continued fraction is
// used: with w = z^2, z - tanh z = z^3 / (3 + w + w / (5 + w / (7 + ...))). Further out it cancels
// only near the zeros on the imaginary axis, where tan y = y.
#pragma once

#include "tanh.cuh"

namespace gk {

__device__ inline Complex operator*(Complex a, Complex b) {
  return {fma(a.re, b.re, -a.im * b.im), fma(a.re, b.im, a.im * b.re)};
}

// w / (5 + w / (7 + ... w / last)), folded into one fraction to save the divisions. It is at most
// a fifth of the sum that it joins, so plain doubles are enough even for complex128.
template <int last>
__device__ inline Complex lambert_tail(Complex w) {
  Complex top = w, bottom = {last, 0};
#pragma unroll
  for (int term = last - 2; term >= 5; term -= 2) {
    Complex next = {fma(double(term), bottom.re, top.re), fma(double(term), bottom.im, top.im)};
    top = w * bottom;
    bottom = next;
  }
  double inverse = 1 / fma(bottom.re, bottom.re, bottom.im * bottom.im);
  return top * Complex{bottom.re * inverse, -bottom.im * inverse};
}

template <class W>
__device__ inline Complex shrink_near_zero(Complex z) {
  double x = z.re, y = z.im;
  W w_re = sum<W>(x, -y) * sum<W>(x, y), w_im = product<W>(2 * x, y);
  // For |w| < 1.25, stopping at 21 leaves an error under 2^-60, and stopping at 13 under 2^-30.
  Complex tail = lambert_tail<(kIsPair<W> ? 21 : 13)>({leading(w_re), leading(w_im)});
  W d_re = w_re + 3.0 + tail.re, d_im = w_im + tail.im;
  W inverse = reciprocal(d_re * d_re + d_im * d_im);

  // The cube is taken after balancing, so that a result that underflows keeps its signs.
  Balanced b = balanced<W>(z);
  W xx = product<W>(b.x, b.x), yy = product<W>(b.y, b.y);
  W cube_re = (xx - yy * 3.0) * b.x, cube_im = (xx * 3.0 - yy) * b.y;
  W re = (cube_re * d_re + cube_im * d_im) * inverse;
  W im = (cube_im * d_re - cube_re * d_im) * inverse;
  // On an axis the exact zero is +0, as it is when z - tanh z is a subtraction.
  return {x == 0 ? 0 : times_power_of_two(summed(re), -6 * b.k),
          y == 0 ? 0 : times_power_of_two(summed(im), -6 * b.k)};
}

template <class W>
__device__ inline Complex shrink_by_subtraction(Complex z) {
  Complex t = Tanh::of<W>(z);
  return {z.re - t.re, z.im - t.im};
}

// Out of line, so that this rare path costs the usual one no registers.
__device__ __noinline__ Complex shrink_near_root(Complex z) {
  return shrink_by_subtraction<Pair>(z);
}

struct Tanhshrink {
  template <class W>
  __device__ static Complex of(Complex z) {
    if (fma(z.re, z.re, z.im * z.im) < 1.25) return shrink_near_zero<W>(z);
    Complex result = shrink_by_subtraction<W>(z);
    if constexpr (!kIsPair<W>) {
      // The tanh in double has 9 bits more than complex64. Where over 4 cancel, get 53 instead.
      if (16 * (fabs(result.re) + fabs(result.im)) < fabs(z.im)) return shrink_near_root(z);
    }
    return result;
  }
};

}  // namespace gk
