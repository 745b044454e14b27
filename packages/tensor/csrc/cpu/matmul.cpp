#include <algorithm>
#include <complex>

#include "cpu/matrices.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

// Multiply-adds that repay a task.
constexpr int64_t kProductGrain = 1 << 18;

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
  const int64_t stack = a.size() / (m * k);
  // Reading the matrix of a matrix-vector product takes as long as several products with it.
  const double work = static_cast<double>(std::max<int64_t>(m, 4)) * n * k;

  // Each tile packs its own strips of both operands, so tiles are few and close to square.
  const int64_t tiles =
      std::clamp<double>(work / kProductGrain, 1, ceil_div(thread_count(), stack));
  int64_t down = 1;
  for (int64_t d = 2; d <= tiles; ++d) {
    if (tiles % d == 0 && m / d + n / (tiles / d) < m / down + n / (tiles / down)) down = d;
  }
  const int64_t height = ceil_div(m, down * 8) * 8, width = ceil_div(n, tiles / down * 16) * 16;
  const int64_t across = ceil_div(n, width), each = ceil_div(m, height) * across;

  const BlasScope scope;
  const int64_t grain = std::max(1.0, kProductGrain / (work + 1024));
  parallel_for(stack * each, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t item = task / each, i = task % each / across * height;
      const int64_t j = task % across * width;
      const int64_t rows = std::min(height, m - i), columns = std::min(width, n - j);
      T* c = output + (item * m + i) * n + j;
      for (int64_t r = 0; bias && r < rows; ++r) std::copy_n(bias + j, columns, c + r * n);
      gemm(rows, columns, k, matrix_at<T>(a, item).from(i, 0), matrix_at<T>(b, item).from(0, j), c,
           n, bias != nullptr);
    }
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
  result = dense_as(result, dtype);
  result.strides = dense_strides(result.shape);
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
    default: run(uint64_t{});
      // clang-format on
  }
  deliver(output, kernel.output);
  return true;
}

}  // namespace frazil::tensor::cpu
