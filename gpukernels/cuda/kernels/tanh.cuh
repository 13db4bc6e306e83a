// tanh and tan of z = x + iy, as (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y).
//
// The denominator is a sum of squares, where the usual cosh 2x + cos 2y cancels at the poles.
// Every term is divided by 4^(k - 1), the square of real_exp.cuh's power of two, so large x needs
// no branch and the imaginary part decays to its true tiny value. The values for NaN and for
// infinite y are those of C17 Annex G.
#pragma once

#include "real_exp.cuh"
#include "real_sincos.cuh"

namespace gk {

struct Tanh {
  template <class W>
  __device__ static Complex of(Complex z) {
    double x = z.re, y = z.im;
    if (is_nan(x) || !is_finite(y)) {
      if (is_infinite(x)) return {copysign(1.0, x), copysign(0.0, y)};
      return {x == 0 ? x : not_a_number(), y == 0 ? y : not_a_number()};
    }
    Hyperbolic<W> h = hyperbolic<W>(x);
    Circular<W> c = circular<W>(y);
    W inverse = reciprocal(h.sinh * h.sinh + scaled(c.cos * c.cos, 4 * decay(h.k)));
    // The factors that may be subnormal, sinh x and sin y, are multiplied in last.
    return {copysign(rounded(h.cosh * inverse * h.sinh), x),
            scaled_product(c.cos * inverse, c.sin, 2 - 2 * h.k)};
  }
};

struct Tan {
  template <class W>
  __device__ static Complex of(Complex z) { return swapped(Tanh::of<W>(swapped(z))); }
};

}  // namespace gk
