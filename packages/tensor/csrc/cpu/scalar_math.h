// The CPU's scalar math functions (namespace m), which the expressions of elementwise.h call. They
// have internal linkage, for the reason given in loop_templates.h.
#pragma once

#include <cmath>
#include <complex>

namespace frazil::tensor::cpu {
namespace {

namespace m {
inline unsigned long long wide_product(unsigned a, unsigned b) { return 1ull * a * b; }

#define FRAZIL_COMPLEX(f)                \
  template <class T>                     \
  std::complex<T> f(std::complex<T> a) { \
    return std::f(a);                    \
  }
#define FRAZIL_UNARY(name)                                      \
  inline float name(float a) { return __builtin_##name##f(a); } \
  inline double name(double a) { return __builtin_##name(a); }
#define FRAZIL_BINARY(name)                                                 \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }
// clang-format off
FRAZIL_UNARY(floor) FRAZIL_UNARY(ceil) FRAZIL_UNARY(trunc) FRAZIL_UNARY(rint) FRAZIL_UNARY(sqrt)
FRAZIL_UNARY(exp) FRAZIL_UNARY(expm1) FRAZIL_UNARY(log) FRAZIL_UNARY(log1p) FRAZIL_UNARY(log2)
FRAZIL_UNARY(log10) FRAZIL_UNARY(sin) FRAZIL_UNARY(cos) FRAZIL_UNARY(tan) FRAZIL_UNARY(asin)
FRAZIL_UNARY(acos) FRAZIL_UNARY(atan) FRAZIL_UNARY(sinh) FRAZIL_UNARY(cosh) FRAZIL_UNARY(tanh)
FRAZIL_UNARY(asinh) FRAZIL_UNARY(acosh) FRAZIL_UNARY(atanh) FRAZIL_UNARY(erf) FRAZIL_UNARY(erfc)
FRAZIL_BINARY(copysign) FRAZIL_BINARY(hypot) FRAZIL_BINARY(fmod) FRAZIL_BINARY(pow)
FRAZIL_BINARY(atan2) FRAZIL_BINARY(nextafter) FRAZIL_UNARY(cbrt)
FRAZIL_COMPLEX(sqrt) FRAZIL_COMPLEX(exp) FRAZIL_COMPLEX(log) FRAZIL_COMPLEX(sin) FRAZIL_COMPLEX(cos)
FRAZIL_COMPLEX(tan) FRAZIL_COMPLEX(asin) FRAZIL_COMPLEX(acos) FRAZIL_COMPLEX(atan)
FRAZIL_COMPLEX(sinh) FRAZIL_COMPLEX(cosh) FRAZIL_COMPLEX(tanh) FRAZIL_COMPLEX(asinh)
FRAZIL_COMPLEX(acosh) FRAZIL_COMPLEX(atanh)
#undef FRAZIL_COMPLEX
#undef FRAZIL_UNARY
#undef FRAZIL_BINARY
    // clang-format on

    // Winitzki's approximation, good to 2e-3, then Halley's method. erfc keeps the tails accurate.
    inline double erfinv(double x) {
  const double a = copysign(x, 1.0);
  if (!(a < 1)) return a == 1 ? x * __builtin_inf() : __builtin_nan("");
  const double w = log1p(-a) + log1p(a), t = 4.330746750799873 + w / 2;
  double y = a < 1e-3 ? a * 0.886226925452758 : sqrt(sqrt(t * t - w / 0.147) - t);
  for (int i = 0; i < 3; ++i) {
    const double excess = a < 0.5 ? erf(y) - a : (1 - a) - erfc(y);
    y -= excess / (1.1283791670955126 * exp(-y * y) + y * excess);
  }
  return copysign(y, x);
}

// Plain lgamma writes the sign to a global, which threads would share.
inline double lgamma(double x) {
  int sign;
  return ::lgamma_r(x, &sign);
}

template <class T>
std::complex<T> complex(T real, T imag) {
  return {real, imag};
}
}  // namespace m

}  // namespace
}  // namespace frazil::tensor::cpu
