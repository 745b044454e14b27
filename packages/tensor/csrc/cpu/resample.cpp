// The Resample kernel, as a sparse matrix times a dense one. The source's gradient transposes the
// sparse matrix, so that it too writes each result once, and in an order that never changes.
#include "cpu/resample.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kShortestLine = 8;

// An operand as (tables, stacked, the axis, length), which it is dense in when put in `order`.
struct Lines {
  Axes order;
  int64_t stacked = 1, length = 1;

  // Keeps the operand's own order, unless its lines are short or they must be `whole`.
  Lines(const Resample& kernel, const View& operand, bool whole) : order(memory_order(operand)) {
    const int first = kernel.places.shape[0] > 1;
    const auto move_to = [&](int place, int axis) {
      const auto at = std::find(order.begin(), order.end(), axis);
      std::rotate(order.begin() + place, at, at + 1);
    };
    if (first) move_to(0, 0);
    int64_t* product = &stacked;
    for (size_t i = first; i < order.size(); ++i) {
      order[i] == kernel.axis ? void(product = &length) : void(*product *= operand.shape[order[i]]);
    }
    if (!whole && (length >= kShortestLine || stacked < kShortestLine)) return;
    move_to(first, kernel.axis);
    length *= std::exchange(stacked, 1);
  }
};

// Compressed sparse rows, for all the tables one after another.
template <class T>
struct SparseRows {
  std::vector<int64_t> starts;
  Scratch<int64_t> lines;
  Scratch<T> weights;

  SparseRows(const View& places, const View& factors, int64_t extent, bool transposed)
      : lines(places.size()), weights(places.size()) {
    const int64_t tables = places.shape[0], taps = places.shape[1], count = places.shape[2];
    const int64_t rows = transposed ? extent : count, *all = places.data<int64_t>();
    const T* given = factors.data<T>();
    const auto each = [&](const auto& visit) {
      for (int64_t table = 0; table < tables; ++table) {
        for (int64_t j = 0; j < count; ++j) {
          for (int64_t i = table * taps * count + j, t = 0; t < taps; ++t, i += count) {
            if (all[i] >= 0 && all[i] < extent) {
              visit(table * rows + (transposed ? all[i] : j), transposed ? j : all[i], given[i]);
            } else if (!transposed && !std::isfinite(given[i])) {
              visit(table * rows + j, 0, given[i] * 0);
            }
          }
        }
      }
    };
    starts.resize(tables * rows + 2);
    int64_t *next = starts.data() + 1, *line_of = lines.data();
    T* weight_of = weights.data();
    each([=](int64_t row, int64_t, T) { ++next[row + 1]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    each([=](int64_t row, int64_t line, T weight) {
      const int64_t k = next[row]++;
      line_of[k] = line, weight_of[k] = weight;
    });
  }
};

template <class T>
void sum_taps(const Resample& kernel, const View& given, View& output) {
  const SparseRows<T> table(backend().dense(kernel.places), backend().dense(kernel.weights),
                            kernel.source.shape[kernel.axis],
                            kernel.pass == Resample::SourceGradient);
  const Lines lines(kernel, given, false);
  const View in = backend().dense(given, lines.order);
  backend().allocate(output, memory_order(given));
  const View out = is_dense(output, lines.order)
                       ? output
                       : backend().empty(output.shape, output.dtype, lines.order);
  const int64_t count = out.shape[kernel.axis], length = lines.length;
  const int64_t item_size = in.shape[kernel.axis] * length;
  parallel_for(out.size() / length, grain_for(length + 16), [&](int64_t begin, int64_t end) {
    for (int64_t n; begin < end; begin += n) {
      const int64_t item = begin / count, row = begin % count;
      n = std::min(end - begin, count - row);
      FRAZIL_SIMD_SELECT(combine_lines)(
          out.dtype, {out.data<T>() + begin * length, in.data<T>() + item * item_size, n, length,
                      table.starts.data() + item / lines.stacked * count + row, table.lines.data(),
                      table.weights.data()});
    }
  });
  deliver(out, output);
}

void find_weight_gradient(Resample& kernel) {
  const Lines lines(kernel, kernel.source, true);
  const View places = backend().dense(kernel.places),
             source = backend().dense(kernel.source, lines.order),
             result = backend().dense(kernel.result, lines.order);
  backend().allocate(kernel.weights);
  const int64_t taps = places.shape[1], count = places.shape[2], extent = source.shape[kernel.axis];
  const int64_t bytes = size_of(source.dtype), line = lines.length * bytes;
  parallel_for(places.size(), grain_for(lines.length + 16), [&](int64_t begin, int64_t end) {
    for (int64_t n; begin < end; begin += n) {
      const int64_t table = begin / count / taps, j = begin % count;
      n = std::min(end - begin, count - j);
      FRAZIL_SIMD_SELECT(multiply_lines)(
          source.dtype, {kernel.weights.data<char>() + begin * bytes,
                         result.data<char>() + (table * count + j) * line,
                         source.data<char>() + table * extent * line, n, lines.length, extent,
                         places.data<int64_t>() + begin});
    }
  });
}

}  // namespace

bool CpuBackend::try_run(Resample& kernel) {
  const auto sum = kernel.source.dtype == DType::Float32 ? sum_taps<float> : sum_taps<double>;
  if (kernel.pass == Resample::Forward) {
    sum(kernel, kernel.source, kernel.result);
  } else if (kernel.pass == Resample::SourceGradient) {
    sum(kernel, kernel.result, kernel.source);
  } else {
    find_weight_gradient(kernel);
  }
  return true;
}

}  // namespace frazil::tensor::cpu
