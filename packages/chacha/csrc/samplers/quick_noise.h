// The usual case of noise.h's discrete_noise without branches, for vector lanes and GPU threads.
//
// It judges the four attempts of an element's first block in float32, and takes one float64
// logarithm for the attempt that succeeds. It gives NaN if none does, or if a comparison is too
// close for that precision: 4 times in 1000 for a wide Gaussian. The caller then runs
// discrete_noise. Any other answer is that of real arithmetic.
#pragma once

#include "core/maps.h"

namespace frazil::chacha {

class QuickNoise {
 public:
  CHACHA_INLINE explicit QuickNoise(double scale)
      : scale_(scale),
        reach_(0.5 - scale * 0x1p-44),
        narrow_(static_cast<float>(scale)),
        inverse_(1 / narrow_),
        margin_(kError + (is_wide() ? 0.7f * inverse_ : 0)) {}

  // Whether rounding the magnitude down hardly moves the chance of acceptance: by 0.61 / scale at
  // most. The margin then covers it, and -0 is left to the caller.
  CHACHA_INLINE bool is_wide() const { return scale_ >= 256; }

  // The halves of the number a, and the word whose lowest bit is the sign. A `high` of 0 is no
  // answer.
  struct Attempt {
    u32 low, high, sign;
    float lead;  // Of the attempt that it stopped at.
  };

  // The first attempt that succeeds. Word i of the block is block[i * kStride].
  template <bool kGaussian, bool kWide, int kStride = 1>
  CHACHA_INLINE Attempt choose(const u32* block) const {
    u32 low = 0, high = 0, sign = 0;
    float lead = 0;
    constexpr int kLast = kWide && !kGaussian ? 0 : 3;
    CHACHA_UNROLL
    for (int i = kLast; i >= 0; --i) {
      const u32* attempt = block + 4 * i * kStride;
      const u32 a0 = attempt[0], a1 = attempt[kStride], b0 = attempt[2 * kStride];
      const float its = acceptance_lead<kGaussian, kWide>(a1, b0, attempt[3 * kStride]);
      const bool stops = (i == kLast) | (its > -margin_);
      low = stops ? a0 : low, high = stops ? a1 : high;
      sign = stops ? b0 : sign, lead = stops ? its : lead;
    }
    return {low, lead > margin_ ? high : 0, sign, lead};
  }

  // Whether an Attempt's lead says that all four have failed, so that the next page decides.
  CHACHA_INLINE bool is_spent(float lead) const { return lead < -margin_; }

  CHACHA_INLINE double value(Attempt attempt) const {
    return signed_floor(negative_log(reduce(attempt.low, attempt.high)), attempt.sign);
  }

  // The three steps of `value` follow. A CPU gives each a loop of its own.

  // The number 2^exponent (1 + s) / (1 - s), where |s| < 0.172.
  struct Reduced {
    double s;
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
    i32 exponent;
#else
    double exponent;
#endif
  };

  // (high 2^32 + low) / 2^64.
  static CHACHA_INLINE Reduced reduce(u32 low, u32 high) {
    // Each word is the mantissa of a double: vectors before AVX-512 cannot convert 64 bits.
    const double upper = bit_cast<double>(0x4130000000000000 | high) - (0x1p20 + 0x1p-12);
    const u64 u = bit_cast<u64>(upper + bit_cast<double>(0x3f30000000000000 | low));
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
    const i32 exponent = static_cast<i32>(static_cast<u32>(u >> 32) - 0x3fe6a09e) >> 20;
    const double m = bit_cast<double>(u - (u64{static_cast<u32>(exponent) << 20} << 32));
    return {divide(m - 1, m + 1), exponent};
#else  // The same in 64-bit lanes alone, which spares a vector its shuffles.
    const u64 root = 0x3fe6a09e00000000, moved = u + (0x3ff0000000000000 - root);
    const double m = bit_cast<double>((moved & 0xfffffffffffff) + root);
    const double exponent = bit_cast<double>(0x4330000000000000 | moved >> 52) - (0x1p52 + 1023);
    return {divide(m - 1, m + 1), exponent};
#endif
  }

  // -ln x within 2^-45.5, if it is below 13. The series errs by 2^-46.3.
  static CHACHA_INLINE double negative_log(Reduced x) {
    const double z = x.s * x.s;
    double sum = -2.0 / 15;
    CHACHA_UNROLL
    for (int k = 13; k > 0; k -= 2) sum = mul_add(sum, z, -2.0 / k);
    return mul_add(x.exponent, -0.6931471805599453, x.s * sum);
  }

  // floor(scale length), negated if `sign_word` is odd; NaN if the length's error could change it.
  CHACHA_INLINE double signed_floor(double length, u32 sign_word) const {
    const double centred = mul_add(length, scale_, -0.5), y = (centred + 0x1.8p52) - 0x1.8p52;
    const double sign = bit_cast<double>(0x3ff0000000000000 | u64{sign_word} << 63);
    // Below 12.4, the unread tail of U moves the logarithm by less than 2^-46. -0 is no answer.
    const bool certain = (length < 12.4) & (fabs(centred - y) < reach_) & (y + sign >= 0);
    return certain ? y * sign : bit_cast<double>(u64{0x7ff8} << 48);
  }

  // exp(-(x - 1)² / 2) within 2^-18, where x = -ln(word / 2^32).
  static CHACHA_INLINE float wide_chance(u32 word) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
    return bell(rough_negative_log(word));
#else
    // One minimax rational function is a third of the work of a logarithm and an exponential.
    const float u = unit(word);
    constexpr float kAbove[] = {-0.901752717f, 3.81225764f, -0.0163920865f, 3.20247472e-5f,
                                -2.20310522e-8f};
    constexpr float kBelow[] = {1.43766693f, 0.324891383f, 0.0263613089f, 7.12768082e-4f,
                                6.25413448e-6f};
    float above = 0.0880046236f, below = u + 2.12710051f;
    CHACHA_UNROLL
    for (int i = 0; i < 5; ++i) {
      above = OneLane::mul_add(above, u, kAbove[i]);
      below = OneLane::mul_add(below, u, kBelow[i]);
    }
    return above * u / below;
#endif
  }

 private:
  // Twice the float32 error of a chance of acceptance, and of a logarithm below 8.
  static constexpr float kError = 0x1p-17f;

  // The chance of acceptance less V: positive if the attempt succeeds, and 0 if float32 cannot
  // tell.
  template <bool kGaussian, bool kWide>
  CHACHA_INLINE float acceptance_lead(u32 u, u32 sign, u32 v) const {
    if constexpr (kWide) {
      return kGaussian ? wide_chance(u) - unit(v) : 1;
    } else {
      const float length = rough_negative_log(u), real = narrow_ * lesser(length, 8.0f);
      const i32 whole = static_cast<i32>(real);
      const float y = static_cast<float>(whole), error = narrow_ * kError;
      const bool clear = (length < 8) & (real - y > error) & (real - y < 1 - error);
      const float lead = kGaussian ? bell(y * inverse_) - unit(v) : 1;
      const float unless_negative_zero = (whole | (~sign & 1)) == 0 ? -1 : lead;
      return clear ? unless_negative_zero : 0;
    }
  }

  static CHACHA_INLINE float unit(u32 word) {
#ifdef __CUDA_ARCH__
    return static_cast<float>(word) * 0x1p-32f;
#else
    return static_cast<float>(static_cast<i32>(word >> 1)) * 0x1p-31f;
#endif
  }

  // -ln(word / 2^32). For a word of 0 it is large or infinite.
  static CHACHA_INLINE float rough_negative_log(u32 word) {
#ifdef __CUDA_ARCH__
    float log2 = unit(word);
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(log2));
    return -0.693147181f * log2;
#else
    return 0.5f * Maps<OneLane>::radius_squared(unit(word));
#endif
  }

  // exp(-(x - 1)² / 2), within 2^-20.
  static CHACHA_INLINE float bell(float x) {
    float power = -0.721347520f * (x - 1) * (x - 1);
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
#else
    power = power > -40 ? power : -40;
    const float shifted = power + 0x1.8p23f, rest = power - (shifted - 0x1.8p23f);
    float sum = 1.54035304e-4f;  // The series of 2^rest.
    sum = OneLane::mul_add(OneLane::mul_add(sum, rest, 1.33335581e-3f), rest, 9.61812911e-3f);
    sum = OneLane::mul_add(OneLane::mul_add(sum, rest, 5.55041087e-2f), rest, 0.240226507f);
    sum = OneLane::mul_add(OneLane::mul_add(sum, rest, 0.693147181f), rest, 1);
    return bit_cast<float>(bit_cast<u32>(sum) + (bit_cast<u32>(shifted) << 23));
#endif
  }

  static CHACHA_INLINE double mul_add(double a, double b, double c) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__FP_FAST_FMA)
    return fma(a, b, c);
#else
    return a * b + c;
#endif
  }

  // For a divisor near 2, which spares a GPU its division's special cases.
  static CHACHA_INLINE double divide(double a, double b) {
#ifdef __CUDA_ARCH__
    double inverse;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(b));
    const double miss = fma(-b, inverse, 1.0);
    return a * fma(fma(miss, miss, miss), inverse, inverse);
#else
    return a / b;
#endif
  }

  double scale_, reach_;
  float narrow_, inverse_, margin_;
};

}  // namespace frazil::chacha
