// The loops of kernel/max_pooling.h, in float32.
#pragma once

#include <cstdint>

#include "frazil/simd.h"

namespace frazil::tensor::cpu {

constexpr int64_t kShortestPooledLine = 16;

// Contiguous lines, such as the channels of neighbouring pixels.
struct PooledLines {
  const float* source;
  uint8_t* choices;
  float* output;
  int64_t count, length;
  int64_t source_pitch, choice_pitch, output_pitch;
  int64_t taps;
  const int64_t *positions, *offsets, *choice_offsets;
};

FRAZIL_SIMD_DECLARE(void choose_maxima(const PooledLines& lines);
                    void sum_chosen(const PooledLines& lines);)

}  // namespace frazil::tensor::cpu
