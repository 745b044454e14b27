// Convolutions with one filter for each channel, whose products would all be dot products. A vector
// holds neighbouring channels instead.
#pragma once

#include "frazil/simd.h"
#include "kernel/kernels.h"

namespace frazil::tensor::cpu {

// Some channels of one row of y, with the part of x that it reads. Channels are last in all three.
struct DepthwiseRow {
  void *x, *w, *y;
  int64_t channels, pitch;  // Those to compute, and all there are.
  int64_t columns, column_step;
  const int64_t* taps;  // Where in x each tap lies.
  int64_t tap_count;
  // The taps in a row of the filter, if each is one column's step from the next. Else zero.
  int64_t sliding;
};

// The forward pass sets y, and the gradients add to x or w. `dtype` is float32 or float64.
FRAZIL_SIMD_DECLARE(void depthwise_row(Convolution::Pass pass, DType dtype,
                                       const DepthwiseRow& row);)

// x holds its padding, and starts as zeros if it is the result. x and y are dense with the channels
// last, and so is w as (R, S, C).
void convolve_depthwise(const Convolution& kernel);

}  // namespace frazil::tensor::cpu
