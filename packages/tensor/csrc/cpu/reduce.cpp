// A reduction is a matrix with the kept axes on one side and the reduced axes on the other, laid
// out whichever way reads memory in order. Blocks of it are computed and folded into the results.
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "cpu/backend.h"
#include "cpu/evaluator.h"
#include "cpu/memory.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

// With few results, the reduced axes are cut into chunks until there are about this many tasks. It
// does not depend on the number of threads, so neither does rounding.
constexpr int64_t kTasks = 64;

bool finds_position(Reduction r) { return r == Reduction::ArgMax || r == Reduction::ArgMin; }

// The distance in memory along each axis, in the input that has the most distinct elements.
Strides distances(const Reduce& kernel) {
  Strides best = dense_strides(kernel.shape);
  int64_t most = 0;
  for (const View& input : kernel.inputs) {
    int64_t distinct = input.buffer ? 1 : 0;
    for (int i = 0; i < input.rank(); ++i) distinct *= input.strides[i] ? kernel.shape[i] : 1;
    if (distinct > most) most = distinct, best = input.strides;
  }
  for (size_t i = 0; i < best.size(); ++i) {
    const bool moves = best[i] != 0 && kernel.shape[i] > 1;
    best[i] = moves ? std::abs(best[i]) : std::numeric_limits<int64_t>::max();
  }
  return best;
}

struct Layout {
  bool columns;     // The kept axes are the inner ones.
  int outer_rank;   // Of `shape`.
  Axes kept_order;  // The output's axes, in the order in which results are made.
  Shape shape;
  std::vector<Strides> strides;

  explicit Layout(const Reduce& kernel) : strides(kernel.inputs.size()) {
    const Strides distance = distances(kernel);
    const auto farther = [&](int a, int b) { return distance[a] > distance[b]; };
    Axes kept, reduced = kernel.axes;
    for (int axis = 0; axis < static_cast<int>(kernel.shape.size()); ++axis) {
      if (!std::binary_search(reduced.begin(), reduced.end(), axis)) kept.push_back(axis);
    }
    std::stable_sort(kept.begin(), kept.end(), farther);
    if (!finds_position(kernel.reduction)) {
      std::stable_sort(reduced.begin(), reduced.end(), farther);
    }
    for (int axis : kept) {
      const auto before = std::lower_bound(kernel.axes.begin(), kernel.axes.end(), axis);
      kept_order.push_back(axis - (before - kernel.axes.begin()));
    }

    // Short lines, such as pooling windows, do not fill a vector.
    const int64_t results = kernel.output.size(), length = element_count(kernel.shape) / results;
    columns = results > 1 && (length < 16 || farther(reduced.back(), kept.back()));
    append(kernel, columns ? reduced : kept);
    outer_rank = shape.size();
    append(kernel, columns ? kept : reduced);
  }

  void append(const Reduce& kernel, const Axes& axes) {
    Shape extents;
    std::vector<Strides> steps(strides.size());
    for (int axis : axes) {
      extents.push_back(kernel.shape[axis]);
      for (size_t i = 0; i < steps.size(); ++i) steps[i].push_back(kernel.inputs[i].strides[axis]);
    }
    collapse_axes(extents, steps);
    shape.insert(shape.end(), extents.begin(), extents.end());
    for (size_t i = 0; i < steps.size(); ++i) {
      strides[i].insert(strides[i].end(), steps[i].begin(), steps[i].end());
    }
  }
};

}  // namespace

void CpuBackend::run(const Reduce& kernel) {
  Layout layout(kernel);
  const bool columns = layout.columns, positional = finds_position(kernel.reduction);
  const DType wide = wide_type(kernel.program.code[kernel.program.results[0]].dtype);
  const DType accumulator = accumulator_type(kernel.reduction, wide);
  Plan plan(kernel.program, kernel.inputs, {}, std::move(layout.shape), std::move(layout.strides));
  plan.expose(wide);

  const int64_t results = kernel.output.size();
  const int64_t inner = columns ? results : element_count(kernel.shape) / results;
  const int64_t inner_blocks = plan.tiling().count_from(layout.outer_rank);
  const int64_t outer_blocks = plan.tiling().count() / inner_blocks;
  const int64_t kept_blocks = columns ? inner_blocks : outer_blocks;
  const int64_t reduced_blocks = columns ? outer_blocks : inner_blocks;
  const int64_t chunk =
      std::max(plan.grain(), ceil_div(reduced_blocks, ceil_div(kTasks, kept_blocks)));
  const int64_t chunks = ceil_div(reduced_blocks, chunk);

  // Each chunk has a row of results.
  const View output = permuted(kernel.output, layout.kept_order);
  const View staged = staging_for(output, positional ? DType::Int64 : accumulator);
  const int bytes = size_of(accumulator);
  const Scratch<char> spare_values(chunks > 1 || positional ? chunks * results * bytes : 0);
  const Scratch<int64_t> spare_positions(chunks > 1 && positional ? chunks * results : 0);
  char* values = chunks > 1 || positional ? spare_values.data() : staged.data<char>();
  int64_t* positions = chunks > 1 ? spare_positions.data() : staged.data<int64_t>();

  const Fold fold = fold_loop(kernel.reduction, wide, columns);
  const int64_t grain = ceil_div(plan.grain(), std::min(chunk, reduced_blocks));
  parallel_for(chunks * kept_blocks, grain, [&](int64_t begin, int64_t end) {
    Evaluator evaluator(plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / kept_blocks, k = task % kept_blocks, first = row * chunk;
      for (int64_t r = first; r < std::min(first + chunk, reduced_blocks); ++r) {
        const auto block = evaluator.run(columns ? r * kept_blocks + k : k * reduced_blocks + r);
        const int64_t line = block.start / inner, column = block.start % inner;
        const int64_t width = std::min(block.size, inner);
        const int64_t at = row * results + (columns ? column : line);
        fold({evaluator.result(), block.size / width, width, values + at * bytes,
              positional ? positions + at : nullptr, columns ? line : column, r == first});
      }
    }
  });

  if (chunks > 1) {
    const Scratch<char> best(positional ? results * bytes : 0);
    int64_t* winners = staged.data<int64_t>();
    fold_loop(kernel.reduction, accumulator, true)(
        {values, chunks, results, positional ? best.data() : staged.data(), winners, 0, true});
    for (int64_t i = 0; positional && i < results; ++i) {
      winners[i] = positions[winners[i] * results + i];
    }
  }
  deliver(staged, output);
}

}  // namespace frazil::tensor::cpu
