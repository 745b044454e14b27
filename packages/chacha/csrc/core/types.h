// Element types, and conversions that round alike on every back end.
#pragma once

#include "core/portable.h"

namespace frazil::chacha {

// `uint64_plus_one` stands for one more than is stored: a range may end at 2^64.
enum class Type : i32 {
  none,
  bool_,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  uint64_plus_one,
};

CHACHA_INLINE bool is_float(Type type) { return type >= Type::float16 && type <= Type::float64; }
CHACHA_INLINE bool is_signed(Type type) { return type >= Type::int8 && type <= Type::int64; }
CHACHA_INLINE bool is_unsigned(Type type) { return type >= Type::uint8 && type <= Type::uint64; }

CHACHA_INLINE constexpr int size_of(Type type) {
  // One hexadecimal digit for each Type, the first at the right.
  return 0x884228421842110 >> 4 * static_cast<int>(type) & 0xf;
}

CHACHA_INLINE u64 load(const void* array, u64 index, int size) {
  if (size == 4) return static_cast<const u32*>(array)[index];
  if (size == 8) return static_cast<const u64*>(array)[index];
  if (size == 2) return static_cast<const u16*>(array)[index];
  return static_cast<const u8*>(array)[index];
}

CHACHA_INLINE void store(void* array, u64 index, int size, u64 bits) {
  if (size == 4) {
    static_cast<u32*>(array)[index] = static_cast<u32>(bits);
  } else if (size == 1) {
    static_cast<u8*>(array)[index] = static_cast<u8>(bits);
  } else if (size == 2) {
    static_cast<u16*>(array)[index] = static_cast<u16>(bits);
  } else {
    static_cast<u64*>(array)[index] = bits;
  }
}

// The value of a float16, bfloat16 or float32 bit pattern.
CHACHA_INLINE float widen(u32 bits, Type type) {
  if (type == Type::float32) return bit_cast<float>(bits);
  if (type == Type::bfloat16) return bit_cast<float>(bits << 16);
  const u32 sign = (bits & 0x8000) << 16, size = bits & 0x7fff;
  if (size < 0x400) return bit_cast<float>(sign | bit_cast<u32>(size * 0x1p-24f));
  return bit_cast<float>(sign | ((size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000)));
}

// The nearest float16, bfloat16 or float32 bit pattern, ties to even.
CHACHA_INLINE u32 narrow(float value, Type type) {
  const u32 bits = bit_cast<u32>(value), size = bits & 0x7fffffff;
  if (type == Type::float32) return bits;
  if (size > 0x7f800000) return 0x7fff;
  if (type == Type::bfloat16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const u32 sign = bits >> 16 & 0x8000;
  // Adding ½ rounds to multiples of 2^-24, the spacing of float16's subnormals.
  if (size < 0x38800000) return sign | (bit_cast<u32>(bit_cast<float>(size) + 0.5f) - 0x3f000000);
  return sign | lesser<u32>((size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00);
}

// The float next below a finite one, as bit patterns of `size` bytes.
CHACHA_INLINE u64 step_down(u64 bits, int size) {
  const u64 sign = u64{1} << (8 * size - 1);
  return bits == 0 ? sign + 1 : bits & sign ? bits + 1 : bits - 1;
}

}  // namespace frazil::chacha
