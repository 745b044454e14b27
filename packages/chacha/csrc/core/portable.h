// What lets one source serve g++, nvcc and hipcc.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
#define CHACHA_ANYWHERE __host__ __device__
#define CHACHA_UNROLL _Pragma("unroll")
#else
#define CHACHA_ANYWHERE
#define CHACHA_UNROLL _Pragma("GCC unroll 16")
#endif

// Always inlined, so the linker never sees a copy built for a wider instruction set.
#define CHACHA_INLINE CHACHA_ANYWHERE inline __attribute__((always_inline))
// A path too rare to deserve the registers that inlining would give it.
#define CHACHA_RARE CHACHA_ANYWHERE inline __attribute__((noinline))

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are stored as they lie in memory");

namespace frazil::chacha {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
__extension__ typedef __int128 i128;
__extension__ typedef unsigned __int128 u128;

template <class To, class From>
CHACHA_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
CHACHA_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

CHACHA_INLINE u64 join(const u32* words) { return words[0] | u64{words[1]} << 32; }

}  // namespace frazil::chacha
