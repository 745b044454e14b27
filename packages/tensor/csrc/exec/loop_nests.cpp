// Runs generated kernels: chooses the memory layout of their outputs, reuses the buffers of inputs
// that nothing else owns, and hands them to the back end.
#include <algorithm>
#include <utility>

#include "compiler/loop_nest.h"
#include "exec/stepper.h"

namespace frazil::tensor {
namespace {

// A program's results are laid out like the input that has most elements of its own, so a
// channels-last tensor stays so from one convolution to the next.
const View* largest(const Views& inputs) {
  const View* best = nullptr;
  int64_t most = 1;
  for (const View& input : inputs) {
    int64_t count = 1;
    for (int i = 0; i < input.rank(); ++i) count *= input.strides[i] != 0 ? input.shape[i] : 1;
    if (count > most) best = &input, most = count;
  }
  return best;
}

// The order of an output's axes that comes nearest to an order of the loops.
Axes order_of_axes(const Shape& shape, const Shape& loops, const Axes& loop_order) {
  if (std::is_sorted(loop_order.begin(), loop_order.end())) return {};
  Axes axis_of(loops.size());
  int axis = static_cast<int>(shape.size());
  int64_t left = 1;
  for (size_t loop = loops.size(); loop-- > 0; left /= loops[loop]) {
    while (left == 1) left = shape[--axis];
    axis_of[loop] = axis;
  }
  Axes moved;
  for (int loop : loop_order) {
    if (!std::count(moved.begin(), moved.end(), axis_of[loop])) moved.push_back(axis_of[loop]);
  }
  Axes order(shape.size());
  auto next = moved.begin();
  for (size_t i = 0; i < shape.size(); ++i) order[i] = shape[i] == 1 ? i : *next++;
  return order;
}

// The operands of one nest, on its loops.
class Operands {
 public:
  Operands(Backend& backend, const LoopNest& nest, View* given, View* results) : nest_(nest) {
    inputs.reserve(nest.inputs.size() + nest.indices.size());
    for (size_t i = 0; i < nest.inputs.size(); ++i) {
      inputs.push_back(on_loops(std::move(given[i]), nest, nest.inputs[i].extent, true));
    }
    const View* model =
        nest.kind != LoopNest::Reduce && nest.shape.size() > 1 ? largest(inputs) : nullptr;
    const Axes loop_order = model ? memory_order(*model) : Axes{};
    for (size_t i = 0; i < nest.outputs.size(); ++i) {
      const LoopNest::Output& output = nest.outputs[i];
      View& result = results[i];
      Axes order = output.order;
      if (output.extent == Fused::Full && order.empty()) {
        order = order_of_axes(result.shape, nest.shape,
                              output.donor < 0 ? loop_order : memory_order(inputs[output.donor]));
      }
      Shape room = result.shape;
      if (output.margin && std::is_sorted(order.begin(), order.end())) room.back() += output.margin;
      result.strides = dense_strides(room, order);
      View& view = outputs.emplace_back(on_loops(result, nest, output.extent, false));
      result.buffer = view.buffer = reusable(output, view);
      if (!view.buffer) {
        result.buffer = view.buffer =
            backend.allocate_bytes(static_cast<size_t>(element_count(room)) * size_of(view.dtype));
      }
    }
    inputs.insert(inputs.end(), nest.indices.begin(), nest.indices.end());
  }

  Views inputs, outputs;

 private:
  // The memory of an input that is the very view that the output would be, and has no other owner.
  std::shared_ptr<Buffer> reusable(const LoopNest::Output& output, const View& view) const {
    if (output.extent != Fused::Full) return nullptr;
    const size_t bytes = static_cast<size_t>(view.size()) * size_of(view.dtype);
    const auto fits = [&](const View& input) {
      return input.buffer.use_count() == 1 && !input.buffer->shared && input.offset == 0 &&
             input.dtype == view.dtype && input.strides == view.strides &&
             input.buffer->bytes <= 2 * bytes + 512;
    };
    if (output.donor >= 0 && fits(inputs[output.donor])) return inputs[output.donor].buffer;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!nest_.inputs[i].reserved && fits(inputs[i])) return inputs[i].buffer;
    }
    return nullptr;
  }

  const LoopNest& nest_;
};

}  // namespace

void run_nests(Backend& backend, const Step& step, Views inputs, Views& outputs) {
  std::vector<Map> maps;
  View *given = inputs.data(), *results = outputs.data();
  for (const auto& nest : step.nests) {
    Operands operands(backend, *nest, given, results);
    if (nest->kind == LoopNest::Map) {
      maps.push_back({nest->program, std::move(operands.inputs), std::move(operands.outputs)});
    } else if (nest->kind == LoopNest::Reduce) {
      View& output = operands.outputs[0];
      for (size_t i = nest->axes.size(); i-- > 0;) {
        output.shape.erase(output.shape.begin() + nest->axes[i]);
      }
      output.strides = dense_strides(output.shape);
      backend.run(Reduce{nest->program, nest->reduction, nest->shape, nest->axes,
                         std::move(operands.inputs), std::move(output)});
    } else {
      Fused kernel{nest->program,
                   nest->shape,
                   nest->axes,
                   std::move(operands.inputs),
                   std::move(operands.outputs),
                   {}};
      for (const LoopNest::Output& output : nest->outputs) kernel.extents.push_back(output.extent);
      if (!backend.try_run(std::as_const(kernel))) run_in_stages(backend, kernel);
    }
    given += nest->inputs.size();
    results += nest->outputs.size();
  }
  if (maps.size() == 1) backend.run(maps[0]);
  if (maps.size() > 1) backend.run_together(maps);
}

}  // namespace frazil::tensor
