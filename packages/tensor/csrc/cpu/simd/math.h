// Elementary functions on vectors of float32, within a few units in the last place.
//
// Included only by sources built once per instruction set. Everything has internal linkage, or the
// linker could pick an AVX-512 copy of a function for a caller on an older processor.
#pragma once

#include <cstddef>
#include <cstdint>

#if FRAZIL_SIMD_BYTES >= 32
// GCC 12 takes the operands that its own intrinsics leave undefined for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

namespace frazil::tensor::cpu {
namespace {

constexpr int kVectorBytes = FRAZIL_SIMD_BYTES;
constexpr int kLanes = kVectorBytes / 4;

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Words = uint32_t __attribute__((vector_size(kVectorBytes)));

#define FRAZIL_INLINE inline __attribute__((always_inline))

constexpr float kInfinity = __builtin_inff();
constexpr uint32_t kSignBit = 0x80000000u;
// ln 2 in two parts; the first has few enough bits that its product with an exponent is exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
// Adding this rounds a small float to an integer, which then stands in the low bits of the sum.
constexpr float kRounder = 12582912.0f;

FRAZIL_INLINE Floats splat(float x) { return x - Floats{}; }
FRAZIL_INLINE Floats load(const float* p) {
  Floats v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}
FRAZIL_INLINE void store(float* p, Floats v) { __builtin_memcpy(p, &v, sizeof v); }
FRAZIL_INLINE Floats vabs(Floats x) { return (Floats)((Words)x & ~kSignBit); }
FRAZIL_INLINE Floats with_sign_of(Floats magnitude, Floats x) {
  return (Floats)((Words)magnitude | ((Words)x & kSignBit));
}
// Both bounds let NaN through.
FRAZIL_INLINE Floats at_most(Floats x, float bound) { return bound < x ? splat(bound) : x; }
FRAZIL_INLINE Floats at_least(Floats x, float bound) { return bound > x ? splat(bound) : x; }
FRAZIL_INLINE Floats power_of_two(Ints n) { return (Floats)((Words)(n + 127) << 23); }

// Coefficients run from the constant term up.
FRAZIL_INLINE Floats polynomial(Floats, float c) { return splat(c); }
template <class... Rest>
FRAZIL_INLINE Floats polynomial(Floats x, float c, Rest... rest) {
  return polynomial(x, rest...) * x + c;
}

// Writes x as n ln 2 + r with |r| <= ln 2 / 2, and returns exp(r) - 1.
FRAZIL_INLINE Floats exp_reduced(Floats x, Ints& n) {
  const Floats rounded = x * 1.44269504f + kRounder;
  const Floats k = rounded - kRounder;
  n = (Ints)((Words)rounded - (Words)splat(kRounder));
  const Floats r = (x - k * kLn2High) - k * kLn2Low;
  return r + r * r * polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f);
}

FRAZIL_INLINE Floats vexp(Floats x) {
  // Masked scores are -inf, and a product that underflows is slow, so those lanes compute exp(0).
  const Ints vanishes = x < -104.0f;
  Ints n;
  const Floats m = exp_reduced(vanishes ? Floats{} : at_most(x, 89.0f), n) + 1.0f;
#if FRAZIL_SIMD_BYTES == 64
  const Floats y = _mm512_scalef_ps(m, __builtin_convertvector(n, Floats));
#else
  // Two factors reach both the subnormals and infinity.
  const Floats y = m * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
#endif
  return vanishes ? Floats{} : y;
}

FRAZIL_INLINE Floats vexpm1(Floats x) {
  Ints n;
  const Floats m = exp_reduced(at_least(at_most(x, 89.0f), -20.0f), n);
  const Floats half = power_of_two(n - 1);
  return n == 0 ? (x == 0.0f ? x : m) : (half * m + (half - 0.5f)) * 2.0f;
}

FRAZIL_INLINE Floats vlog(Floats x) {
  const Ints tiny = x < 1.17549435e-38f;
  // x = 2^e (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)); log(1 + f) = 2 atanh(f / (2 + f)).
  const Words shifted = (Words)(tiny ? x * 8388608.0f : x) - 0x3f3504f3u;
  const Floats e = __builtin_convertvector(((Ints)shifted >> 23) - (tiny & 23), Floats);
  const Floats f = (Floats)((shifted & 0x007fffffu) + 0x3f3504f3u) - 1.0f;
  const Floats s = f / (2.0f + f), z = s * s;
  const Floats tail = z * polynomial(z, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f);
  const Floats y = (f - (s * (f - tail) - e * kLn2Low)) + e * kLn2High;
  const Floats outside = x == 0.0f ? splat(-kInfinity) : splat(__builtin_nanf(""));
  return x > 0.0f ? (x == kInfinity ? x : y) : outside;
}

FRAZIL_INLINE Floats vlog1p(Floats x) {
  // The quotient cancels the error of rounding 1 + x.
  const Floats u = x + 1.0f;
  return (u == 1.0f) | (x == kInfinity) ? x : vlog(u) * (x / (u - 1.0f));
}

FRAZIL_INLINE Floats vtanh(Floats x) {
  Ints n;
  const Floats m = exp_reduced(2.0f * at_most(vabs(x), 10.0f), n);
  const Floats scale = power_of_two(n), e = scale * m + (scale - 1.0f);
  return with_sign_of(e / (e + 2.0f), x);
}

FRAZIL_INLINE Floats vsigmoid(Floats x) {
  const Floats e = vexp(-vabs(x));
  return (x < 0.0f ? e : splat(1.0f)) / (1.0f + e);
}

// Fits of erf(a) / a - 1 in a^2 on [0, 1], and of the fourth root of erfc(a) in a - 1 on [1, 4].
// Past 4, erf rounds to 1.
FRAZIL_INLINE Floats verf(Floats x) {
  const Floats a = at_most(vabs(x), 4.0f);
  const Floats near =
      a + a * polynomial(a * a, 0.128379166f, -0.37612626f, 0.112835974f, -0.0268543288f,
                         0.00518931216f, -0.000801885501f, 7.88249745e-05f);
  const Floats root =
      polynomial(a - 1.0f, 0.629769564f, -0.415488303f, 0.00436594384f, 0.0505842529f,
                 -0.00315330201f, -0.0062531135f, 0.001860291f, -0.000163287943f);
  const Floats square = root * root, far = 1.0f - square * square;
  return with_sign_of(a < 1.0f ? near : far, x);
}

// Fits of erfinv(x) / x in w = -log(1 - x^2), the variable of Giles (2010), and in its root.
FRAZIL_INLINE Floats verfinv(Floats x) {
  const Floats w = -vlog((1.0f - x) * (1.0f + x));
  Floats root;
  for (int i = 0; i < kLanes; ++i) root[i] = __builtin_sqrtf(w[i]);
  const Floats near = polynomial(
      w - 2.5f, 1.50140941f, 0.24664028f, -0.00417738827f, -0.00125272525f, 0.000218345886f,
      -4.97306974e-06f, -3.46309298e-06f, 4.68266961e-07f, 2.32647999e-08f, -8.94141383e-09f);
  const Floats far = polynomial(root - 3.0f, 2.83297682f, 1.00167513f, 0.00944582094f,
                                -0.00763948634f, 0.00568204932f, -0.00358626712f, 0.0014988163f,
                                -7.87915269e-05f, -0.000321172003f, 0.000130970293f);
  return x * (w < 5.0f ? near : w == kInfinity ? w : far);
}

// sin(x + quarter_turns pi / 2), for |x| <= kTrigLimit. The reduction is done in float64.
constexpr float kTrigLimit = 1e5f;
FRAZIL_INLINE Floats vsin_shifted(Floats x, uint32_t quarter_turns) {
  using Wide = double __attribute__((vector_size(2 * kVectorBytes)));
  const Floats rounded = x * 0.636619772f + kRounder;
  const Words quadrant = (Words)rounded + quarter_turns;
  const Wide k = __builtin_convertvector(rounded - kRounder, Wide);
  const Floats r = __builtin_convertvector(
      (__builtin_convertvector(x, Wide) - k * 1.5707963267341256) - k * 6.077100506506192e-11,
      Floats);
  const Floats z = r * r;
  const Floats sine = r + r * z * polynomial(z, -1 / 6.f, 1 / 120.f, -1 / 5040.f, 1 / 362880.f);
  const Floats cosine =
      polynomial(z, 1.f, -1 / 2.f, 1 / 24.f, -1 / 720.f, 1 / 40320.f, -1 / 3628800.f);
  const Floats y = (quadrant & 1u) != 0u ? cosine : (x == 0.0f ? x : sine);
  return (Floats)((Words)y ^ ((quadrant & 2u) << 30));
}

}  // namespace
}  // namespace frazil::tensor::cpu
