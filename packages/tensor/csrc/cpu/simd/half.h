// The 16-bit floats, without branches so that loops over them are vectorised. Rounding is to the
// nearest, ties to even. Internal linkage, as in math.h.
#pragma once

#include <cstdint>

namespace frazil::tensor::cpu {
namespace {

inline uint32_t bits_of(float x) { return __builtin_bit_cast(uint32_t, x); }
inline float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

inline float from_bfloat16(uint16_t h) { return float_of(uint32_t{h} << 16); }

inline uint16_t to_bfloat16(float x) {
  const uint32_t bits = bits_of(x);
  return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_float16(uint16_t h) {
  const int32_t magnitude = h & 0x7fff;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
  const uint32_t subnormal = bits_of(static_cast<float>(magnitude) * 0x1p-24f);
  return float_of((magnitude < 0x400 ? subnormal : normal) | (h & 0x8000u) << 16);
}

inline uint16_t to_float16(float x) {
  const uint32_t magnitude = bits_of(x) & 0x7fffffff;
  const uint32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // The last place of 0.5 is float16's smallest step, so the addition does the rounding.
  const uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  const uint32_t finite = magnitude < 113u << 23 ? subnormal : normal;
  const uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return (magnitude < 143u << 23 ? finite : beyond) | (bits_of(x) >> 16 & 0x8000);
}

// Rounds to an odd last bit when inexact, after which a second rounding is as good as one.
inline float rounded_to_odd(double x) {
  const float nearest = static_cast<float>(x);
  if (nearest == x || x != x) return nearest;
  return float_of((bits_of(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(x))) | 1);
}

}  // namespace
}  // namespace frazil::tensor::cpu
