// The Scan kernel: cumulative sums and products along an axis.
#include <functional>

#include "cpu/backend.h"
#include "cpu/loops.h"
#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kColumns = 256;

// Each step waits for the one before it, so `count` lines go side by side.
template <int count, class Running, class T, class Combine>
void scan_lines(const T* x, T* y, int64_t length, Combine combine) {
  Running totals[count];
  for (int k = 0; k < count; ++k) totals[k] = y[k * length] = x[k * length];
  for (int64_t i = 1; i < length; ++i) {
    for (int k = 0; k < count; ++k)
      y[k * length + i] = totals[k] = combine(totals[k], x[k * length + i]);
  }
}

// Scans the middle axis of (outer, length, inner). float32 runs in float64, or a long sum would
// stop growing.
template <class T, class Combine>
void scan(const T* x, T* y, int64_t outer, int64_t length, int64_t inner, Combine combine) {
  using Running = std::conditional_t<std::is_same_v<T, float>, double, T>;
  if (inner == 1) {
    return parallel_for(outer, grain_for(length), [&](int64_t i, int64_t end) {
      for (; i + 3 <= end; i += 3)
        scan_lines<3, Running>(x + i * length, y + i * length, length, combine);
      for (; i < end; ++i) scan_lines<1, Running>(x + i * length, y + i * length, length, combine);
    });
  }
  const int64_t strips = ceil_div(inner, kColumns);
  const int64_t grain = grain_for(length * std::min(inner, kColumns));
  parallel_for(outer * strips, grain, [&](int64_t begin, int64_t end) {
    Running running[kColumns];
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * kColumns, width = std::min(kColumns, inner - column);
      int64_t at = task / strips * length * inner + column;
      for (int64_t j = 0; j < width; ++j) running[j] = y[at + j] = x[at + j];
      for (int64_t i = 1; i < length; ++i) {
        at += inner;
        for (int64_t j = 0; j < width; ++j) y[at + j] = running[j] = combine(running[j], x[at + j]);
      }
    }
  });
}

}  // namespace

void CpuBackend::run(const Scan& kernel) {
  const DType wide = wide_type(kernel.input.dtype);
  const View input = dense_as(kernel.input, wide), output = staging_for(kernel.output, wide);
  const int64_t length = input.shape[kernel.axis];
  const int64_t outer = element_count({input.shape.begin(), input.shape.begin() + kernel.axis});
  with_wide_type(wide, [&](auto element) {
    using T = decltype(element);
    const auto run = [&](auto combine) {
      scan(input.data<T>(), output.data<T>(), outer, length, input.size() / outer / length,
           combine);
    };
    kernel.reduction == Reduction::Sum ? run(std::plus<>()) : run(std::multiplies<>());
  });
  deliver(output, kernel.output);
}

}  // namespace frazil::tensor::cpu
