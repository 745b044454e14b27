// What a sampler is given.
//
// A sampler is built from (plan, row, offset), which select its parameters. If it is `valid`,
// calling it with an Element gives that element's bit pattern. Sources that use one are compiled
// without floating-point contraction, so that every back end rounds alike.
#pragma once

#include "core/job.h"

namespace frazil::chacha {

// Further randomness for one element: its index is the counter, and state word 15 is `page`.
CHACHA_RARE void extra_block(const Plan& plan, u64 row, u64 index, u32 page, u32* out) {
  u32 state[kBlockWords], x[kBlockWords];
  plan.state(row, index, state);
  state[15] = page;
  block<OneLane>(state, plan.rounds, x);
  for (int i = 0; i < kBlockWords; ++i) out[i] = x[i];
}

struct Element {
  const Plan& plan;
  Type type;         // The plan's. A kernel that passes a constant loses the branches on it.
  const u32* block;  // The mapped block that the element falls in,
  int place;         // and which of that block's elements it is.
  u64 row;
  u64 index;   // In the stream.
  u64 offset;  // In the output.

  CHACHA_INLINE void extra(u32 page, u32* out) const { extra_block(plan, row, index, page, out); }
};

// The endless series of 128-bit attempts of an element that has a block to itself.
class Attempts {
 public:
  // `spare` is room for a block. It is no member, so that the rest can stay in registers.
  CHACHA_INLINE Attempts(const Element& element, u32* spare)
      : element_(element), spare_(spare), block_(element.block) {}

  CHACHA_INLINE void next() {
    ++number_;
    if (number_ && number_ % 4 == 0) {
      element_.extra(number_ / 4, spare_);
      block_ = spare_;
    }
  }

  // The attempt's first (0) or second (1) 64 bits.
  CHACHA_INLINE u64 half(int which) const { return join(block_ + place(which)); }

  // The 64 bits that follow them when they are read as the start of a real number.
  CHACHA_INLINE u64 tail(int which) const {
    u32 words[kBlockWords];
    element_.extra(0x80000000 | number_ / 4, words);
    return join(words + place(which));
  }

 private:
  CHACHA_INLINE int place(int which) const { return number_ % 4 * 4 + 2 * which; }

  const Element& element_;
  u32* spare_;
  const u32* block_;
  u32 number_ = ~u32{0};
};

}  // namespace frazil::chacha
