// The Matmul kernel: batched matrix products, shared among the threads.
#include <algorithm>
#include <complex>
#include <numeric>

#include "cpu/matrices.h"
#include "cpu/panels.h"

namespace frazil::tensor::cpu {
namespace {

// One matrix on the right serves the whole stack on the left, which is then one tall matrix.
void merge_stack(View& a, View& b) {
  const int row = a.rank() - 2;
  for (int i = 0; i < row; ++i) {
    if (b.shape[i] > 1 && b.strides[i] != 0) return;
  }
  Shape rows(a.shape.begin(), a.shape.end() - 1);
  std::vector<Strides> steps = {Strides(a.strides.begin(), a.strides.end() - 1)};
  collapse_axes(rows, steps);
  if (rows.size() > 1) return;
  a.shape = {rows[0], a.shape.back()};
  a.strides = {steps[0][0], a.strides.back()};
  b.shape.erase(b.shape.begin(), b.shape.begin() + row);
  b.strides.erase(b.strides.begin(), b.strides.begin() + row);
}

template <class T>
void multiply(const View& a, const View& b, const T* bias, T* output) {
  const int64_t m = a.shape[a.rank() - 2], k = a.shape.back(), n = b.shape.back();
  const BlasScope scope;
  for_each_piece(a.size() / (m * k), m, n, k, [&](const Piece& piece) {
    const auto [item, i, rows, j, columns] = piece;
    const Matrix<T> left = matrix_at<T>(a, item).from(i, 0),
                    right = matrix_at<T>(b, item).from(0, j);
    T* c = output + (item * m + i) * n + j;
    if constexpr (std::is_same_v<T, float>) {
      if (suits_panels(m, n, k)) {
        return multiply_panels(rows, columns, k, left, right, bias ? bias + j : nullptr, 0, c, n);
      }
    }
    for (int64_t r = 0; bias && r < rows; ++r) std::copy_n(bias + j, columns, c + r * n);
    gemm(rows, columns, k, left, right, c, n, bias != nullptr);
  });
}

}  // namespace

View as_matrices(const View& view, DType dtype) {
  const int row = view.rank() - 2;
  const int64_t rows = view.shape[row], columns = view.shape[row + 1];
  View result = view;
  int64_t &down = result.strides[row], &across = result.strides[row + 1];
  // An axis of extent 1 may have any stride, and BLAS checks it all the same.
  if (columns == 1) across = 1;
  if (rows == 1) down = across == 1 ? columns : 1;
  if (view.dtype == dtype && ((across == 1 && down >= columns) || (down == 1 && across >= rows))) {
    return result;
  }

  for (int i = 0; i < row; ++i) {
    if (view.strides[i] == 0) result.shape[i] = 1;
  }
  Axes order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  if (down == 1 && across >= rows && columns > 1) std::swap(order[row], order[row + 1]);
  result = dense_as(result, dtype, order);
  result.strides = dense_strides(result.shape, order);
  for (int i = 0; i < row; ++i) {
    if (view.strides[i] == 0) result.strides[i] = 0;
  }
  result.shape = view.shape;
  return result;
}

bool CpuBackend::try_run(Matmul& kernel) {
  const DType dtype = kernel.output.dtype;
  const DType computed = is_kind(dtype, kBits) ? DType::UInt64 : compute_type(dtype);
  View a = kernel.a, b = kernel.b;
  merge_stack(a, b);
  a = as_matrices(a, computed);
  b = as_matrices(b, computed);
  const View bias = kernel.bias.buffer ? dense_as(kernel.bias, computed) : View{};
  allocate(kernel.output);
  const View output = staging_for(kernel.output, computed);

  const auto run = [&](auto element) {
    using T = decltype(element);
    multiply<T>(a, b, bias.buffer ? bias.data<T>() : nullptr, output.data<T>());
  };
  switch (computed) {
      // clang-format off
    case DType::Float32: run(float{}); break;
    case DType::Float64: run(double{}); break;
    case DType::Complex64: run(std::complex<float>{}); break;
    case DType::Complex128: run(std::complex<double>{}); break;
    case DType::UInt64: run(uint64_t{}); break;
    default: unexpected_dtype("matmul on the CPU", computed);
      // clang-format on
  }
  deliver(output, kernel.output);
  return true;
}

}  // namespace frazil::tensor::cpu
