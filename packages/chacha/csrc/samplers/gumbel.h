// The exponential mechanism, as the largest of the scores plus Gumbel noise.
//
// A candidate is four 32-bit elements: the exact sum of its score and its noise as two doubles, in
// a form that sorts as the sums do. So no score is too large for its noise to count.
#pragma once

#include <cfloat>

#include "samplers/element.h"
#include "samplers/poisson.h"

namespace frazil::chacha {

// (a 2^64 + b + ½) / 2^128, where a and b are two words each. Each is rounded once, as by a
// conversion of 64 bits, which vectors before AVX-512 lack.
CHACHA_INLINE double open_fraction(u32 a0, u32 a1, u32 b0, u32 b1) {
  return (a1 * 0x1p32 + a0) * 0x1p-64 + ((b1 * 0x1p32 + b0) * 0x1p-128 + 0x1p-129);
}

// -ln(-ln(1 - U)) within 2^-44, where U is the fraction of four words.
CHACHA_INLINE double gumbel(const u32* w) {
  const double u = open_fraction(w[0], w[1], w[2], w[3]), s = u / (2 - u);
  const double rest = open_fraction(~w[0], ~w[1], ~w[2], ~w[3]);
  return -stable_log(u < 0.25 ? 2 * (s + s * atanh_excess(s)) : -stable_log(rest));
}

struct GumbelRank {
  static constexpr Map kMap = Map::none;
  double score, scale;
  bool valid;

  CHACHA_INLINE GumbelRank(const Plan& plan, u64 row, u64 offset)
      : score(is_float(plan.params[0].type)
                  ? plan.params[0].real(row, offset)
                  : static_cast<i64>(plan.params[0].integer(row, offset))),
        scale(plan.params[1].real(row, offset)),
        valid(score <= DBL_MAX && scale >= 0x1p-64 && scale <= 0x1p64) {}

  CHACHA_INLINE u64 operator()(const Element& e) const {
    return digit(gumbel(e.block + (e.place & ~3)), e.place);
  }

  // Element `place` of a candidate, from its noise at scale 1.
  CHACHA_INLINE u64 digit(double standard, int place) const {
    const double noise = scale * standard, sum = score + noise, taken = sum - score;
    // Scores of minus infinity come last, in random order.
    const double lost = score < -DBL_MAX ? noise : (score - (sum - taken)) + (noise - taken);
    const u64 bits = bit_cast<u64>((place & 2 ? lost : sum) + 0.0);  // No -0.
    const u64 ordered = bits >> 63 ? ~bits : bits | u64{1} << 63;
    return place & 1 ? ordered : ordered >> 32;
  }
};

}  // namespace frazil::chacha
