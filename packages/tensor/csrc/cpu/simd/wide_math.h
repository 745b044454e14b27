// Functions of float32 that work in float64, and so are rounded just once. They have no branches,
// so that loops over them are vectorised. Included as math.h is.
#pragma once

#include "cpu/simd/math.h"

namespace frazil::tensor::cpu {
namespace {

constexpr double kLn2 = 0.6931471805599453;

// For a positive, normal x.
FRAZIL_INLINE double binary_log(double x) {
  // x is 2^e m, with m within a factor of the root of two from 1, and log m is 2 atanh(s).
  const uint64_t bits = __builtin_bit_cast(uint64_t, x),
                 shifted = bits + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd);
  const double e = static_cast<int32_t>(shifted >> 52) - 1023;
  const double m = __builtin_bit_cast(double, (shifted & 0xfffffffffffff) + 0x3fe6a09e667f3bcd);
  const double s = (m - 1) / (m + 1);
  double series = 0;
#pragma GCC unroll 8
  for (int k = 15; k > 0; k -= 2) series = series * (s * s) + 2 / (k * kLn2);
  return e + s * series;
}

// For finite x > 0 and finite y.
FRAZIL_INLINE float positive_power(double x, double y) {
  constexpr double kRounds = 0x1.8p52;
  const double unbounded = y * binary_log(x);
  const double t = unbounded > 200 ? 200 : unbounded < -200 ? -200 : unbounded;
  const double rounded = t + kRounds, r = (t - (rounded - kRounds)) * kLn2;
  double power = 1;
#pragma GCC unroll 10
  for (int k = 10; k > 0; --k) power = power * (r * (1.0 / k)) + 1;
  return power * __builtin_bit_cast(double, (__builtin_bit_cast(uint64_t, rounded) + 1023) << 52);
}

// `value`, unless x is so near a root that terms have cancelled: then its Taylor series there.
FRAZIL_INLINE double mended(double value, double x, double root, double a, double b, double c) {
  const double d = x - root;
  return __builtin_fabs(d) < 0x1p-10 ? d * (a + d * (b + d * c)) + 0.0 : value;
}

// Both take a finite x > 0 to x + 6, where Stirling's series holds. With t = x (x + 5), the product
// of the six steps is t (t + 4) (t + 6).
FRAZIL_INLINE float positive_lgamma(double x) {
  const double t = x * (x + 5), z = x + 6, u = 1 / z, v = u * u;
  const double series =
      u * (1. / 12 -
           v * (1. / 360 -
                v * (1. / 1260 -
                     v * (1. / 1680 - v * (1. / 1188 - v * (691. / 360360 - v * (1. / 156)))))));
  const double logs = (z - 0.5) * binary_log(z) - binary_log(t * (t + 4) * (t + 6));
  const double y = kLn2 * logs - z + (0.9189385332046727 + series);
  return mended(mended(y, x, 1, -0.5772156649015329, 0.8224670334241132, -0.40068563438653143), x,
                2, 0.42278433509846713, 0.3224670334241132, -0.0673523010531981);
}

FRAZIL_INLINE float positive_digamma(double x) {
  const double t = x * (x + 5), z = x + 6, u = 1 / z, v = u * u;
  const double series =
      v *
      (1. / 12 -
       v * (1. / 120 -
            v * (1. / 252 - v * (1. / 240 - v * (1. / 132 - v * (691. / 32760 - v * (1. / 12)))))));
  const double steps = (2 * x + 5) * ((3 * t + 20) * t + 24) / (t * (t + 4) * (t + 6));
  return mended(kLn2 * binary_log(z) - 0.5 * u - series - steps, x, 1.4616321449683622,
                0.9676722454476212, -0.4427631689835921, 0.25849976095565103);
}

}  // namespace
}  // namespace frazil::tensor::cpu
