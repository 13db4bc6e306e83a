// The two working types that every complex formula is written over, called W.
//
// complex32 and complex64 work in double: it has 29 bits to spare, and their fourth powers stay
// in its range. complex128 works in Pair, a double-word number (Dekker 1971), which has spare
// bits but no spare range, so formulas guard their extremes under `if constexpr (kIsPair<W>)`.
//
// The kernels use only correctly rounded operations (+, -, *, /, fma and sqrt) and no libm, so
// any IEEE 754 machine must give the same bits. That needs --fmad=false: contracting a * b + c
// would lose the very rounding errors that Pair keeps.
#pragma once

namespace gk {

// The unevaluated sum hi + lo. The operators do not renormalise, so lo may reach a few ULP of hi.
struct Pair {
  double hi, lo;
  __device__ explicit Pair(double high = 0, double low = 0) : hi(high), lo(low) {}
};

struct Complex {
  double re, im;
};

template <class W>
constexpr bool kIsPair = sizeof(W) == sizeof(Pair);

// A factor that lifts subnormals clear of underflow, which would empty a Pair's low word.
template <class W>
constexpr double kLift = kIsPair<W> ? 0x1p200 : 1;

__device__ inline double infinity() { return __hiloint2double(0x7ff00000, 0); }
__device__ inline double not_a_number() { return __hiloint2double(0x7ff80000, 0); }
__device__ inline bool is_nan(double x) { return x != x; }
__device__ inline bool is_infinite(double x) { return fabs(x) == infinity(); }
__device__ inline bool is_finite(double x) { return fabs(x) < infinity(); }
__device__ inline bool is_finite(Complex z) { return is_finite(z.re) && is_finite(z.im); }
__device__ inline bool has_nan(Complex z) { return is_nan(z.re) || is_nan(z.im); }
__device__ inline bool has_infinity(Complex z) { return is_infinite(z.re) || is_infinite(z.im); }
__device__ inline bool sign_bit(double x) { return __double2hiint(x) < 0; }
__device__ inline double larger(double a, double b) { return a > b ? a : b; }
__device__ inline double smaller(double a, double b) { return a > b ? b : a; }
__device__ inline int clamped(int k, int limit) {
  return k > limit ? limit : k < -limit ? -limit : k;
}

// i * conj(z). It turns an odd function into its circular twin, as in sin = swap . sinh . swap,
// and unlike a multiplication by i it cannot disturb a signed zero or an infinity.
__device__ inline Complex swapped(Complex z) { return {z.im, z.re}; }

// floor(log2 |x|), and -1023 for zero and subnormals.
__device__ inline int exponent(double x) { return (__double2hiint(x) >> 20 & 0x7ff) - 1023; }

// 2^k for k in [-1022, 1023].
__device__ inline double power_of_two(int k) { return __hiloint2double((k + 1023) << 20, 0); }

// x * 2^k, for any k that could leave a number of moderate size finite and non-zero.
__device__ inline double times_power_of_two(double x, int k) {
  k = clamped(k, 2044);
  return x * power_of_two(k / 2) * power_of_two(k - k / 2);
}

// c[0] + c[1] x + c[2] x^2 + ...
template <int terms>
__device__ inline double polynomial(double x, const double (&c)[terms]) {
  double total = c[terms - 1];
#pragma unroll
  for (int i = terms - 2; i >= 0; --i) total = fma(total, x, c[i]);
  return total;
}

__device__ inline Pair exact_sum(double a, double b) {
  double sum = a + b, from_b = sum - a;
  return Pair(sum, (a - (sum - from_b)) + (b - from_b));
}

// exact_sum at half the cost, where a is a multiple of b's ULP: |a| >= |b| is enough.
__device__ inline Pair ordered_sum(double a, double b) {
  double sum = a + b;
  return Pair(sum, b - (sum - a));
}

__device__ inline Pair exact_product(double a, double b) {
  double product = a * b;
  return Pair(product, fma(a, b, -product));
}

__device__ inline Pair operator-(Pair a) { return Pair(-a.hi, -a.lo); }

__device__ inline Pair operator+(Pair a, double b) {
  Pair sum = exact_sum(a.hi, b);
  return Pair(sum.hi, sum.lo + a.lo);
}

__device__ inline Pair operator+(Pair a, Pair b) {
  Pair sum = a + b.hi;
  return Pair(sum.hi, sum.lo + b.lo);
}

__device__ inline Pair operator-(Pair a, Pair b) { return a + -b; }

__device__ inline Pair operator*(Pair a, double b) {
  Pair product = exact_product(a.hi, b);
  return Pair(product.hi, fma(a.lo, b, product.lo));
}

__device__ inline Pair operator*(Pair a, Pair b) {
  Pair product = a * b.hi;
  return Pair(product.hi, fma(a.hi, b.lo, product.lo));
}

__device__ inline Pair operator/(Pair a, Pair b) {
  double inverse = 1 / b.hi, quotient = a.hi * inverse;
  double remainder = fma(-quotient, b.lo, fma(-quotient, b.hi, a.hi) + a.lo);
  return Pair(quotient, remainder * inverse);
}

__device__ inline double reciprocal(double a) { return 1 / a; }
__device__ inline Pair reciprocal(Pair a) {
  double inverse = 1 / a.hi;
  return Pair(inverse, fma(-inverse, a.lo, fma(-inverse, a.hi, 1.0)) * inverse);
}

// For a > 0.
__device__ inline double root(double a) { return sqrt(a); }
__device__ inline Pair root(Pair a) {
  double s = sqrt(a.hi);
  // The low word needs 1 / (2s) to a few bits only, so it is not worth a division: negating the
  // exponent field gives 4 bits, and one Newton step 8.
  double guess = __hiloint2double(0x7fce6238 - __double2hiint(s), 0);
  double half_inverse = 2 * guess * fma(-s, guess, 1.0);
  return Pair(s, (fma(-s, s, a.hi) + a.lo) * half_inverse);
}

// a times a power of two, which needs no error term.
__device__ inline double scaled(double a, double power) { return a * power; }
__device__ inline Pair scaled(Pair a, double power) { return Pair(a.hi * power, a.lo * power); }

// -a if the top bit of `sign` is set, in one integer instruction.
__device__ inline double flipped(double a, unsigned sign) {
  return __hiloint2double(__double2hiint(a) ^ (sign & 0x80000000), __double2loint(a));
}
__device__ inline Pair flipped(Pair a, unsigned sign) {
  return Pair(flipped(a.hi, sign), flipped(a.lo, sign));
}

__device__ inline double leading(double a) { return a; }
__device__ inline double leading(Pair a) { return a.hi; }

// The nearest double.
__device__ inline double summed(double a) { return a; }
__device__ inline double summed(Pair a) { return a.hi + a.lo; }

// The same for a product, whose high word has the right sign: adding the words turns -0 into +0.
__device__ inline double rounded(double a) { return a; }
__device__ inline double rounded(Pair a) { return copysign(summed(a), a.hi); }

template <class W>
__device__ inline W sum(double a, double b) {
  if constexpr (kIsPair<W>) return exact_sum(a, b);
  else return a + b;
}

template <class W>
__device__ inline W product(double a, double b) {
  if constexpr (kIsPair<W>) return exact_product(a, b);
  else return a * b;
}

// x^2 + y^2 - c for a power of two c, to full relative precision however much cancels.
template <class W>
__device__ inline W norm_minus(double x, double y, double c) {
  if constexpr (kIsPair<W>) {
    Pair xx = exact_product(x, x), yy = exact_product(y, y);
    Pair high = exact_sum(xx.hi, yy.hi), low = exact_sum(xx.lo, yy.lo);
    Pair excess = exact_sum(high.hi, -c);
    Pair upper = ordered_sum(excess.hi, high.lo);
    Pair total = exact_sum(upper.hi, low.hi);
    return ordered_sum(total.hi, total.lo + (upper.lo + (low.lo + excess.lo)));
  } else {
    // The larger square has 48 bits, so wherever it is near c the inner result is exact.
    double a = larger(fabs(x), fabs(y)), b = smaller(fabs(x), fabs(y));
    return fma(b, b, fma(a, a, -c));
  }
}

// z * 4^k, where k brings the larger component of a complex128 near 2^200. There cubes cannot
// overflow, and a smaller component that still matters has a low word that cannot underflow.
struct Balanced {
  double x, y;
  int k;
};

template <class W>
__device__ inline Balanced balanced(Complex z) {
  if constexpr (kIsPair<W>) {
    int k = (200 - exponent(larger(fabs(z.re), fabs(z.im)))) >> 1;
    double factor = power_of_two(k);
    return {z.re * factor * factor, z.im * factor * factor, k};
  } else {
    return {z.re, z.im, 0};
  }
}

}  // namespace gk
