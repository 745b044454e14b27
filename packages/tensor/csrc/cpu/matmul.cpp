// The Matmul and QuantizedMatmul kernels: matrix products, shared among the threads.
#include <algorithm>
#include <complex>
#include <numeric>

#include "cpu/matrices.h"
#include "cpu/memory.h"
#include "cpu/panels.h"
#include "cpu/weights.h"
#include "kernel/quantized.h"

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

double largest_magnitude(const View& view) {
  constexpr DType kType = DType::Float64;
  const Program size{{{Instruction::Load, {}, view.dtype},
                      {Instruction::Cast, {}, kType},
                      {Instruction::Apply, Op::Abs, kType, {1}}},
                     {},
                     {2}};
  Axes axes(view.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const View result = backend().empty({}, kType);
  backend().run(Reduce{size, Reduction::Max, view.shape, axes, {view}, result});
  return *result.data<double>();
}

// Whether BLAS can multiply these integers with no rounding, and is worth the look at them.
bool is_exact_in_float64(const Matmul& kernel) {
  const int64_t m = kernel.a.shape[kernel.a.rank() - 2], k = kernel.a.shape.back(),
                n = kernel.b.shape.back();
  if (kernel.bias.buffer || std::min({m, n, k}) < 16) return false;
  return largest_magnitude(kernel.a) * largest_magnitude(kernel.b) * k < 0x1p52;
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

// Unpacks a block of rows at a time, which stays in the cache while all of x meets it.
void multiply_unpacked(const WeightRows& weight, Matrix<float> x, int64_t m, const float* bias,
                       float* y, int64_t pitch) {
  constexpr int64_t kBlock = 128;
  const Scratch<float> values(std::min(kBlock, weight.count) * weight.depth);
  for (int64_t j = 0; j < weight.count; j += kBlock) {
    const int64_t n = std::min(kBlock, weight.count - j);
    FRAZIL_SIMD_SELECT(unpack_rows)(weight.part(j, n), values.data());
    for (int64_t i = 0; bias && i < m; ++i) std::copy_n(bias + j, n, y + i * pitch + j);
    product<float>(m, n, weight.depth, x, {values.data(), weight.depth, true}, y + j, pitch, bias);
  }
}

// Calls multiply(piece, x, bias, y) with the piece's part of each in float32. `x` is row major.
template <class Multiply>
void in_pieces(const View& input, const View& bias, View& output, const Multiply& multiply) {
  const View x = dense_as(input, DType::Float32);
  const View start = bias.buffer ? dense_as(bias, DType::Float32) : View{};
  backend().allocate(output);
  const View y = staging_for(output, DType::Float32);
  const int64_t m = x.shape[0], n = output.shape.back(), k = x.shape[1];
  const BlasScope scope;
  for_each_piece(1, m, n, k, [&](const Piece& piece) {
    multiply(piece, x.data<float>() + piece.row * k,
             start.buffer ? start.data<float>() + piece.column : nullptr,
             y.data<float>() + piece.row * n + piece.column);
  });
  deliver(y, output);
}

// False unless `a` is a few vectors, and `b` lies in memory as long runs of floats.
bool multiply_few(const View& a, const View& b, const View& bias, View& output) {
  // Longer sums lose less in BLAS, which takes them in blocks.
  constexpr int64_t kShortestRun = 128, kLongestSum = 1 << 15;
  const DType dtype = b.dtype;
  if (a.rank() != 2 || a.shape[0] > kFewVectors || a.shape[1] > kLongestSum ||
      (dtype != DType::Float32 && dtype != DType::Float16 && dtype != DType::BFloat16)) {
    return false;
  }
  const int64_t k = b.shape[0], n = b.shape[1], down = b.strides[0] * size_of(dtype),
                across = b.strides[1] * size_of(dtype);
  const bool by_columns = b.strides[0] == 1 && k >= kShortestRun;
  if (!by_columns && (b.strides[1] != 1 || n < kShortestRun)) return false;
  in_pieces(a, bias, output, [&](const Piece& piece, const float* x, const float* start, float* y) {
    const char* data = b.data<char>() + piece.column * across;
    if (by_columns) {
      const WeightRows weight{dtype, data, across, piece.columns, k};
      FRAZIL_SIMD_SELECT(multiply_rows)(weight, x, k, piece.rows, start, y, n);
    } else {
      const WeightRows weight{dtype, data, down, k, piece.columns};
      FRAZIL_SIMD_SELECT(combine_rows)(weight, x, k, piece.rows, start, y, n);
    }
  });
  return true;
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
  const bool integers = is_kind(dtype, kBits);
  const DType computed = !integers                     ? compute_type(dtype)
                         : is_exact_in_float64(kernel) ? DType::Float64
                                                       : DType::UInt64;
  View a = kernel.a, b = kernel.b;
  merge_stack(a, b);
  if (multiply_few(a, b, kernel.bias, kernel.output)) return true;
  if (multiply_pairs(a, b, kernel.bias, kernel.output)) return true;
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
  // Integers wrap around, where a float would saturate.
  deliver(integers && computed == DType::Float64 ? dense_as(output, DType::Int64) : output,
          kernel.output);
  return true;
}

bool CpuBackend::try_run(QuantizedMatmul& kernel) {
  const int64_t depth = kernel.x.shape[1], groups = kernel.scales.shape[1];
  if (depth == 0 || depth / groups % kGroupUnit != 0) return false;
  const View levels = dense(kernel.levels), scales = dense_as(kernel.scales, DType::Float32),
             offsets = dense_as(kernel.offsets, DType::Float32);
  const WeightRows weight{
      levels.dtype, levels.data<char>(),  levels.shape[1],       levels.shape[0],
      depth,        scales.data<float>(), offsets.data<float>(), groups};
  const auto multiply = [&](const Piece& piece, const float* x, const float* bias, float* y) {
    const WeightRows part = weight.part(piece.column, piece.columns);
    if (kernel.x.shape[0] > kFewVectors) {
      return multiply_unpacked(part, {x, depth}, piece.rows, bias, y, weight.count);
    }
    FRAZIL_SIMD_SELECT(multiply_rows)(part, x, depth, piece.rows, bias, y, weight.count);
  };
  in_pieces(kernel.x, kernel.bias, kernel.output, multiply);
  return true;
}

}  // namespace frazil::tensor::cpu
