// The GEMM micro-kernel and the packing routine of panels.h, built once per instruction set.
#include "cpu/panels.h"

#include "cpu/simd/transpose.h"

namespace frazil::tensor::cpu {
namespace {

// With a row of the panel and one repeated element, the sums fill the registers: 32 or 16.
constexpr int kVectors = kVectorBytes == 64 ? 4 : 2, kWidth = kVectors * kLanes;

template <bool pairs>
FRAZIL_INLINE void add_product(Floats& sum, Floats a, Floats b) {
  if constexpr (pairs) {
#if FRAZIL_SIMD_BYTES == 64
    // The intrinsic would need a copy of this file for one more instruction set.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
  } else {
    sum += a * b;
  }
}

template <bool pairs, int vectors>
void multiply_whole(const Tile& t) {
  Floats sums[kTileRows][vectors] = {};
#pragma GCC unroll 8
  for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < vectors * kLanes; j += 16) __builtin_prefetch(t.c + i * t.pitch + j, 1);
  }
  const float* b = t.panel;
  const int64_t step = t.step, end = t.run * step;
  for (const float* const* runs = t.runs; runs != t.runs + t.taps * kTileRows; runs += kTileRows) {
#pragma GCC unroll 4
    for (int64_t k = 0; k != end; k += step, b += kWidth) {
      Floats row[vectors];
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) row[j] = load(b + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kTileRows; ++i) {
        const Floats a = (Floats)(Words{} + __builtin_bit_cast(uint32_t, runs[i][k]));
#pragma GCC unroll 4
        for (int j = 0; j < vectors; ++j) add_product<pairs>(sums[i][j], a, row[j]);
      }
    }
  }
  const float* start = t.start;
  float* c = t.c;
  const int64_t start_pitch = t.start_pitch, pitch = t.pitch;
#pragma GCC unroll 8
  for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      if (start) sums[i][j] += load(start + i * start_pitch + j * kLanes);
      store(c + i * pitch + j * kLanes, sums[i][j]);
    }
  }
}

template <bool pairs, int vectors = kVectors>
void multiply(const Tile& t) {
  if constexpr (vectors > 1) {
    if (t.columns <= (vectors - 1) * kLanes) return multiply<pairs, vectors - 1>(t);
  }
  if (t.rows == kTileRows && t.columns == vectors * kLanes)
    return multiply_whole<pairs, vectors>(t);
  float spare[kTileRows * kWidth];
  Tile whole = t;
  whole.start = nullptr;
  whole.c = spare;
  whole.pitch = kWidth;
  multiply_whole<pairs, vectors>(whole);
  for (int i = 0; i < t.rows; ++i) {
    float *sums = spare + i * kWidth, *c = t.c + i * t.pitch;
    for (int j = 0; t.start && j < t.columns; ++j) sums[j] += t.start[i * t.start_pitch + j];
    for (int j = 0; j < t.columns; ++j) c[j] = sums[j];
  }
}

void pack(float* panels, const float* b, int64_t pitch, bool transposed, int64_t depth,
          int64_t columns, const int* place) {
  const auto at = [&](int64_t k, int64_t j) {
    return panels + j / kWidth * kWidth * depth + place[k] * kWidth + j % kWidth;
  };
  const auto pack_slowly = [&](int64_t k, int64_t j) {
    float* to = at(k, j);
    for (int64_t i = j; i < j + kLanes; ++i) {
      *to++ = i < columns ? b[transposed ? i * pitch + k : k * pitch + i] : 0;
    }
  };
  const int64_t whole = columns / kLanes * kLanes;
  for (int64_t k = 0; !transposed && k < depth; ++k) {
    for (int64_t j = 0; j < whole; j += kLanes) {
      __builtin_prefetch(b + (k + 8) * pitch + j);
      store(at(k, j), load(b + k * pitch + j));
    }
  }
  for (int64_t j = 0; transposed && j < whole; j += kLanes) {
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      Floats rows[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        __builtin_prefetch(b + (j + i + kLanes) * pitch + k, 0, 2);
        rows[i] = load(b + (j + i) * pitch + k);
      }
      transpose(rows);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(at(k + i, j), rows[i]);
    }
    for (; k < depth; ++k) pack_slowly(k, j);
  }
  for (int64_t k = 0; whole < columns && k < depth; ++k) pack_slowly(k, whole);
}

}  // namespace

namespace FRAZIL_SIMD {

const PanelKernels* panel_kernels() {
  if constexpr (kVectorBytes >= 32) {
    static constexpr PanelKernels kernels{kWidth, multiply<false>, pack};
    return &kernels;
  }
  return nullptr;
}

const PanelKernels* pair_kernels() {
#if FRAZIL_SIMD_BYTES == 64
  // Only AMD's processors issue this instruction as often as a multiply-add.
  static constexpr PanelKernels kernels{kWidth, multiply<true>, pack};
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16")) return &kernels;
#endif
  return nullptr;
}

}  // namespace FRAZIL_SIMD
}  // namespace frazil::tensor::cpu
