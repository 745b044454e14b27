// The vector operations of the instruction set being compiled: one block in each lane.
#pragma once

#include <utility>

#include "core/block.h"

#if FRAZIL_SIMD_BYTES > 4 && defined(__x86_64__)
#include <immintrin.h>
#elif FRAZIL_SIMD_BYTES > 4 && defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace frazil::chacha::cpu::FRAZIL_SIMD {

inline constexpr int kLanes = FRAZIL_SIMD_BYTES / 4;
inline constexpr int kKeyBytes = 32;

#if FRAZIL_SIMD_BYTES == 4

struct Lanes : OneLane {
  static CHACHA_INLINE Word numbers() { return 0; }
  static CHACHA_INLINE void store(const Word* x, u8* out) { std::memcpy(out, x, kBlockBytes); }
  static CHACHA_INLINE void store_halves(const Word* x, u8* out) { std::memcpy(out, x, kKeyBytes); }
};

#else

struct Lanes {
  typedef u32 Word __attribute__((vector_size(FRAZIL_SIMD_BYTES)));
  typedef i32 Signed __attribute__((vector_size(FRAZIL_SIMD_BYTES)));
  typedef float Float __attribute__((vector_size(FRAZIL_SIMD_BYTES)));
  typedef u16 Halves __attribute__((vector_size(FRAZIL_SIMD_BYTES)));
  typedef u8 Bytes __attribute__((vector_size(FRAZIL_SIMD_BYTES)));

  // Element i of the result is element Pattern::at(i) of a followed by b.
  template <class Pattern, class V, int... I>
  static CHACHA_INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pattern::at(I)...);
#else
    return __builtin_shuffle(a, b, V{Pattern::at(I)...});
#endif
  }

  template <class Pattern, class V>
  static CHACHA_INLINE V shuffle(V a, V b) {
    return shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
  }

  // Rotates each group of `Group` elements by one.
  template <int Group>
  struct Turn {
    static constexpr int at(int i) { return i - i % Group + (i + Group - 1) % Group; }
  };

  // AVX-512 has a rotation. Elsewhere, one shuffle beats two shifts and an or.
  template <int N>
  static CHACHA_INLINE Word rotate(Word x) {
#ifndef __AVX512F__
    if constexpr (N == 16) return Word(shuffle<Turn<2> >(Halves(x), Halves(x)));
#if defined(__SSSE3__) || defined(__aarch64__)
    if constexpr (N == 8) return Word(shuffle<Turn<4> >(Bytes(x), Bytes(x)));
#endif
#endif
#ifdef __aarch64__
    return vsriq_n_u32(x << N, x, 32 - N);
#else
    return x << N | x >> (32 - N);
#endif
  }

  static CHACHA_INLINE Word add(Word a, Word b) { return a + b; }
  static CHACHA_INLINE Float splat(float x) { return x - Float{}; }
  static CHACHA_INLINE Float from_unsigned(Word x) { return __builtin_convertvector(x, Float); }
  static CHACHA_INLINE Float from_signed(Word x) {
    return __builtin_convertvector(Signed(x), Float);
  }
  static CHACHA_INLINE Float abs(Float x) { return Float(Word(x) & 0x7fffffff); }

  static CHACHA_INLINE Float mul_add(Float a, Float b, Float c) {
#if FRAZIL_SIMD_BYTES == 64
    return _mm512_fmadd_ps(a, b, c);
#elif FRAZIL_SIMD_BYTES == 32
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
  }

  static CHACHA_INLINE Float sqrt(Float x) {
#if FRAZIL_SIMD_BYTES == 64
    return _mm512_maskz_sqrt_ps(0xffff, x);  // GCC 12 warns about the unmasked form.
#elif FRAZIL_SIMD_BYTES == 32
    return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
    return _mm_sqrt_ps(x);
#elif defined(__aarch64__)
    return vsqrtq_f32(x);
#else
    for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
    return x;
#endif
  }

  static CHACHA_INLINE Word numbers() {
    Word x{};
    for (int i = 0; i < kLanes; ++i) x[i] = i;
    return x;
  }

  // Within each 128 bits, alternate runs of `Run` words from the low or high halves of a and b.
  template <int Run, int High>
  struct Unpack {
    static constexpr int at(int i) {
      return i / 4 * 4 + 2 * High + (Run == 1 ? i % 4 / 2 : i % 2) + i / Run % 2 * kLanes;
    }
  };

  // The even or odd 128-bit parts of a, then those of b.
  template <int Odd>
  struct Deal {
    static constexpr int at(int i) { return (i / 4 * 2 + Odd) * 4 + i % 4; }
  };

  template <int Gap>
  static CHACHA_INLINE void deal(Word* y) {
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) {
      if (i & Gap) continue;
      const Word a = y[i], b = y[i + Gap];
      y[i] = shuffle<Deal<0> >(a, b);
      y[i + Gap] = shuffle<Deal<1> >(a, b);
    }
  }

  // Transposes each four of `Count` words within each 128 bits.
  template <int Count>
  static CHACHA_INLINE void unpack(const Word* x, Word* y) {
    CHACHA_UNROLL
    for (int i = 0; i < Count; i += 4) {
      const Word a = shuffle<Unpack<1, 0> >(x[i], x[i + 1]);
      const Word b = shuffle<Unpack<1, 1> >(x[i], x[i + 1]);
      const Word c = shuffle<Unpack<1, 0> >(x[i + 2], x[i + 3]);
      const Word d = shuffle<Unpack<1, 1> >(x[i + 2], x[i + 3]);
      y[i] = shuffle<Unpack<2, 0> >(a, c), y[i + 1] = shuffle<Unpack<2, 1> >(a, c);
      y[i + 2] = shuffle<Unpack<2, 0> >(b, d), y[i + 3] = shuffle<Unpack<2, 1> >(b, d);
    }
  }

  // Transposes 16 words of kLanes blocks, and writes the blocks one after another.
  static CHACHA_INLINE void store(const Word* x, u8* out) {
    Word y[kBlockWords];
    unpack<kBlockWords>(x, y);
    if constexpr (kLanes >= 8) deal<4>(y);
    if constexpr (kLanes == 16) deal<8>(y);
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) {
      std::memcpy(out + i % kLanes * kBlockBytes + i / kLanes * sizeof(Word), y + i, sizeof(Word));
    }
  }

  // The same for the first eight words of each block. Stores of 128 bits finish the transposition.
  static CHACHA_INLINE void store_halves(const Word* x, u8* out) {
    Word y[8];
    unpack<8>(x, y);
    CHACHA_UNROLL
    for (int block = 0; block < kLanes; ++block) {
      CHACHA_UNROLL
      for (int half = 0; half < 2; ++half) {
        const u8* part = reinterpret_cast<const u8*>(y + block % 4 + 4 * half) + block / 4 * 16;
        std::memcpy(out + block * kKeyBytes + 16 * half, part, 16);
      }
    }
  }
};

#endif

}  // namespace frazil::chacha::cpu::FRAZIL_SIMD
