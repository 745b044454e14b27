// Views as stacks of matrices that BLAS can read.
#pragma once

#include "cpu/backend.h"
#include "cpu/blas.h"

namespace frazil::tensor::cpu {

// `view` in `dtype`, with its last two axes row or column major. Copies only if it must, and then
// only one of the matrices that a stride of zero repeats.
View as_matrices(const View& view, DType dtype);

// Declines unless both are large bfloat16 matrices, and the processor has an instruction for them.
bool multiply_pairs(const View& a, const View& b, const View& bias, View& output);

// The matrix at a row-major position in the leading axes of what as_matrices returned.
template <class T>
Matrix<T> matrix_at(const View& view, int64_t position) {
  const int row = view.rank() - 2;
  const T* data = view.data<T>() + offset_at(position, view.shape, view.strides, row);
  const bool plain = view.strides[row + 1] == 1 && view.strides[row] >= view.shape[row + 1];
  return {data, view.strides[plain ? row : row + 1], !plain};
}

}  // namespace frazil::tensor::cpu
