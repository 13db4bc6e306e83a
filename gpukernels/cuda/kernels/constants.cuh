// Constants that several functions share. Those of several words are the sum of them.
#pragma once

namespace gk {

// The first word ends in three zero bits, so its small multiples are exact.
constexpr double kHalfPi = 0x1.921fb54442d18p+0;
constexpr double kHalfPiLow = 0x1.1a62633145c07p-54;
constexpr double kHalfPiLowest = -0x1.f1976b7ed8fbcp-110;

constexpr double kLn2 = 0x1.62e42fefa39efp-1;
constexpr double kLn2Low = 0x1.abc9e3b39803fp-56;

constexpr double kSqrt2 = 0x1.6a09e667f3bcdp+0;

// Adding this rounds to an integer, and leaves that integer in the sum's low 32 bits.
constexpr double kRounder = 0x1.8p52;

}  // namespace gk
