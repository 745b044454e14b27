// The loops of the Resample kernel. A line is the elements that share a place and a weight, such as
// the channels of a pixel, and is contiguous. `dtype` is float32 or float64.
#pragma once

#include "frazil/simd.h"
#include "kernel/dtype.h"

namespace frazil::tensor::cpu {

// Line i of `out` is the sum of weights[k] times line lines[k] of `in`. Either k runs from
// starts[i] to starts[i + 1], or without `starts` it is i + t * pitch for each t below `taps`.
// Lines outside the `extent` of `in` are zeros.
struct LineSums {
  void* out;
  const void* in;
  int64_t count, length, extent;
  const int64_t* lines;
  const void* weights;
  const int64_t* starts;
  int64_t taps = 0, pitch = 1;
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
