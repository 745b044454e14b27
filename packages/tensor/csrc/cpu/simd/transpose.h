// Transposes a square of values in registers. Included as math.h is.
#pragma once

#include <utility>

#include "cpu/simd/math.h"

namespace frazil::tensor::cpu {
namespace {

// a[from], b[from], a[from + 1], b[from + 1] and so on.
template <int from, class Vector, int... lane>
FRAZIL_INLINE Vector interleaved(Vector a, Vector b, std::integer_sequence<int, lane...>) {
  constexpr int n = sizeof...(lane);
#ifdef __clang__
  return __builtin_shufflevector(a, b, (from + lane / 2 + lane % 2 * n)...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){(from + lane / 2 + lane % 2 * n)...});
#endif
}

// Interleaving the two halves of the rows, once for each bit of a lane's number, transposes them.
template <class Vector, int n>
FRAZIL_INLINE void transpose(Vector (&rows)[n]) {
  constexpr std::make_integer_sequence<int, n> lanes;
#pragma GCC unroll 4
  for (int bit = 1; bit < n; bit *= 2) {
    Vector next[n];
#pragma GCC unroll 8
    for (int i = 0; i < n / 2; ++i) {
      next[2 * i] = interleaved<0>(rows[i], rows[i + n / 2], lanes);
      next[2 * i + 1] = interleaved<n / 2>(rows[i], rows[i + n / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) rows[i] = next[i];
  }
}

}  // namespace
}  // namespace frazil::tensor::cpu
