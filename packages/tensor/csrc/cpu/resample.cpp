// The Resample kernel, as a sparse matrix times a dense one. The source's gradient transposes the
// sparse matrix, so that it too writes each result once, unless its lines are single elements.
#include "cpu/resample.h"

#include <numeric>
#include <optional>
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
    // A lone tap costs less to read than to transpose.
    const bool copies = kernel.pass == Resample::Forward && kernel.places.shape[1] == 1;
    if (!whole && (length >= kShortestLine || stacked < kShortestLine || copies)) return;
    move_to(first, kernel.axis);
    length *= std::exchange(stacked, 1);
  }
};

// Dense places and weights.
template <class T>
struct Tables {
  View places, weights;
  int64_t taps, count, extent;

  explicit Tables(const Resample& kernel)
      : places(backend().dense(kernel.places)),
        weights(backend().dense(kernel.weights)),
        taps(places.shape[1]),
        count(places.shape[2]),
        extent(kernel.source.shape[kernel.axis]) {}

  // Calls visit(place, result, weight) for each tap of one table that is in range.
  template <class Visit>
  void each(int64_t table, const Visit& visit) const {
    const int64_t n = count, *place = places.data<int64_t>() + table * taps * n;
    const T* weight = weights.data<T>() + table * taps * n;
    const uint64_t bound = extent;
    for (int64_t t = 0; t < taps; ++t, place += n, weight += n) {
      for (int64_t j = 0; j < n; ++j) {
        if (uint64_t(place[j]) < bound) visit(place[j], j, weight[j]);
      }
    }
  }
};

// The transposes of all the tables, one after another, as compressed sparse rows.
template <class T>
struct Transposes {
  std::vector<int64_t> starts;
  Scratch<int64_t> lines;
  Scratch<T> weights;

  explicit Transposes(const Tables<T>& tables)
      : starts(tables.places.shape[0] * tables.extent + 2),
        lines(tables.places.size()),
        weights(tables.places.size()) {
    int64_t* line_of = lines.data();
    T* weight_of = weights.data();
    for (int64_t table = 0; table < tables.places.shape[0]; ++table) {
      int64_t* counts = starts.data() + 2 + table * tables.extent;
      tables.each(table, [=](int64_t place, int64_t, T) { ++counts[place]; });
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t table = 0; table < tables.places.shape[0]; ++table) {
      int64_t* next = starts.data() + 1 + table * tables.extent;
      tables.each(table, [=](int64_t place, int64_t j, T weight) {
        const int64_t k = next[place]++;
        line_of[k] = j, weight_of[k] = weight;
      });
    }
  }
};

template <class T>
void scatter_elements(const Tables<T>& tables, int64_t stacked, const View& in, const View& out) {
  parallel_for(in.size() / tables.count, grain_for(tables.count), [&](int64_t item, int64_t end) {
    for (; item < end; ++item) {
      const T* terms = in.data<T>() + item * tables.count;
      T* sums = out.data<T>() + item * tables.extent;
      std::fill_n(sums, tables.extent, T{0});
      tables.each(item / stacked,
                  [=](int64_t place, int64_t j, T weight) { sums[place] += terms[j] * weight; });
    }
  });
}

template <class T>
void sum_lines(const Tables<T>& tables, const Lines& lines, bool transposed, const View& in,
               const View& out) {
  std::optional<Transposes<T>> rows;
  if (transposed) rows.emplace(tables);
  const int64_t count = transposed ? tables.extent : tables.count, length = lines.length;
  const int64_t extent = transposed ? tables.count : tables.extent;
  parallel_for(out.size() / length, grain_for(length + 16), [&](int64_t begin, int64_t end) {
    for (int64_t n; begin < end; begin += n) {
      const int64_t item = begin / count, row = begin % count, table = item / lines.stacked;
      const int64_t first = table * tables.taps * count + row;
      n = std::min(end - begin, count - row);
      T *sums = out.data<T>() + begin * length, *terms = in.data<T>() + item * extent * length;
      FRAZIL_SIMD_SELECT(combine_lines)(
          out.dtype,
          rows ? LineSums{sums, terms, n, length, extent, rows->lines.data(), rows->weights.data(),
                          rows->starts.data() + table * count + row}
               : LineSums{sums, terms, n, length, extent,
                          tables.places.template data<int64_t>() + first,
                          tables.weights.template data<T>() + first, nullptr, tables.taps, count});
    }
  });
}

template <class T>
void sum_taps(const Resample& kernel, const View& given, View& output) {
  const Tables<T> tables(kernel);
  const Lines lines(kernel, given, false);
  const View in = backend().dense(given, lines.order);
  backend().allocate(output, memory_order(given));
  const View out = is_dense(output, lines.order)
                       ? output
                       : backend().empty(output.shape, output.dtype, lines.order);
  const bool transposed = kernel.pass == Resample::SourceGradient;
  if (transposed && lines.length == 1) {
    scatter_elements(tables, lines.stacked, in, out);
  } else {
    sum_lines(tables, lines, transposed, in, out);
  }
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
