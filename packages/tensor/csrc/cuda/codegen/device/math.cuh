// The math functions (namespace m) that the expressions of kernel/elementwise.h call.

namespace m {

#define UNARY(name)                                 \
  inline float name(float x) { return name##f(x); } \
  inline double name(double x) { return ::name(x); }
#define BINARY(name)                                            \
  inline float name(float x, float y) { return name##f(x, y); } \
  inline double name(double x, double y) { return ::name(x, y); }

// clang-format off
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log)
UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
UNARY(erfc) UNARY(erfinv) UNARY(cbrt) UNARY(lgamma)
BINARY(atan2) BINARY(copysign) BINARY(nextafter) BINARY(fmod) BINARY(pow)

template <class R> inline Complex<R> complex(R re, R im) { return {re, im}; }
// clang-format on

// As a product of 64-bit numbers, it would be followed by an addition of zero.
inline u64 wide_product(unsigned x, unsigned y) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(x), "r"(y));
  return product;
}

// CUDA's last bit may be off, which next to the largest number overflows.
template <class R>
inline R hypot(R x, R y) {
  const R big = fmax(fabs(x), fabs(y));
  if (fmin(fabs(x), fabs(y)) < big * R(0x1p-27)) return big;
  if constexpr (kSame<R, float>) return hypotf(x, y);
  return ::hypot(double(x), double(y));
}

}  // namespace m
