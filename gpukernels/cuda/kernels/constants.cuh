// Mathematical constants. One with a Low or a Lowest word is the sum of its words.
//
// These and the polynomials' coefficients are __constant__ and not constexpr: reading constant
// memory takes one instruction at most, where a 64-bit literal takes two at every use.
#pragma once

namespace gk {

// The first word ends in three zero bits, so its small multiples are exact.
__constant__ double kHalfPi = 0x1.921fb54442d18p+0;
__constant__ double kHalfPiLow = 0x1.1a62633145c07p-54;
__constant__ double kHalfPiLowest = -0x1.f1976b7ed8fbcp-110;
__constant__ double kInverseHalfPi = 0x1.45f306dc9c883p-1;

__constant__ double kLn2 = 0x1.62e42fefa39efp-1;
__constant__ double kLn2Low = 0x1.abc9e3b39803fp-56;
__constant__ double kInverseLn2 = 0x1.71547652b82fep+0;

__constant__ double kSqrt2 = 0x1.6a09e667f3bcdp+0;
__constant__ double kTanEighthPi = 0x1.a827999fcef32p-2;

// Adding this rounds to an integer, and leaves that integer in the sum's low 32 bits.
constexpr double kRounder = 0x1.8p52;

}  // namespace gk
