// The Search kernel: bisections without branches, several side by side so that their loads overlap.
#include "cpu/backend.h"
#include "cpu/loops.h"
#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kTogether = 16;

template <class T>
bool before(T a, T b) {
  return (a < b) | ((a == a) & (b != b));
}

template <bool right, class T>
void search(const T* table, int64_t length, const T* values, int64_t* places, int64_t count) {
  for (int64_t first = 0; first < count; first += kTogether) {
    const int64_t n = std::min(kTogether, count - first);
    int64_t low[kTogether] = {};
    for (int64_t left = length; left > 0; left /= 2) {
      const int64_t half = (left + 1) / 2;
      for (int64_t i = 0; i < n; ++i) {
        const T pivot = table[low[i] + half - 1], value = values[first + i];
        low[i] += half & -int64_t{right ? !before(value, pivot) : before(pivot, value)};
      }
    }
    std::copy_n(low, n, places + first);
  }
}

}  // namespace

bool CpuBackend::try_run(Search& kernel) {
  const DType wide = wide_type(kernel.values.dtype);
  // Converting a long table would cost more than a few bisections of it.
  const bool ready = kernel.table.dtype == wide && is_dense(kernel.table);
  if (!ready && kernel.table.size() > 64 * kernel.values.size()) return false;
  const View table = dense_as(kernel.table, wide), values = dense_as(kernel.values, wide);
  allocate(kernel.output);
  with_wide_type(wide, [&](auto element) {
    using T = decltype(element);
    if constexpr (std::is_arithmetic_v<T>) {
      parallel_for(values.size(), grain_for(16), [&](int64_t begin, int64_t end) {
        (kernel.right ? search<true, T>
                      : search<false, T>)(table.data<T>(), table.size(), values.data<T>() + begin,
                                          kernel.output.data<int64_t>() + begin, end - begin);
      });
    }
  });
  return true;
}

}  // namespace frazil::tensor::cpu
