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

  static CHACHA_INLINE Word add(Word a, Word b) { return a + b; }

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

// One line of the quarter round, p += q; r = (r ^ p) <<< N, in all four columns (Skew 0) or
// diagonals (Skew 1). P, Q and R are rows of the state. In this order the four chains overlap.
template <class Lanes, int Skew, int P, int Q, int R, int N, class W>
CHACHA_INLINE void mix(W* x) {
  CHACHA_UNROLL
  for (int i = 0; i < 4; ++i) {
    W& p = x[4 * P + (i + Skew * P) % 4];
    W& r = x[4 * R + (i + Skew * R) % 4];
    p = Lanes::add(p, x[4 * Q + (i + Skew * Q) % 4]);
    r = Lanes::template rotate<N>(r ^ p);
  }
}

template <class Lanes, int Skew, class W>
CHACHA_INLINE void one_round(W* x) {
  mix<Lanes, Skew, 0, 1, 3, 16>(x);
  mix<Lanes, Skew, 2, 3, 1, 12>(x);
  mix<Lanes, Skew, 0, 1, 3, 8>(x);
  mix<Lanes, Skew, 2, 3, 1, 7>(x);
}

template <class Lanes, class W>
CHACHA_INLINE void double_round(W* x) {
  one_round<Lanes, 0>(x);
  one_round<Lanes, 1>(x);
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
