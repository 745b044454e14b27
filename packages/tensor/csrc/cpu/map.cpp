// The Map kernel: runs an elementwise program in the output's memory order, on all threads.
#include <cstdlib>

#include "cpu/backend.h"
#include "cpu/evaluator.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kTileWidth = 16;

// An operand that is transposed against the loop uses one element of each cache line it touches.
// This is that operand's own fastest axis, or -1 if there is none or it does not matter.
int axis_across(const Shape& shape, const std::vector<Strides>& operands) {
  const int last = shape.size() - 1;
  if (shape[last] < kTileWidth || element_count(shape) < kGrain / 8) return -1;
  int across = -1;
  for (const Strides& strides : operands) {
    if (std::abs(strides[last]) < 16) continue;
    for (int axis = 0; axis < last; ++axis) {
      if (std::abs(strides[axis]) == 1 && shape[axis] >= 8) across = axis;
    }
  }
  return across;
}

// Splitting the last axis, and moving `across` between the parts, makes each block a tile that uses
// whole lines on both sides.
void tile(Shape& shape, std::vector<Strides>& operands, int across, int64_t width) {
  const int last = shape.size() - 1;
  const auto rearrange = [&](std::vector<int64_t>& values, int64_t outer, int64_t inner) {
    const int64_t moved = values[across];
    values.back() = outer;
    values.erase(values.begin() + across);
    values.push_back(moved);
    values.push_back(inner);
  };
  rearrange(shape, shape[last] / width, width);
  for (Strides& strides : operands) rearrange(strides, strides[last] * width, strides[last]);
}

// The kernel as one program, or as two if its tiles leave some columns over.
void bind_program(const Map& kernel, std::vector<BoundProgram>& programs) {
  const Axes order = memory_order(kernel.outputs[0]);
  const auto reordered = [&](const std::vector<int64_t>& values) {
    std::vector<int64_t> result(order.size());
    for (size_t i = 0; i < order.size(); ++i) result[i] = values[order[i]];
    return result;
  };
  Shape shape = reordered(kernel.outputs[0].shape);
  std::vector<Strides> strides;
  strides.reserve(kernel.inputs.size() + kernel.outputs.size());
  for (const View& view : kernel.inputs) strides.push_back(reordered(view.strides));
  for (const View& view : kernel.outputs) strides.push_back(reordered(view.strides));
  collapse_axes(shape, strides);
  if (const int across = axis_across(shape, strides); across >= 0) {
    const int64_t width = std::min(2 * kTileWidth, shape.back()), over = shape.back() % width;
    shape.back() -= over;
    if (over) {
      std::vector<View> inputs = kernel.inputs, outputs = kernel.outputs;
      auto steps = strides.begin();
      for (auto* views : {&inputs, &outputs}) {
        for (View& view : *views) view.offset += shape.back() * steps++->back();
      }
      Shape rest = shape;
      rest.back() = over;
      std::vector<Strides> rest_strides = strides;
      tile(rest, rest_strides, across, over);
      programs.emplace_back(kernel.program, inputs, outputs, std::move(rest),
                            std::move(rest_strides));
    }
    tile(shape, strides, across, width);
  }
  programs.emplace_back(kernel.program, kernel.inputs, kernel.outputs, std::move(shape),
                        std::move(strides));
}

void run_task(const BoundProgram& bound, int64_t task) {
  const int64_t begin = task * bound.grain();
  const int64_t end = std::min(begin + bound.grain(), bound.tiling().count());
  Evaluator evaluator(bound);
  for (int64_t i = begin; i < end; ++i) evaluator.run(i);
}

int64_t task_count(const BoundProgram& bound) {
  return ceil_div(bound.tiling().count(), bound.grain());
}

}  // namespace

void CpuBackend::run(const Map& kernel) {
  std::vector<BoundProgram> programs;
  bind_program(kernel, programs);
  for (const BoundProgram& bound : programs) {
    parallel_for(task_count(bound), 1, [&](int64_t task, int64_t) { run_task(bound, task); });
  }
}

void CpuBackend::run_together(const std::vector<Map>& kernels) {
  // A small kernel is one task, which also binds its program. The others' tasks follow those.
  std::vector<const Map*> small;
  std::vector<BoundProgram> programs;
  std::vector<int64_t> firsts = {0};
  for (const Map& kernel : kernels) {
    if (kernel.outputs[0].size() <= kGrain / 8) {
      small.push_back(&kernel);
    } else {
      bind_program(kernel, programs);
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
  std::vector<BoundProgram> programs;
  bind_program(kernel, programs);
  for (BoundProgram& program : programs) {
    later.emplace_back([bound = std::move(program)] {
      for (int64_t task = 0; task < task_count(bound); ++task) run_task(bound, task);
    });
  }
}

}  // namespace frazil::tensor::cpu
