// Products of bfloat16 matrices, two terms at a time (panels.h).
#include <cmath>

#include "cpu/matrices.h"
#include "cpu/panels.h"
#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

// Smaller products do not repay the passes over their operands.
constexpr int64_t kShortestSide = 64;

// A matrix as dense rows of an even length, whose pairs are aligned as floats.
View in_pairs(const View& matrix) {
  const int64_t rows = matrix.shape[0], depth = matrix.shape[1];
  if (depth % 2 == 0 && is_dense(matrix) && reinterpret_cast<uintptr_t>(matrix.data()) % 4 == 0)
    return matrix;
  const View padded = backend().empty({rows, depth + depth % 2}, matrix.dtype);
  backend().copy(matrix, sliced(padded, {0, 0}, {1, 1}, matrix.shape));
  backend().fill(sliced(padded, {0, depth}, {1, 1}, {rows, depth % 2}), {});
  return padded;
}

// The least magnitude other than zero, or infinity.
double least_magnitude(const View& dense) {
  std::vector<int16_t> least(ceil_div(dense.size(), kGrain));
  const uint16_t* bits = dense.data<uint16_t>();
  parallel_for(dense.size(), kGrain, [&](int64_t begin, int64_t end) {
    int16_t below = 0x7f7f;  // Taking one away sends zero to the top.
    for (int64_t i = begin; i < end; ++i) below = std::min<int16_t>(below, (bits[i] - 1) & 0x7fff);
    least[begin / kGrain] = below;
  });
  return BFloat16::widen(*std::min_element(least.begin(), least.end()) + 1);
}

}  // namespace

bool multiply_pairs(const View& left, const View& right, const View& bias, View& output) {
  if (left.dtype != DType::BFloat16 || left.rank() != 2 || !FRAZIL_SIMD_SELECT(pair_kernels)())
    return false;
  const int64_t m = left.shape[0], n = right.shape[1], k = ceil_div(left.shape[1], 2);
  if (std::min({m, n, k}) < kShortestSide) return false;
  const View a = in_pairs(left), b = in_pairs(permuted(right, {1, 0}));
  // A value has 8 digits, so every sum is a multiple of 2^-16 of the least product, and not
  // subnormal.
  const double x = least_magnitude(a), y = least_magnitude(b);
  if (std::min({x, y, x * y * 0x1p-16}) < 0x1p-126) return false;

  const View start = bias.buffer ? dense_as(bias, DType::Float32) : View{};
  backend().allocate(output);
  const View c = staging_for(output, DType::Float32);
  for_each_piece(1, m, n, k, [&](const Piece& piece) {
    multiply_panels(piece.rows, piece.columns, k, {a.data<float>() + piece.row * k, k},
                    {b.data<float>() + piece.column * k, k, true},
                    start.buffer ? start.data<float>() + piece.column : nullptr, 0,
                    c.data<float>() + piece.row * n + piece.column, n, true);
  });
  deliver(c, output);
  return true;
}

}  // namespace frazil::tensor::cpu
