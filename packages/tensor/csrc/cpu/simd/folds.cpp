// Vectorised reduction loops, built once per instruction set.
#include "cpu/loop_templates.h"
#include "cpu/simd/lanes.h"

namespace frazil::tensor::cpu {
namespace {

// Calls add(way, vector) for all of a line that is at least a vector long, four ways in turn. The
// last vector overlaps the one before it, and has `filler` in those lanes.
template <class Add>
FRAZIL_INLINE void each_vector(const float* x, int64_t n, Floats filler, const Add& add) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
#pragma GCC unroll 4
    for (int way = 0; way < 4; ++way) add(way, load(x + i + way * kLanes));
  }
  for (; i + kLanes <= n; i += kLanes) add(0, load(x + i));
  const int repeated = i + kLanes - n;
  if (i < n) add(1, lane_numbers() >= repeated ? load(x + n - kLanes) : filler);
}

void sum_lines(const FoldBlock& block) {
  const int64_t n = block.width;
  if (n < kLanes) return fold_lines<Reduction::Sum, float>(block);
  constexpr int64_t kPiece = 64 * kLanes;  // Sums of longer lines are carried in float64.
  const float* x = static_cast<const float*>(block.values);
  double* results = static_cast<double*>(block.results);
  const Floats zero = -Floats{};
  for (int64_t line = 0; line < block.lines; ++line, x += n) {
    Doubles total = -Doubles{};
    for (int64_t i = 0, size; i < n; i += size) {
      size = n - i < kPiece + kLanes ? n - i : kPiece;
      Floats sums[4] = {zero, zero, zero, zero};
      each_vector(x + i, size, zero, [&](int way, Floats v) { sums[way] += v; });
      const Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      total += widened<0>(sum) + widened<1>(sum);
    }
    results[line] = sum_of_lanes<double>(total) + (block.fresh ? -0.0 : results[line]);
  }
}

template <bool squares>
void wide_sum_lines(const FoldBlock& block) {
  const auto term = [](auto x) { return squares ? x * x : x; };
  const int64_t n = block.width;
  const float* x = static_cast<const float*>(block.values);
  double* results = static_cast<double*>(block.results);
  for (int64_t line = 0; line < block.lines; ++line, x += n) {
    Doubles sums[4] = {-Doubles{}, -Doubles{}, -Doubles{}, -Doubles{}};
    int64_t i = 0;
    for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
#pragma GCC unroll 4
      for (int way = 0; way < 4; ++way) sums[way] += term(load_widened(x + i + way * kLanes / 2));
    }
    for (; i + kLanes / 2 <= n; i += kLanes / 2) sums[0] += term(load_widened(x + i));
    double sum = block.fresh ? -0.0 : results[line];
    for (; i < n; ++i) sum += term(double{x[i]});
    results[line] = sum + sum_of_lanes<double>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
}

void wide_square_columns(const FoldBlock& block) {
  double* __restrict results = static_cast<double*>(block.results);
  const float* __restrict x = static_cast<const float*>(block.values);
  const int64_t width = block.width;
  for (int64_t j = 0; block.fresh && j < width; ++j) results[j] = 0;
  for (int64_t line = 0; line < block.lines; ++line, x += width) {
    for (int64_t j = 0; j < width; ++j) results[j] += double{x[j]} * x[j];
  }
}

template <Reduction r>
void extremes_of_lines(const FoldBlock& block) {
  const int64_t n = block.width;
  if (n < kLanes) return fold_lines<r, float>(block);
  const auto better = [](auto a, auto b) { return (r == Reduction::Max ? a > b : a < b) ? a : b; };
  const float* x = static_cast<const float*>(block.values);
  float* results = static_cast<float*>(block.results);
  for (int64_t line = 0; line < block.lines; ++line, x += n) {
    const Floats first = load(x);
    Floats best[4] = {first, first, first, first};
    Ints nans[2] = {};
    each_vector(x, n, first, [&](int way, Floats v) {
      best[way] = better(v, best[way]);
      nans[way % 2] |= v != v;
    });
    const float value =
        sum_of_lanes<int32_t>(nans[0] | nans[1]) != 0
            ? __builtin_nanf("")
            : across_lanes<float>(better(better(best[0], best[1]), better(best[2], best[3])),
                                  better);
    results[line] = block.fresh ? value : combined<r>(results[line], value);
  }
}

// For float32, float64 has the digits to spare for one pass: the sums of the distances from the
// mean so far, and of their squares. The first value stands in for the mean of none.
template <class T>
FRAZIL_INLINE void join_spread(T& spread, T& mean, T sum, T squares, double share) {
  spread += squares - sum * (sum * share);
  mean += sum * share;
}

void float_spread_lines(const FoldBlock& block) {
  const int64_t n = block.width;
  const float* x = static_cast<const float*>(block.values);
  double* spreads = static_cast<double*>(block.results);
  for (int64_t line = 0; line < block.lines; ++line, x += n) {
    if (block.fresh) spreads[line] = 0, block.means[line] = x[0];
    const double mean = block.means[line];
    Doubles sums[4] = {}, squares[4] = {};
    int64_t i = 0;
    for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
#pragma GCC unroll 4
      for (int way = 0; way < 4; ++way) {
        const Doubles d = load_widened(x + i + way * kLanes / 2) - mean;
        sums[way] += d, squares[way] += d * d;
      }
    }
    for (; i + kLanes / 2 <= n; i += kLanes / 2) {
      const Doubles d = load_widened(x + i) - mean;
      sums[0] += d, squares[0] += d * d;
    }
    double sum = sum_of_lanes<double>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    double square = sum_of_lanes<double>((squares[0] + squares[1]) + (squares[2] + squares[3]));
    for (; i < n; ++i) sum += x[i] - mean, square += (x[i] - mean) * (x[i] - mean);
    join_spread(spreads[line], block.means[line], sum, square, 1.0 / (block.first + n));
  }
}

// `count` vectors of neighbouring columns at a time from column j. Returns the first that is left.
template <int count, class T>
int64_t spread_strips(const FoldBlock& block, int64_t j) {
  constexpr int kStep = sizeof(T) / sizeof(double);
  const auto read = [](const float* x) -> T {
    if constexpr (kStep == 1)
      return *x;
    else
      return load_widened(x);
  };
  const double share = 1.0 / (block.first + block.lines);
  for (; j + count * kStep <= block.width; j += count * kStep) {
    const float* x = static_cast<const float*>(block.values) + j;
    double *spreads = static_cast<double*>(block.results) + j, *means = block.means + j;
    T mean[count], sums[count] = {}, squares[count] = {};
#pragma GCC unroll 4
    for (int k = 0; k < count; ++k)
      mean[k] = block.fresh ? read(x + k * kStep) : load_as<T>(means + k * kStep);
    for (int64_t line = 0; line < block.lines; ++line, x += block.width) {
#pragma GCC unroll 4
      for (int k = 0; k < count; ++k) {
        const T d = read(x + k * kStep) - mean[k];
        sums[k] += d, squares[k] += d * d;
      }
    }
#pragma GCC unroll 4
    for (int k = 0; k < count; ++k) {
      T spread = block.fresh ? T{} : load_as<T>(spreads + k * kStep);
      join_spread(spread, mean[k], sums[k], squares[k], share);
      store_as(spreads + k * kStep, spread);
      store_as(means + k * kStep, mean[k]);
    }
  }
  return j;
}

void float_spread_columns(const FoldBlock& block) {
  spread_strips<1, double>(block,
                           spread_strips<1, Doubles>(block, spread_strips<4, Doubles>(block, 0)));
}

Fold float_fold(Reduction reduction, bool columns) {
  if (reduction == Reduction::Spread) return columns ? float_spread_columns : float_spread_lines;
  if (reduction == Reduction::Sum && !columns) return sum_lines;
  if (reduction == Reduction::Max && !columns) return extremes_of_lines<Reduction::Max>;
  if (reduction == Reduction::Min && !columns) return extremes_of_lines<Reduction::Min>;
  return fold_for<float>(reduction, columns);
}

}  // namespace

Fold FRAZIL_SIMD::widening_fold(Reduction reduction, bool squares, bool columns) {
  if (squares) return columns ? wide_square_columns : wide_sum_lines<true>;
  // The others work in float64 anyway.
  return reduction == Reduction::Sum && !columns ? wide_sum_lines<false>
                                                 : float_fold(reduction, columns);
}

Fold FRAZIL_SIMD::fast_fold(Reduction reduction, DType dtype, bool columns) {
  if (dtype == DType::Float32) return float_fold(reduction, columns);
  if (dtype == DType::Float64) return fold_for<double>(reduction, columns);
  if (dtype == DType::UInt64) return fold_for<uint64_t>(reduction, columns);
  return dtype == DType::Int64 ? fold_for<int64_t>(reduction, columns) : nullptr;
}

}  // namespace frazil::tensor::cpu
