// The loops of the Resample kernel. A line is the elements that share a place and a weight, such as
// the channels of a pixel, and is contiguous. `dtype` is float32 or float64.
#pragma once

#include "frazil/simd.h"
#include "kernel/dtype.h"

namespace frazil::tensor::cpu {

// Line i of `out` is the sum of weights[k] times line lines[k] of `in`, for k from starts[i] to
// starts[i + 1].
struct LineSums {
  void* out;
  const void* in;
  int64_t count, length;
  const int64_t *starts, *lines;
  const void* weights;
};

// out[i] is the dot product of line i of `a` with line places[i] of `b`, which has `extent` lines.
struct LineProducts {
  void* out;
  const void *a, *b;
  int64_t count, length, extent;
  const int64_t* places;
};

FRAZIL_SIMD_DECLARE(void combine_lines(DType dtype, const LineSums& work);
                    void multiply_lines(DType dtype, const LineProducts& work);)

}  // namespace frazil::tensor::cpu
