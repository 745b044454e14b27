// Operations on vectors for which compilers do not find x86's instruction. Included as math.h is.
#pragma once

#include "cpu/simd/math.h"

namespace frazil::tensor::cpu {
namespace {

using Longs = uint64_t __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));

template <class T, int bytes>
struct Lanes {
  typedef T Vector __attribute__((vector_size(bytes)));
};

template <class Vector>
FRAZIL_INLINE Vector load_as(const void* p) {
  Vector v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}
template <class Vector>
FRAZIL_INLINE void store_as(void* p, Vector v) {
  __builtin_memcpy(p, &v, sizeof v);
}

FRAZIL_INLINE Ints lane_numbers() {
  static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<Ints>(kNumbers);
}

// A byte for each lane.
FRAZIL_INLINE Ints load_bytes(const uint8_t* p) {
#if FRAZIL_SIMD_BYTES == 64
  return (Ints)_mm512_cvtepu8_epi32(load_as<__m128i>(p));
#elif FRAZIL_SIMD_BYTES == 32
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_as<int64_t>(p)));
#else
  return Ints{p[0], p[1], p[2], p[3]};
#endif
}

// Each lane is from 0 to 255.
FRAZIL_INLINE void store_bytes(uint8_t* p, Ints x) {
#if FRAZIL_SIMD_BYTES == 32
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  store_as(p, _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
#else
  store_as(p, __builtin_convertvector(x, Lanes<uint8_t, kLanes>::Vector));
#endif
}

// The low 32 bits of each lane, times `factor`.
FRAZIL_INLINE Longs low_product(Longs x, uint32_t factor) {
#if FRAZIL_SIMD_BYTES == 64
  return (Longs)_mm512_maskz_mul_epu32(0xff, (__m512i)x, _mm512_set1_epi64(factor));
#elif FRAZIL_SIMD_BYTES == 32
  return (Longs)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#else
  return (x & 0xffffffff) * uint64_t{factor};
#endif
}

// The first half of the lanes, or the second, in float64.
template <int half>
FRAZIL_INLINE Doubles widened(Floats x) {
#if FRAZIL_SIMD_BYTES == 64
  return _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, x, half));
#elif FRAZIL_SIMD_BYTES == 32
  return _mm256_cvtps_pd(_mm256_extractf128_ps(x, half));
#else
  return Doubles{x[2 * half], x[2 * half + 1]};
#endif
}

FRAZIL_INLINE Doubles load_widened(const float* p) {
#if FRAZIL_SIMD_BYTES == 64
  return _mm512_maskz_cvtps_pd(0xff, load_as<__m256>(p));
#elif FRAZIL_SIMD_BYTES == 32
  return _mm256_cvtps_pd(load_as<__m128>(p));
#else
  return Doubles{p[0], p[1]};
#endif
}

// Joins the lanes, pair by pair.
template <class T, int bytes = kVectorBytes, class Vector, class Join>
FRAZIL_INLINE T across_lanes(Vector v, const Join& join) {
  if constexpr (bytes == 2 * sizeof(T)) {
    return join(v[0], v[1]);
  } else {
    typedef T Half __attribute__((vector_size(bytes / 2)));
    const char* halves = reinterpret_cast<const char*>(&v);
    return across_lanes<T, bytes / 2>(
        join(load_as<Half>(halves), load_as<Half>(halves + bytes / 2)), join);
  }
}

template <class T, class Vector>
FRAZIL_INLINE T sum_of_lanes(Vector v) {
  return across_lanes<T>(v, [](auto a, auto b) { return a + b; });
}

}  // namespace
}  // namespace frazil::tensor::cpu
