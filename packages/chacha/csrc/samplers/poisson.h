// Poisson counts: inversion below a mean of 10, and Hörmann's PTRS (1993) from there.
//
// Math libraries differ in the last bit, which could flip a rejection. The logarithm and the
// exponential here use only operations that IEEE 754 rounds one way.
#pragma once

#include "samplers/element.h"

namespace frazil::chacha {

// atanh(s) / s - 1, for |s| < 0.172.
CHACHA_INLINE double atanh_excess(double s) {
  const double z = s * s;
  double sum = 0;
  CHACHA_UNROLL
  for (int k = 21; k > 1; k -= 2) sum = (sum + 1.0 / k) * z;
  return sum;
}

// For a positive normal x.
CHACHA_INLINE double stable_log(double x) {
  const i32 exponent = static_cast<i32>((bit_cast<u64>(x) - 0x3fe6a09e667f3bcd) >> 32) >> 20;
  const double m = bit_cast<double>(bit_cast<u64>(x) - (static_cast<u64>(exponent) << 52));
  const double s = (m - 1) / (m + 1);
  return exponent * 0.6931471805599453 + 2 * (s + s * atanh_excess(s));
}

// exp(-x) for 0 <= x < 10.
CHACHA_INLINE double stable_exp_negative(double x) {
  const int halvings = static_cast<int>(x * 1.4426950408889634 + 0.5);
  const double rest = halvings * 0.6931471805599453 - x;
  double sum = 1;
  CHACHA_UNROLL
  for (int k = 14; k > 0; --k) sum = 1 + sum * (rest * (1.0 / k));
  return sum * bit_cast<double>(static_cast<u64>(1023 - halvings) << 52);
}

// ln P(k), in Loader's form (2000): k ln λ - ln k! would cancel to nothing for a large mean.
CHACHA_INLINE double log_poisson(double k, double mean) {
  if (k < 16) {
    double factorial = 1;
    for (int i = 2; i <= k; ++i) factorial *= i;
    return k * stable_log(mean) - mean - stable_log(factorial);
  }
  const double gap = k - mean, s = gap / (k + mean);
  const double deviance =
      fabs(s) < 0.17 ? s * (gap + 2 * k * atanh_excess(s)) : k * stable_log(k / mean) - gap;
  const double r = 1 / k, z = r * r;
  const double stirling =
      r * (1.0 / 12 - z * (1.0 / 360 - z * (1.0 / 1260 - z * (1.0 / 1680 - z * (1.0 / 1188)))));
  return -deviance - stirling - 0.5 * stable_log(6.283185307179586 * k);
}

struct Poisson {
  static constexpr Map kMap = Map::none;
  double mean, zero = 0, a = 0, b = 0, height = 0, squeeze = 0;
  bool valid;

  CHACHA_INLINE Poisson(const Plan& plan, u64 row, u64 offset)
      : mean(plan.params[0].real(row, offset)),
        valid(mean >= 0 && mean <= (plan.size == 4 ? 0x1p30 : 0x1p40)) {
    if (!valid) return;
    if (mean < 10) {
      zero = stable_exp_negative(mean);
      return;
    }
    b = 0.931 + 2.53 * sqrt(mean);
    a = -0.059 + 0.02483 * b;
    height = 1.1239 + 1.1328 / (b - 3.4);
    squeeze = 0.9277 - 3.6224 / (b - 2);
  }

  static CHACHA_INLINE double open_unit(u64 bits) {
    return static_cast<i64>(bits >> 11 | 1) * 0x1p-53;
  }

  // These give a negative number for an attempt that fails. Without kSettle, so does one that only
  // the logarithms could decide.
  CHACHA_INLINE double invert(double u) const {
    double mass = zero;
    for (int k = 0; k < 64; mass *= mean / ++k) {
      if (u < mass) return k;
      u -= mass;
    }
    return -1;
  }

  template <bool kSettle>
  CHACHA_INLINE double propose(double u, double v) const {
    const double edge = 0.5 - fabs(u);
    const double k = floor(mean + ((2 * a / edge + b) * u + 0.43));
    if (k < 0 || (edge >= 0.07 && v <= squeeze)) return k;
    if (!kSettle || (edge < 0.013 && v > edge)) return -1;
    return stable_log(v * height / (a / (edge * edge) + b)) <= log_poisson(k, mean) ? k : -1;
  }

  template <bool kSettle>
  CHACHA_INLINE double count(u64 first, u64 second) const {
    const double u = open_unit(first);
    return mean < 10 ? invert(u) : propose<kSettle>(u - 0.5, open_unit(second));
  }

  CHACHA_INLINE u64 operator()(const Element& e) const {
    u32 spare[kBlockWords];
    for (Attempts attempt(e, spare);;) {
      attempt.next();
      const double k = count<true>(attempt.half(0), attempt.half(1));
      if (k >= 0) return static_cast<i64>(k);
    }
  }
};

}  // namespace frazil::chacha
