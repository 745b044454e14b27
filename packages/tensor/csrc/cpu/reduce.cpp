// The Reduce kernel. A reduction is seen as a matrix with the kept axes on one side and the reduced
// axes on the other, laid out whichever way reads memory in order. Blocks of it are computed and
// folded into the results.
#include "cpu/reduce.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "cpu/backend.h"
#include "cpu/evaluator.h"
#include "cpu/memory.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

bool finds_position(Reduction r) { return r == Reduction::ArgMax || r == Reduction::ArgMin; }

// The distance in memory along each axis, in the input that has the most distinct elements.
Strides distances(const Sweep& kernel) {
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

int place_among_kept(const Axes& reduced, int axis) {
  return axis - (std::lower_bound(reduced.begin(), reduced.end(), axis) - reduced.begin());
}

struct Layout {
  bool columns;        // The kept axes are the inner ones.
  int outer_rank;      // Of `shape`.
  Axes kept_order;     // The output's axes, in the order in which results are made.
  int outermost = -1;  // A kept axis that is slower than the reduced ones.
  Shape shape;
  std::vector<Strides> strides;

  explicit Layout(const Sweep& kernel) : strides(kernel.inputs.size() + kernel.outputs.size()) {
    const Strides distance = distances(kernel);
    const auto farther = [&](int a, int b) { return distance[a] > distance[b]; };
    Axes kept, reduced = kernel.axes;
    for (int axis = 0; axis < static_cast<int>(kernel.shape.size()); ++axis) {
      if (!std::binary_search(reduced.begin(), reduced.end(), axis)) kept.push_back(axis);
    }
    std::stable_sort(kept.begin(), kept.end(), farther);
    if (!finds_position(kernel.folds[0].reduction)) {
      std::stable_sort(reduced.begin(), reduced.end(), farther);
    }
    for (int axis : kept) {
      kept_order.push_back(place_among_kept(kernel.axes, axis));
      if (outermost < 0 && kernel.shape[axis] > 1 && farther(axis, reduced[0])) outermost = axis;
    }

    // Short lines, such as pooling windows, do not fill a vector.
    const int64_t results = kernel.folds[0].output.size(),
                  length = element_count(kernel.shape) / results;
    columns = results > 1 && (length < 16 || farther(reduced.back(), kept.back()));
    append(kernel, columns ? reduced : kept);
    outer_rank = shape.size();
    append(kernel, columns ? kept : reduced);
  }

  void append(const Sweep& kernel, const Axes& axes) {
    Shape extents;
    std::vector<Strides> steps(strides.size());
    for (int axis : axes) {
      extents.push_back(kernel.shape[axis]);
      auto operand = steps.begin();
      for (const View& view : kernel.inputs) operand++->push_back(view.strides[axis]);
      for (const View& view : kernel.outputs) operand++->push_back(view.strides[axis]);
    }
    collapse_axes(extents, steps);
    shape.insert(shape.end(), extents.begin(), extents.end());
    for (size_t i = 0; i < steps.size(); ++i) {
      strides[i].insert(strides[i].end(), steps[i].begin(), steps[i].end());
    }
  }
};

// A kept axis may be the slowest in memory while others are the fastest, as the batch is beside the
// channels. Each position along it is then a sweep of its own, which reads memory in order.
bool sweeps_by_item(const Sweep& kernel, const Layout& layout, Prepared* later) {
  const int axis = layout.outermost;
  if (!layout.columns || axis < 0) return false;
  const int place = place_among_kept(kernel.axes, axis);
  const int64_t items = kernel.shape[axis];
  if (kernel.folds[0].output.size() < 16 * items || element_count(kernel.shape) < kGrain * items)
    return false;
  Shape shape = kernel.shape;
  shape[axis] = 1;
  parallel_for(items, later || items < thread_count() ? items : 1, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const auto narrow = [&](View& view, int at) {
        view.offset += item * view.strides[at];
        view.shape[at] = 1;
      };
      std::vector<View> inputs = kernel.inputs;
      Sweep part{kernel.program, shape, kernel.axes, inputs, kernel.outputs, kernel.folds};
      for (View& view : inputs) narrow(view, axis);
      for (View& view : part.outputs) narrow(view, axis);
      for (Sweep::Result& fold : part.folds) narrow(fold.output, place);
      sweep(part, later);
    }
  });
  return true;
}

// Blocks that pass through no scratch memory need not fit the first-level cache. Zero for others.
int64_t long_block(const Sweep& kernel, const std::vector<Terms>& folded, const Layout& layout) {
  constexpr int64_t kLongest = 1 << 14, kShortest = 1 << 10;
  const Instruction& load = kernel.program.code[folded[0].value];
  const auto suits = [&](const Terms& terms) {
    return terms.value == folded[0].value && terms.takes_long_lines() &&
           !finds_position(terms.reduction);
  };
  if (load.code != Instruction::Load || load.dtype != wide_type(load.dtype) ||
      !kernel.outputs.empty() || !std::all_of(folded.begin(), folded.end(), suits)) {
    return 0;
  }
  int64_t run = 1;
  for (size_t i = layout.shape.size(); i-- > 0 && layout.strides[load.args[0]][i] == run;)
    run *= layout.shape[i];
  return run > kShortest ? std::min(run, kLongest) : 0;
}

}  // namespace

Partials::Partials(const Terms& terms, int64_t chunks, int64_t results, bool columns)
    : reduction_(terms.reduction),
      accumulator_(terms.accumulator),
      fold_(terms.fold(columns)),
      chunks_(chunks),
      results_(results),
      values_(chunks * results * size_of(accumulator_)),
      positions_(finds_position(reduction_) ? chunks * results : 0),
      means_(reduction_ == Reduction::Spread ? chunks * results : 0),
      counts_(chunks) {}

void Partials::add(int64_t chunk, int64_t result, FoldBlock block) {
  const int64_t at = chunk * results_ + result;
  block.results = values_.data() + at * size_of(accumulator_);
  if (finds_position(reduction_)) block.positions = positions_.data() + at;
  if (reduction_ == Reduction::Spread) block.means = means_.data() + at;
  fold_(block);
}

void Partials::join_spreads() {
  double *spreads = reinterpret_cast<double*>(values_.data()), *means = means_.data();
  double count = counts_[0];
  for (int64_t chunk = 1; chunk < chunks_; count += counts_[chunk++]) {
    const double share = counts_[chunk] / (count + counts_[chunk]);
    for (int64_t i = 0, j = chunk * results_; i < results_; ++i, ++j) {
      const double gap = means[j] - means[i];
      spreads[i] += spreads[j] + gap * gap * share * count;
      means[i] += gap * share;
    }
  }
}

void Partials::finish(const View& output) {
  const bool positional = finds_position(reduction_);
  // The later chunks are folded into the first.
  if (reduction_ == Reduction::Spread) {
    join_spreads();
  } else if (chunks_ > 1) {
    std::vector<int64_t> winners(positional ? results_ : 0);
    fold_loop(reduction_, accumulator_,
              true)({values_.data() + results_ * size_of(accumulator_), chunks_ - 1, results_,
                     values_.data(), winners.data(), 1, false});
    for (size_t i = 0; i < winners.size(); ++i) {
      positions_.data()[i] = positions_.data()[winners[i] * results_ + i];
    }
  }
  const auto& buffer = positional ? positions_.buffer() : values_.buffer();
  const DType dtype = positional ? DType::Int64 : accumulator_;
  // For a few results, binding a copy would take longer than the reduction.
  if (results_ > kGrain || !is_dense(output) || is_narrow(output.dtype)) {
    backend().copy({buffer, 0, output.shape, dense_strides(output.shape), dtype}, output);
  } else if (dtype == output.dtype) {
    std::memcpy(output.data(), buffer->data, results_ * size_of(dtype));
  } else {
    cast_loop(dtype, output.dtype)(output.data(), buffer->data, nullptr, nullptr, results_);
  }
}

void sweep(const Sweep& kernel, Prepared* later) {
  if (has_few_terms(kernel)) return later ? throw NotRecordable() : reduce_by_terms(kernel);
  Layout layout(kernel);
  if (sweeps_by_item(kernel, layout, later)) return;
  const bool columns = layout.columns;
  Program program = kernel.program;
  std::vector<Terms> folded;
  for (size_t i = 0; i < kernel.folds.size(); ++i) {
    int& value = program.results[kernel.outputs.size() + i];
    value = folded.emplace_back(program, value, kernel.folds[i].reduction).value;
  }
  const int64_t limit = long_block(kernel, folded, layout);
  BoundProgram bound(program, kernel.inputs, kernel.outputs, std::move(layout.shape),
                     std::move(layout.strides), 0, limit);

  const int64_t results = kernel.folds[0].output.size();
  const int64_t inner = columns ? results : element_count(kernel.shape) / results;
  const int64_t inner_blocks = bound.tiling().count_from(layout.outer_rank);
  const int64_t outer_blocks = bound.tiling().count() / inner_blocks;
  const int64_t kept_blocks = columns ? inner_blocks : outer_blocks;
  const int64_t reduced_blocks = columns ? outer_blocks : inner_blocks;
  const int64_t chunk =
      std::max(bound.grain(), ceil_div(reduced_blocks, ceil_div(kReductionTasks, kept_blocks)));
  const int64_t chunks = ceil_div(reduced_blocks, chunk);

  std::vector<Partials> partials;
  for (const Terms& terms : folded) partials.emplace_back(terms, chunks, results, columns);
  const int64_t grain = ceil_div(bound.grain(), std::min(chunk, reduced_blocks));
  std::vector<Sweep::Result> folds = kernel.folds;
  for (Sweep::Result& fold : folds) fold.output = permuted(fold.output, layout.kept_order);
  perform(later, [=, bound = std::move(bound), partials = std::move(partials),
                  folds = std::move(folds)]() mutable {
    parallel_for(chunks * kept_blocks, grain, [&](int64_t begin, int64_t end) {
      Evaluator evaluator(bound);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / kept_blocks, k = task % kept_blocks, first = row * chunk;
        int64_t seen = 0;
        for (int64_t r = first; r < std::min(first + chunk, reduced_blocks); ++r) {
          const auto block = evaluator.run(columns ? r * kept_blocks + k : k * reduced_blocks + r);
          const int64_t line = block.start / inner, column = block.start % inner;
          const int64_t width = std::min(block.size, inner), lines = block.size / width;
          for (size_t i = 0; i < partials.size(); ++i) {
            const int64_t position = folds[i].reduction == Reduction::Spread ? seen
                                     : columns                               ? line
                                                                             : column;
            partials[i].add(
                row, columns ? column : line,
                {evaluator.result(i), lines, width, nullptr, nullptr, position, r == first});
          }
          seen += columns ? lines : width;
        }
        for (size_t i = 0; k == 0 && i < partials.size(); ++i) partials[i].set_count(row, seen);
      }
    });
    for (size_t i = 0; i < partials.size(); ++i) partials[i].finish(folds[i].output);
  });
}

namespace {

Sweep sweep_of(const Reduce& kernel) {
  return {kernel.program, kernel.shape, kernel.axes,
          kernel.inputs,  {},           {{kernel.reduction, kernel.output}}};
}

}  // namespace

void CpuBackend::run(const Reduce& kernel) { sweep(sweep_of(kernel)); }

void CpuBackend::prepare(const Reduce& kernel, Prepared& later) { sweep(sweep_of(kernel), &later); }

}  // namespace frazil::tensor::cpu
