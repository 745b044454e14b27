// Translates a fusion group into a step: the program of its generated kernel, and its operands.
#include <algorithm>

#include "compiler/grouping.h"

namespace frazil::tensor {
namespace {

using Role = Primitive::Role;

bool same_code(const Instruction& a, const Instruction& b) {
  return a.code == b.code && a.op == b.op && a.dtype == b.dtype && a.reduction == b.reduction &&
         std::equal(a.args, a.args + 3, b.args);
}

class Emitter {
 public:
  Emitter(const Grouping& grouping, int group)
      : g_(grouping),
        flat_(grouping.flat),
        group_(group),
        operations_(grouping.groups[group].operations),
        domain_(grouping.domain_of(operations_, false).value()) {
    nest_.shape = domain_.shape;
    nest_.axes = domain_.axes;
  }

  Step run() {
    int reductions = 0;
    for (int index : operations_) {
      const Flat::Operation& op = g_.operation(index);
      reductions += op.role() == Role::Reduce;
      translate(op, g_.group_of[index] == group_ && g_.needed[op.outputs[0]]);
    }
    Program& program = nest_.program;
    for (Instruction& instruction : program.code) {
      if (instruction.code != Instruction::Index) continue;
      instruction.args[0] += static_cast<int>(step_.inputs.size());
    }

    const Instruction last = program.code.back();
    if (reductions > 0) nest_.kind = LoopNest::Fused;
    if (reductions == 1 && last.code == Instruction::Reduce && program.results.size() == 1 &&
        last.reduction != Reduction::Spread) {
      nest_.kind = LoopNest::Reduce;
      nest_.reduction = last.reduction;
      program.code.pop_back();
      program.results = {last.args[0]};
    }
    step_.device = flat_.spec(step_.outputs[0]).device;
    step_.nests = {std::make_shared<LoopNest>(std::move(nest_))};
    return std::move(step_);
  }

 private:
  void translate(const Flat::Operation& op, bool stored) {
    const int output = op.outputs[0];
    Fused::Extent extent = g_.extent(op) == domain_.size ? Fused::Full : Fused::Row;
    int value;
    if (op.role() == Role::Elementwise) {
      Instruction instruction = op.primitive->instruction();
      for (size_t k = 0; k < op.inputs.size(); ++k)
        instruction.args[k] = read(op.inputs[k], extent);
      value = define(instruction, output);
    } else if (op.role() == Role::Reduce) {
      value = read(op.inputs[0], Fused::Full);
      const Spans spans = spans_of(flat_.spec(op.inputs[0]).shape, op.primitive->axes());
      extent = spans == domain_.spans ? Fused::Row : Fused::Across;
      if (extent == Fused::Row) {
        value = define({Instruction::Reduce, {}, {}, {value}, op.primitive->reduction()}, output);
      }
    } else {
      value = read(output, extent);
    }
    values_.push_back(value);
    if (!stored) return;
    step_.outputs.push_back(output);
    nest_.program.results.push_back(value);
    nest_.outputs.push_back({extent, -1, extent == Fused::Full ? preferred_order(output) : Axes{}});
    if (extent == Fused::Full) nest_.outputs.back().margin = margin_for(output);
  }

  // Appends an instruction, unless there is one like it.
  int define(Instruction instruction, int id) {
    instruction.dtype = flat_.spec(id).dtype;
    std::vector<Instruction>& code = nest_.program.code;
    const auto at = std::find_if(code.begin(), code.end(), [&](const Instruction& other) {
      return same_code(other, instruction);
    });
    const int value = static_cast<int>(at - code.begin());
    if (at == code.end()) code.push_back(instruction);
    return value;
  }

  int read(int id, Fused::Extent extent) {
    const Flat::Value& value = flat_.values[id];
    if (value.constant) {
      // Each use has its own, so that the code does not depend on which constants are equal.
      const int slot = static_cast<int>(nest_.program.constants.size());
      nest_.program.constants.push_back(*value.constant);
      return define({Instruction::Constant, {}, {}, {slot}}, id);
    }
    if (value.index) {
      const View view = on_loops(*value.index, nest_, extent, true);
      const auto at = std::find_if(nest_.indices.begin(), nest_.indices.end(), [&](const View& v) {
        return v.offset == view.offset && v.strides == view.strides;
      });
      const int slot = static_cast<int>(at - nest_.indices.begin());
      if (at == nest_.indices.end()) nest_.indices.push_back(view);
      return define({Instruction::Index, {}, {}, {slot}}, id);
    }
    const int producer = g_.producer[g_.root(id)];
    const auto own = std::lower_bound(operations_.begin(), operations_.end(), producer);
    if (own != operations_.end() && *own == producer) return values_[own - operations_.begin()];

    size_t slot = 0;
    while (slot < step_.inputs.size() &&
           !(nest_.inputs[slot].extent == extent && same_elements(step_.inputs[slot], id))) {
      ++slot;
    }
    if (slot == step_.inputs.size()) {
      step_.inputs.push_back(id);
      nest_.inputs.push_back({extent});
    }
    return define({Instruction::Load, {}, {}, {static_cast<int>(slot)}}, id);
  }

  bool same_elements(int a, int b) const {
    const Origin &x = g_.origins[a], &y = g_.origins[b];
    return a == b ||
           (x.root == y.root && x.kind == y.kind && x.kind != Origin::Other && x.spans == y.spans);
  }

  Axes preferred_order(int id) const {
    if (!g_.options.has(Pass::Layout)) return {};
    for (int user : g_.users[id]) {
      const Flat::Operation& op = g_.operation(user);
      const auto at = std::find(op.inputs.begin(), op.inputs.end(), id);
      if (at == op.inputs.end()) continue;
      Axes order = op.primitive->preferred_order(at - op.inputs.begin(), flat_.spec(id));
      if (!order.empty()) return order;
    }
    return {};
  }

  // The few columns that a concatenation appends to a value, as when a product is aligned.
  int64_t margin_for(int id) const {
    const Shape& shape = flat_.spec(id).shape;
    if (shape.size() < 2 || !g_.options.has(Pass::Layout)) return 0;
    for (int user : g_.users[id]) {
      const Flat::Operation& op = g_.operation(user);
      if (!op.primitive->is("concat") || g_.root(op.inputs[0]) != id) continue;
      const int64_t margin = flat_.spec(op.outputs[0]).shape.back() - shape.back();
      const bool has_same_rows = flat_.spec(op.inputs[0]).shape.back() == shape.back();
      if (has_same_rows && 0 < margin && 16 * margin <= shape.back()) return margin;
    }
    return 0;
  }

  const Grouping& g_;
  const Flat& flat_;
  const int group_;
  const Ids& operations_;
  const Domain domain_;
  Ids values_;  // The instruction of each operation so far.
  LoopNest nest_;
  Step step_;
};

}  // namespace

Step emit(const Grouping& grouping, int group) {
  if (!grouping.groups[group].opaque) return Emitter(grouping, group).run();
  return step_of(grouping.flat, grouping.operation(grouping.groups[group].operations[0]));
}

Step step_of(const Flat& flat, const Flat::Operation& op) {
  Step step;
  step.primitive = op.primitive;
  step.inputs = op.inputs;
  step.outputs = op.outputs;
  step.device = flat.spec(op.inputs.empty() ? op.outputs[0] : op.inputs[0]).device;
  return step;
}

}  // namespace frazil::tensor
