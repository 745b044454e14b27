// The description of a matrix product by which cuBLASLt's algorithms are found and cached.
#pragma once

#include <cstdint>

namespace frazil::tensor::cuda {

// All that a routine depends on. Its words are the addresses of a, b, the output, the bias, the
// addend and GELU's argument, of which the last three may be zero or missing.
struct Product {
  // A stack of row-major matrices, or of their transposes.
  struct Matrix {
    int64_t transposed, leading, batch_stride, alignment;
  };

  int64_t dtype, batch, m, n, k;
  Matrix a, b;
  int64_t bias = 0, addend_leading = 0, gelu = 0, keeps_argument = 0, tf32 = 0;
};

}  // namespace frazil::tensor::cuda
