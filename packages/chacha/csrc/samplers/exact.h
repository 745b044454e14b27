// Samplers whose laws are exact: raw bits, integers in a range, and coin flips.
#pragma once

#include "samplers/element.h"

namespace frazil::chacha {

// Bits and child keys, where rows do not line up with blocks.
struct Copy {
  static constexpr Map kMap = Map::none;
  static constexpr bool valid = true;

  CHACHA_INLINE Copy(const Plan&, u64, u64) {}

  CHACHA_INLINE u64 operator()(const Element& e) const {
    const int byte = e.place * e.plan.size;
    return e.plan.size == 8 ? join(e.block + byte / 4) : e.block[byte / 4] >> 8 * (byte % 4);
  }
};

// The same for 32-bit elements alone, which lets a kernel keep the block in registers.
struct CopyWord : Copy {
  using Copy::Copy;

  CHACHA_INLINE u64 operator()(const Element& e) const { return e.block[e.place]; }
};

// Multiply and reject (Lemire 2019), on 64 bits whatever the type: a range gives the same values
// in every type that holds it.
struct Randint {
  static constexpr Map kMap = Map::none;
  u64 low, span;  // A span of 0 is 2^64.
  bool valid;

  CHACHA_INLINE Randint(const Plan& plan, u64 row, u64 offset) {
    const i128 begin = plan.params[0].integer(row, offset);
    const i128 end = plan.params[1].integer(row, offset);
    const i128 values = i128{1} << 8 * plan.size;
    const i128 least = is_signed(plan.type) ? -(values >> 1) : 0;
    valid = least <= begin && begin < end && end <= least + values;
    low = static_cast<u64>(begin);
    span = static_cast<u64>(end - begin);
  }

  static CHACHA_RARE u64 redraw(const Plan& plan, u64 row, u64 index, u64 span, u64 x) {
    const u64 surplus = (0 - span) % span;
    u32 words[kBlockWords];
    for (u32 n = 0; x * span < surplus; ++n) {
      if (n % 8 == 0) extra_block(plan, row, index, 1 + n / 8, words);
      x = join(words + 2 * (n % 8));
    }
    return x;
  }

  CHACHA_INLINE u64 operator()(const Element& e) const {
    u64 x = join(e.block + 2 * e.place);
    if (span == 0) return low + x;
    if (x * span < span) x = redraw(e.plan, e.row, e.index, span, x);
    return low + static_cast<u64>(u128{x} * span >> 64);
  }
};

// Whether a uniform real is below p. Its first 32 bits decide, but for one time in 2^32; then it
// is lengthened until it differs from p, however small p is.
struct Bernoulli {
  static constexpr Map kMap = Map::none;
  double p;
  u64 threshold = 0;
  bool valid;

  CHACHA_INLINE Bernoulli(const Plan& plan, u64 row, u64 offset)
      : p(plan.params[0].real(row, offset)), valid(p >= 0 && p <= 1) {
    if (valid) threshold = static_cast<i64>(p * 0x1p32);
  }

  static CHACHA_RARE bool break_tie(const Plan& plan, u64 row, u64 index, double rest) {
    u32 words[kBlockWords];
    for (u32 n = 0; rest > 0; ++n) {
      if (n % kBlockWords == 0) extra_block(plan, row, index, 1 + n / kBlockWords, words);
      rest *= 0x1p32;
      const u32 digit = static_cast<u32>(rest), word = words[n % kBlockWords];
      if (word != digit) return word < digit;
      rest -= digit;
    }
    return false;
  }

  CHACHA_INLINE u64 operator()(const Element& e) const {
    const u32 word = e.block[e.place];
    if (word == threshold) return break_tie(e.plan, e.row, e.index, p * 0x1p32 - word);
    return word < threshold;
  }
};

}  // namespace frazil::chacha
