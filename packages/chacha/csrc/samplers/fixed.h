// Numbers in [0, 2^32) with 192 fractional bits. They settle the comparisons that a double cannot,
// a few in a million at most, so they are written to be checked rather than to be fast.
#pragma once

#include "core/portable.h"

namespace frazil::chacha {

struct Fixed {
  static constexpr int kLimbs = 7;
  u32 limb[kLimbs] = {};  // Least significant first; the last is the integer part.

  static CHACHA_INLINE Fixed one() { return {{0, 0, 0, 0, 0, 0, 1}}; }

  // (high 2^64 + low + ½) / 2^128: the middle of the reals that begin with these bits.
  static CHACHA_INLINE Fixed fraction(u64 high, u64 low) {
    return {{0, 0x80000000, u32(low), u32(low >> 32), u32(high), u32(high >> 32), 0}};
  }

  // n / divisor, rounded down, for a normal 0 < divisor < 2^52 and a quotient below 2^32.
  static CHACHA_RARE Fixed ratio(u64 n, double divisor) {
    const u64 bits = bit_cast<u64>(divisor);
    const u64 mantissa = (bits << 12 >> 12) | u64{1} << 52;
    const int steps = 64 + 192 + 1075 - static_cast<int>(bits >> 52);
    Fixed q;
    u64 rest = 0;
    for (int step = 0; step < steps; ++step, n <<= 1) {
      rest = rest << 1 | n >> 63;
      const bool fits = rest >= mantissa;
      if (fits) rest -= mantissa;
      for (int i = kLimbs - 1; i > 0; --i) q.limb[i] = q.limb[i] << 1 | q.limb[i - 1] >> 31;
      q.limb[0] = q.limb[0] << 1 | fits;
    }
    return q;
  }

  CHACHA_INLINE bool operator<(const Fixed& other) const {
    bool less = false;
    for (int i = 0; i < kLimbs; ++i) {
      if (limb[i] != other.limb[i]) less = limb[i] < other.limb[i];
    }
    return less;
  }

  CHACHA_INLINE Fixed operator-(const Fixed& other) const {
    Fixed result;
    u64 borrow = 0;
    for (int i = 0; i < kLimbs; ++i) {
      const u64 difference = u64{limb[i]} - other.limb[i] - borrow;
      result.limb[i] = static_cast<u32>(difference);
      borrow = difference >> 63;
    }
    return result;
  }

  CHACHA_RARE Fixed operator*(const Fixed& other) const {
    u32 wide[2 * kLimbs] = {};
    for (int i = 0; i < kLimbs; ++i) {
      u64 carry = 0;
      for (int j = 0; j < kLimbs; ++j, carry >>= 32) {
        carry += u64{limb[i]} * other.limb[j] + wide[i + j];
        wide[i + j] = static_cast<u32>(carry);
      }
      wide[i + kLimbs] = static_cast<u32>(carry);
    }
    Fixed result;
    for (int i = 0; i < kLimbs; ++i) result.limb[i] = wide[i + kLimbs - 1];
    return result;
  }

  // For a divisor below 2^16, which keeps every division to 32 bits.
  CHACHA_RARE Fixed operator/(u32 divisor) const {
    Fixed result;
    u32 rest = 0;
    for (int i = kLimbs - 1; i >= 0; --i) {
      const u32 high = rest << 16 | limb[i] >> 16;
      const u32 low = high % divisor << 16 | (limb[i] & 0xffff);
      result.limb[i] = high / divisor << 16 | low / divisor;
      rest = low % divisor;
    }
    return result;
  }

  // exp(-x) within 2^-170: 20 terms of the series at x / 2^14 <= 2^-7, then 14 squarings.
  CHACHA_RARE Fixed exp_negative() const {
    if (limb[kLimbs - 1] >= 128) return {};
    const Fixed small = *this / (1 << 14);
    Fixed sum = one();
    for (u32 k = 20; k > 0; --k) sum = one() - small * sum / k;
    for (int i = 0; i < 14; ++i) sum = sum * sum;
    return sum;
  }
};

}  // namespace frazil::chacha
