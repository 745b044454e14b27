// The Map kernel: runs an elementwise program in the output's memory order, on all threads.
#include <cstdlib>

#include "cpu/backend.h"
#include "cpu/copy.h"
#include "cpu/evaluator.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

// A slab of each operand stays in the second-level cache, and has this many lines where it can.
constexpr int64_t kSlabElements = 1 << 16, kSlabLines = 32;

bool copies(const Map& kernel) {
  const std::vector<Instruction>& code = kernel.program.code;
  return code.size() == 1 && code[0].code == Instruction::Load && kernel.outputs.size() == 1 &&
         try_copy(kernel.inputs[code[0].args[0]], kernel.outputs[0]);
}

// The kernel's loops, in the order of its first output.
struct Loops {
  Shape shape;
  std::vector<Strides> strides;  // The inputs' and then the outputs'.

  explicit Loops(const Map& kernel) {
    const Axes order = memory_order(kernel.outputs[0]);
    const auto reordered = [&](const std::vector<int64_t>& values) {
      std::vector<int64_t> result(order.size());
      for (size_t i = 0; i < order.size(); ++i) result[i] = values[order[i]];
      return result;
    };
    shape = reordered(kernel.outputs[0].shape);
    strides.reserve(kernel.inputs.size() + kernel.outputs.size());
    for (const View& view : kernel.inputs) strides.push_back(reordered(view.strides));
    for (const View& view : kernel.outputs) strides.push_back(reordered(view.strides));
    collapse_axes(shape, strides);
  }

  // An operand that is transposed against the loops uses one element of each cache line it touches.
  // This is its own fastest axis, or -1 if it has none or that does not matter.
  int axis_across(const Strides& steps) const {
    if (shape.back() < 16 || std::abs(steps.back()) < kFarStride ||
        element_count(shape) < kGrain / 8)
      return -1;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
      if (std::abs(steps[axis]) == 1 && shape[axis] >= 8) return axis;
    }
    return -1;
  }
};

const View& operand_of(const Map& kernel, size_t i) {
  return i < kernel.inputs.size() ? kernel.inputs[i] : kernel.outputs[i - kernel.inputs.size()];
}

void run_blocks(const BoundProgram& bound, int64_t begin, int64_t end) {
  Evaluator evaluator(bound);
  for (int64_t i = begin; i < end; ++i) evaluator.run(i);
}

BoundProgram bind(const Map& kernel, Loops loops) {
  return {kernel.program, kernel.inputs, kernel.outputs, std::move(loops.shape),
          std::move(loops.strides)};
}

// On the calling thread, whatever the layouts.
void run_alone(const Map& kernel) {
  const BoundProgram bound = bind(kernel, Loops(kernel));
  run_blocks(bound, 0, bound.tiling().count());
}

void copy_alone(const View& from, const View& to) {
  const Program load{{{Instruction::Load, {}, from.dtype}}, {}, {0}};
  if (from.buffer != to.buffer && !try_copy(from, to)) run_alone({load, {from}, {to}});
}

// Transposed operands go through row-major copies, a slab at a time. False if there are none.
bool runs_in_slabs(const Map& kernel, const Loops& loops) {
  const auto crosses = [&](size_t i) {
    return operand_of(kernel, i).buffer && loops.axis_across(loops.strides[i]) >= 0;
  };
  size_t crossing = 0;
  while (crossing < loops.strides.size() && !crosses(crossing)) ++crossing;
  if (crossing == loops.strides.size()) return false;

  const int across = loops.axis_across(loops.strides[crossing]);
  Shape slab = loops.shape, counts(slab.size());
  for (size_t axis = 0; axis < slab.size(); ++axis) {
    const int64_t extent = slab[axis], others = element_count(slab) / extent;
    const int64_t most = std::max(kSlabElements / others, int(axis) == across ? kSlabLines : 1);
    slab[axis] = ceil_div(extent, std::max<int64_t>(1, extent / most));
    counts[axis] = ceil_div(extent, slab[axis]);
  }
  parallel_for(element_count(counts), 1, [&](int64_t task, int64_t) {
    Shape starts(slab.size()), shape = slab;
    for (size_t axis = slab.size(); axis-- > 0; task /= counts[axis]) {
      starts[axis] = task % counts[axis] * slab[axis];
      shape[axis] = std::min(slab[axis], loops.shape[axis] - starts[axis]);
    }
    Map part{kernel.program, {}, {}};
    std::vector<View> targets;
    for (size_t i = 0; i < loops.strides.size(); ++i) {
      const View& whole = operand_of(kernel, i);
      const View view = sliced({whole.buffer, whole.offset, shape, loops.strides[i], whole.dtype},
                               starts, Shape(shape.size(), 1), shape);
      const bool is_input = i < kernel.inputs.size();
      const View staged = crosses(i) ? backend().empty(shape, view.dtype) : view;
      if (is_input) copy_alone(view, staged);
      (is_input ? part.inputs : part.outputs).push_back(staged);
      if (!is_input) targets.push_back(view);
    }
    run_alone(part);
    for (size_t i = 0; i < targets.size(); ++i) copy_alone(part.outputs[i], targets[i]);
  });
  return true;
}

void run_task(const BoundProgram& bound, int64_t task) {
  const int64_t begin = task * bound.grain();
  run_blocks(bound, begin, std::min(begin + bound.grain(), bound.tiling().count()));
}

int64_t task_count(const BoundProgram& bound) {
  return ceil_div(bound.tiling().count(), bound.grain());
}

}  // namespace

void CpuBackend::run(const Map& kernel) {
  if (copies(kernel)) return;
  Loops loops(kernel);
  if (runs_in_slabs(kernel, loops)) return;
  const BoundProgram bound = bind(kernel, std::move(loops));
  parallel_for(task_count(bound), 1, [&](int64_t task, int64_t) { run_task(bound, task); });
}

void CpuBackend::run_together(const std::vector<Map>& kernels) {
  // A small kernel is one task, which also binds its program. The others' tasks follow those.
  std::vector<const Map*> small;
  std::vector<BoundProgram> programs;
  std::vector<int64_t> firsts = {0};
  for (const Map& kernel : kernels) {
    if (kernel.outputs[0].size() <= kGrain / 8) {
      small.push_back(&kernel);
    } else if (Loops loops(kernel); !copies(kernel) && !runs_in_slabs(kernel, loops)) {
      programs.push_back(bind(kernel, std::move(loops)));
    }
  }
  for (const BoundProgram& bound : programs) firsts.push_back(firsts.back() + task_count(bound));
  const int64_t whole = small.size();
  parallel_for(whole + firsts.back(), 1, [&](int64_t task, int64_t) {
    if (task < whole) return run(*small[task]);
    const size_t i =
        std::upper_bound(firsts.begin(), firsts.end(), task - whole) - firsts.begin() - 1;
    run_task(programs[i], task - whole - firsts[i]);
  });
}

void CpuBackend::prepare(const Map& kernel, Prepared& later) {
  later.emplace_back(
      [bound = bind(kernel, Loops(kernel))] { run_blocks(bound, 0, bound.tiling().count()); });
}

}  // namespace frazil::tensor::cpu
