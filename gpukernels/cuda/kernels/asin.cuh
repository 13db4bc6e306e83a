// asin, acos, asinh and acosh of z = x + iy.
//
// Write asin z = u + iv, so that x = sin u cosh v and y = cos u sinh v. Then
//
//     (sinh v + i cos u)^2 = (x^2 + y^2 - 1) + 2iy,
//
// and one complex square root of an accurately formed number gives both sinh v and cos u. From
// them tan u = x / (cos u cosh v) and v = log(1 + 2 sinh v (sinh v + cosh v)) / 2. Here cosh v is
// the A of Hull, Fairgrieve and Tang (1997); as in their method nothing cancels, but this one has
// no regions for a warp to diverge over. acos takes the complementary angle directly, since
// pi/2 - u would cancel. The values at infinity and for NaN are those of C17 Annex G.
#pragma once

#include "real_atan.cuh"
#include "real_log.cuh"
#include "sqrt.cuh"

namespace gk {

// sin u and cos u, both times the same positive number, and |v|.
template <class W>
struct Arcsine {
  W sine, cosine;
  double v;
};

// For finite z.
template <class W>
__device__ inline Arcsine<W> arcsine(Complex z) {
  double x = z.re, y = fabs(z.im);
  if constexpr (kIsPair<W>) {
    // From 2^32 on, v = log 2|z| and tan u = x / y to 2^-64; much later |z|^4 would overflow.
    if (larger(fabs(x), y) > 0x1p32) {
      Balanced b = balanced<W>({x, y});
      return {W(b.x), W(b.y), log_modulus<W>(b, 1)};
    }
  }
  // At the branch points, where y^2 may underflow, sinh v = cos u = sqrt y to 2^-200.
  if (fabs(x) == 1 && y < 0x1p-200) return {W(x), W(sqrt(y)), sqrt(y)};

  W m = norm_minus<W>(x, y, 1);
  bool inside = leading(m) < 0;
  W modulus = root(m * m + product<W>(2 * y, 2 * y));
  RootParts<W> parts = root_parts(inside ? -m : m, 2 * y, modulus);
  W sinh_v = inside ? scaled(parts.lifted_minor, 1 / kLift<W>) : parts.major;
  W lifted_cos_u = inside ? scaled(parts.major, kLift<W>) : parts.lifted_minor;
  W cosh_v = root(sinh_v * sinh_v + 1.0);
  double v = 0.5 * log_one_plus(scaled(sinh_v, 2) * (sinh_v + cosh_v));
  return {W(x * kLift<W>), lifted_cos_u * cosh_v, v};
}

// |v| for a z that is not finite.
__device__ inline double limit_v(Complex z) {
  return has_infinity(z) ? infinity() : not_a_number();
}

struct Asin {
  template <class W>
  __device__ static Complex of(Complex z) {
    if (!is_finite(z)) {
      double u = z.re == 0 ? 0 : limit_angle(z.re, fabs(z.im));
      return {copysign(u, z.re), copysign(limit_v(z), z.im)};
    }
    Arcsine<W> a = arcsine<W>({fabs(z.re), z.im});
    return {copysign(angle(a.sine, a.cosine), z.re), copysign(a.v, z.im)};
  }
};

struct Acos {
  template <class W>
  __device__ static Complex of(Complex z) {
    if (!is_finite(z))
      return {z.re == 0 ? kHalfPi : limit_angle(z.im, z.re), -copysign(limit_v(z), z.im)};
    Arcsine<W> a = arcsine<W>(z);
    return {angle(a.cosine, a.sine), -copysign(a.v, z.im)};
  }
};

struct Asinh {
  template <class W>
  __device__ static Complex of(Complex z) { return swapped(Asin::of<W>(swapped(z))); }
};

struct Acosh {
  template <class W>
  __device__ static Complex of(Complex z) {
    Complex w = Acos::of<W>(z);
    return {fabs(w.im), copysign(w.re, z.im)};
  }
};

}  // namespace gk
