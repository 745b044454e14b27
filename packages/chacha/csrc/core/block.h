// The ChaCha block function, over any `Lanes`: a word is one u32 or a vector of them.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace frazil::chacha {

inline constexpr int kBlockWords = 16;
inline constexpr int kBlockBytes = 64;

// One block at a time: the generic CPU path, and each GPU thread.
struct OneLane {
  using Word = u32;
  using Float = float;

  template <int N>
  static CHACHA_INLINE Word rotate(Word x) {
    return x << N | x >> (32 - N);
  }
  static CHACHA_INLINE Float splat(float x) { return x; }
  static CHACHA_INLINE Float from_unsigned(Word x) { return static_cast<float>(x); }
  static CHACHA_INLINE Float from_signed(Word x) { return static_cast<float>(static_cast<i32>(x)); }
  static CHACHA_INLINE Float abs(Float x) { return __builtin_fabsf(x); }

  static CHACHA_INLINE Float mul_add(Float a, Float b, Float c) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__FP_FAST_FMAF)
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
  }

  static CHACHA_INLINE Float sqrt(Float x) {
#ifdef __CUDA_ARCH__
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return __builtin_sqrtf(x);
#endif
  }
};

template <class Lanes, class W>
CHACHA_INLINE void quarter_round(W& a, W& b, W& c, W& d) {
  a += b, d = Lanes::template rotate<16>(d ^ a);
  c += d, b = Lanes::template rotate<12>(b ^ c);
  a += b, d = Lanes::template rotate<8>(d ^ a);
  c += d, b = Lanes::template rotate<7>(b ^ c);
}

template <class Lanes, class W>
CHACHA_INLINE void double_round(W* x) {
  quarter_round<Lanes>(x[0], x[4], x[8], x[12]);
  quarter_round<Lanes>(x[1], x[5], x[9], x[13]);
  quarter_round<Lanes>(x[2], x[6], x[10], x[14]);
  quarter_round<Lanes>(x[3], x[7], x[11], x[15]);
  quarter_round<Lanes>(x[0], x[5], x[10], x[15]);
  quarter_round<Lanes>(x[1], x[6], x[11], x[12]);
  quarter_round<Lanes>(x[2], x[7], x[8], x[13]);
  quarter_round<Lanes>(x[3], x[4], x[9], x[14]);
}

// The first double round stands outside the loop. In a caller that varies only word 12, three of
// its columns are then loop invariants, which the compiler hoists: 4% of ChaCha20's work.
template <class Lanes, class W>
CHACHA_INLINE void block(const W* state, int rounds, W* x) {
  CHACHA_UNROLL
  for (int i = 0; i < kBlockWords; ++i) x[i] = state[i];
  double_round<Lanes>(x);
  for (int done = 2; done < rounds; done += 2) double_round<Lanes>(x);
  CHACHA_UNROLL
  for (int i = 0; i < kBlockWords; ++i) x[i] += state[i];
}

}  // namespace frazil::chacha
