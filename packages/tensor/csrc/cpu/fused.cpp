// The Fused kernel: elementwise code around reductions. If that code uses a reduction's result all
// along its row, a few rows at a time go through the whole program while they are in the cache.
// Otherwise, or if the rows are very long or lie across memory, it runs as sweeps.
#include <algorithm>

#include "cpu/backend.h"
#include "cpu/copy.h"
#include "cpu/evaluator.h"
#include "cpu/pool.h"
#include "cpu/reduce.h"

namespace frazil::tensor::cpu {
namespace {

// Longer rows would not stay in the second-level cache, and gain nothing from being done whole.
constexpr int64_t kLongestRow = 1 << 16;

bool needs_whole_rows(const Fused& kernel) {
  std::vector<bool> reduced;
  for (const Instruction& instruction : kernel.program.code) {
    bool uses = false;
    for (int k = 0; k < instruction.arity(); ++k) uses = uses || reduced[instruction.args[k]];
    if (uses && instruction.code == Instruction::Reduce) return true;
    reduced.push_back(uses || instruction.code == Instruction::Reduce);
  }
  for (size_t i = 0; i < kernel.outputs.size(); ++i) {
    if (kernel.extents[i] == Fused::Across) return true;
    if (kernel.extents[i] == Fused::Full && reduced[kernel.program.results[i]]) return true;
  }
  return false;
}

void run_by_rows(const Fused& kernel, int64_t length, Prepared* later = nullptr) {
  // Sums across rows come last among the results, where Evaluator::result() finds them.
  Program program = kernel.program;
  program.results.clear();
  std::vector<View> stored, across;
  for (const bool sums : {false, true}) {
    for (size_t i = 0; i < kernel.outputs.size(); ++i) {
      if ((kernel.extents[i] == Fused::Across) != sums) continue;
      program.results.push_back(kernel.program.results[i]);
      View& view = (sums ? across : stored).emplace_back(kernel.outputs[i]);
      if (kernel.extents[i] != Fused::Row) continue;
      for (int axis : kernel.axes) view.strides[axis] = 0;
    }
  }

  std::vector<Terms> summed;
  for (size_t i = stored.size(); i < program.results.size(); ++i) {
    program.results[i] = summed.emplace_back(program, program.results[i], Reduction::Sum).value;
  }

  Shape shape;
  std::vector<Strides> strides(kernel.inputs.size() + stored.size());
  const auto append = [&](int begin, int end) {
    Shape extents(kernel.shape.begin() + begin, kernel.shape.begin() + end);
    std::vector<Strides> steps;
    for (size_t i = 0; i < strides.size(); ++i) {
      const View& view =
          i < kernel.inputs.size() ? kernel.inputs[i] : stored[i - kernel.inputs.size()];
      steps.emplace_back(view.strides.begin() + begin, view.strides.begin() + end);
    }
    collapse_axes(extents, steps);
    shape.insert(shape.end(), extents.begin(), extents.end());
    for (size_t i = 0; i < strides.size(); ++i) {
      strides[i].insert(strides[i].end(), steps[i].begin(), steps[i].end());
    }
    return static_cast<int>(extents.size());
  };
  append(0, kernel.axes[0]);
  const int row_rank = append(kernel.axes[0], kernel.shape.size());
  BoundProgram bound(program, kernel.inputs, stored, std::move(shape), std::move(strides),
                     row_rank);

  const int64_t blocks = bound.tiling().count();
  const int64_t chunk =
      std::max(bound.grain(), across.empty() ? 1 : ceil_div(blocks, kReductionTasks));
  std::vector<Partials> sums;
  for (const Terms& terms : summed) sums.emplace_back(terms, ceil_div(blocks, chunk), length, true);
  perform(later, [=, bound = std::move(bound), sums = std::move(sums),
                  across = std::move(across)]() mutable {
    parallel_for(blocks, chunk, [&](int64_t begin, int64_t end) {
      Evaluator evaluator(bound);
      for (int64_t block = begin; block < end; ++block) {
        const int64_t rows = evaluator.run(block).size / length;
        for (size_t i = 0; i < sums.size(); ++i) {
          sums[i].add(begin / chunk, 0,
                      {evaluator.result(i), rows, length, nullptr, nullptr, 0, block == begin});
        }
      }
    });
    for (size_t i = 0; i < sums.size(); ++i) sums[i].finish(across[i]);
  });
}

// Transposing by tiles, there and back, costs less than reading such views row by row.
void run_on_dense_rows(Fused kernel, int64_t length) {
  const std::vector<View> outputs = kernel.outputs;
  for (View& input : kernel.inputs) input = untransposed(input);
  for (View& output : kernel.outputs) {
    if (output.shape == kernel.shape && is_transposed(output)) backend().allocate(output);
  }
  run_by_rows(kernel, length);
  for (size_t i = 0; i < outputs.size(); ++i) deliver(kernel.outputs[i], outputs[i]);
}

bool run_fused(const Fused& kernel, Prepared* later) {
  int64_t length = 1;
  for (int axis : kernel.axes) length *= kernel.shape[axis];
  const auto reduces = [](const Instruction& i) { return i.code == Instruction::Reduce; };
  // In rows of one element, nothing tells an operand that is the same along a row from any other.
  if (length == 1) return false;
  const bool has_reduction =
      std::any_of(kernel.program.code.begin(), kernel.program.code.end(), reduces);
  if (!needs_whole_rows(kernel)) {
    if (has_reduction) run_in_sweeps(kernel, later);
    return has_reduction;
  }
  bool transposed = false, along_rows = false;  // Whether any large operand is.
  for (const auto* views : {&kernel.inputs, &kernel.outputs}) {
    for (const View& view : *views) {
      if (view.shape == kernel.shape && view.buffer && !repeats(view))
        (is_transposed(view) ? transposed : along_rows) = true;
    }
  }
  if (length <= kLongestRow && !transposed) return run_by_rows(kernel, length, later), true;
  const bool sweeps = has_reduction &&
                      !std::count(kernel.extents.begin(), kernel.extents.end(), Fused::Across) &&
                      !(transposed && along_rows);
  if (!sweeps && length > kLongestRow) return false;
  if (later) throw NotRecordable();
  sweeps ? run_in_sweeps(kernel) : run_on_dense_rows(kernel, length);
  return true;
}

}  // namespace

bool CpuBackend::try_run(const Fused& kernel) { return run_fused(kernel, nullptr); }

bool CpuBackend::try_prepare(const Fused& kernel, Prepared& later) {
  return run_fused(kernel, &later);
}

}  // namespace frazil::tensor::cpu
