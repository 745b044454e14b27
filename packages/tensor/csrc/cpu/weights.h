// Products of a few vectors with the rows of a weight, as in generation. They take as long as
// reading the weight does, so it is read once, as it is stored, and converted in registers.
#pragma once

#include "frazil/simd.h"
#include "kernel/dtype.h"

namespace frazil::tensor::cpu {

// The most vectors for which this beats packing the weight for a GEMM.
constexpr int64_t kFewVectors = 8;
// A quantised group must be a multiple of this many values.
constexpr int64_t kGroupUnit = 32;

struct WeightRows {
  DType dtype;  // float32, float16, bfloat16, or that of the levels of kernel/quantized.h.
  const char* data;
  int64_t pitch;  // In bytes.
  int64_t count, depth;
  // Of quantised rows, both (count, groups) and row major.
  const float *scales = nullptr, *offsets = nullptr;
  int64_t groups = 0;

  WeightRows part(int64_t first, int64_t rows) const {
    const int64_t skipped = first * groups;
    return {dtype, data + first * pitch, pitch, rows, depth, scales + skipped, offsets + skipped,
            groups};
  }
};

// y[i, j] = bias[j] + x[i] . weight[j], for `vectors` rows of x. `bias` may be null.
FRAZIL_SIMD_DECLARE(void multiply_rows(const WeightRows& weight, const float* x, int64_t x_pitch,
                                       int64_t vectors, const float* bias, float* y,
                                       int64_t y_pitch);)

// The same for floats that are stored the other way: y[i] = bias + the sum of x[i, j] * weight[j].
FRAZIL_SIMD_DECLARE(void combine_rows(const WeightRows& weight, const float* x, int64_t x_pitch,
                                      int64_t vectors, const float* bias, float* y,
                                      int64_t y_pitch);)

// Writes a quantised weight's values, row major.
FRAZIL_SIMD_DECLARE(void unpack_rows(const WeightRows& weight, float* values);)

}  // namespace frazil::tensor::cpu
