// Transposes a square of 32-bit values in registers. Included as math.h is.
#pragma once

#include <utility>

#include "cpu/simd/math.h"

namespace frazil::tensor::cpu {
namespace {

// a[from], b[from], a[from + 1], b[from + 1] and so on.
template <int from, int... lane>
FRAZIL_INLINE Floats interleaved(Floats a, Floats b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (from + lane / 2 + lane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Ints{(from + lane / 2 + lane % 2 * kLanes)...});
#endif
}

// Interleaving the two halves of the rows, once for each bit of a lane's number, transposes them.
FRAZIL_INLINE void transpose(Floats (&rows)[kLanes]) {
  constexpr std::make_integer_sequence<int, kLanes> lanes;
#pragma GCC unroll 4
  for (int bit = 1; bit < kLanes; bit *= 2) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = interleaved<0>(rows[i], rows[i + kLanes / 2], lanes);
      next[2 * i + 1] = interleaved<kLanes / 2>(rows[i], rows[i + kLanes / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

}  // namespace
}  // namespace frazil::tensor::cpu
