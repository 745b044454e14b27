// Runs a fused kernel that a back end has declined as separate reductions and maps.
#include <algorithm>
#include <utility>

#include "exec/stepper.h"

namespace frazil::tensor {
namespace {

class Stages {
 public:
  Stages(Backend& backend, const Fused& kernel)
      : backend_(backend), kernel_(kernel), reduced_(kernel.program.code.size()) {}

  void run() {
    const Program& program = kernel_.program;
    for (size_t i = 0; i < program.code.size(); ++i) {
      const Instruction& instruction = program.code[i];
      if (instruction.code != Instruction::Reduce || reduced_[i].buffer) continue;
      reduce_together();
      if (reduced_[i].buffer) continue;
      reduced_[i] = instruction.reduction == Reduction::Spread
                        ? spread(instruction.args[0])
                        : reduce(part({instruction.args[0]}), instruction.reduction, kernel_.axes);
    }
    Axes others;
    for (int axis = 0; axis < static_cast<int>(kernel_.shape.size()); ++axis) {
      if (!std::count(kernel_.axes.begin(), kernel_.axes.end(), axis)) others.push_back(axis);
    }
    for (size_t i = 0; i < kernel_.outputs.size(); ++i) {
      if (kernel_.extents[i] != Fused::Across) continue;
      const View& output = kernel_.outputs[i];
      View sums = reduce(part({program.results[i]}), Reduction::Sum, others);
      sums.shape = output.shape;
      backend_.copy(sums, output);
    }
    store(Fused::Row);
    store(Fused::Full);  // Last, since these may overwrite inputs.
  }

 private:
  struct Part {
    Program program;
    Views inputs;
  };

  // The code that some values need, with each reduction that has been run as one more input.
  Part part(const Ids& results) const {
    const Program& whole = kernel_.program;
    std::vector<bool> live(whole.code.size());
    for (int result : results) live[result] = true;
    for (size_t i = live.size(); i-- > 0;) {
      if (!live[i] || whole.code[i].code == Instruction::Reduce) continue;
      for (int k = 0; k < whole.code[i].arity(); ++k) live[whole.code[i].args[k]] = true;
    }
    Part part{{{}, whole.constants, {}}, {}};
    Ids moved(live.size());
    const auto add_input = [&](const View& view) {
      part.inputs.push_back(view);
      return static_cast<int>(part.inputs.size()) - 1;
    };
    for (size_t i = 0; i < live.size(); ++i) {
      if (!live[i]) continue;
      Instruction instruction = whole.code[i];
      if (instruction.code == Instruction::Reduce) {
        instruction = {Instruction::Load, {}, instruction.dtype, {add_input(reduced_[i])}};
      } else if (instruction.code == Instruction::Load || instruction.code == Instruction::Index) {
        instruction.args[0] = add_input(kernel_.inputs[instruction.args[0]]);
      }
      for (int k = 0; k < instruction.arity(); ++k)
        instruction.args[k] = moved[instruction.args[k]];
      moved[i] = static_cast<int>(part.program.code.size());
      part.program.code.push_back(instruction);
    }
    for (int result : results) part.program.results.push_back(moved[result]);
    return part;
  }

  // The result is repeated along `axes`, to the kernel's shape.
  View reduce(const Part& part, Reduction reduction, const Axes& axes) const {
    Shape shape = kernel_.shape;
    for (size_t i = axes.size(); i-- > 0;) shape.erase(shape.begin() + axes[i]);
    View result = backend_.empty(shape, part.program.code[part.program.results[0]].dtype);
    backend_.run(Reduce{part.program, reduction, kernel_.shape, axes, part.inputs, result});
    for (int axis : axes) result.strides.insert(result.strides.begin() + axis, 0);
    result.shape = kernel_.shape;
    return result;
  }

  // Offers the back end, as one kernel, all the plain reductions that wait for no other.
  void reduce_together() {
    const std::vector<Instruction>& code = kernel_.program.code;
    std::vector<bool> waits(code.size());
    Ids ready, terms;
    for (size_t i = 0; i < code.size(); ++i) {
      for (int k = 0; k < code[i].arity(); ++k) waits[i] = waits[i] || waits[code[i].args[k]];
      if (code[i].code != Instruction::Reduce) continue;
      if (!reduced_[i].buffer && !waits[i] && code[i].reduction <= Reduction::Min) {
        ready.push_back(i);
        terms.push_back(code[i].args[0]);
      }
      waits[i] = !reduced_[i].buffer;
    }
    if (ready.size() < 2) return;
    Part all = part(terms);
    Fused together{all.program,  kernel_.shape,
                   kernel_.axes, all.inputs,
                   {},           std::vector(ready.size(), Fused::Row)};
    Shape row = kernel_.shape;
    for (int axis : kernel_.axes) row[axis] = 1;
    for (size_t n = 0; n < ready.size(); ++n) {
      Instruction& reduction = all.program.code.emplace_back(code[ready[n]]);
      reduction.args[0] = std::exchange(all.program.results[n], all.program.code.size() - 1);
      together.outputs.push_back(backend_.empty(row, reduction.dtype));
    }
    if (!backend_.try_run(std::as_const(together))) return;
    for (size_t n = 0; n < ready.size(); ++n) {
      View& result = reduced_[ready[n]] = together.outputs[n];
      for (int axis : kernel_.axes) result.strides[axis] = 0;
      result.shape = kernel_.shape;
    }
  }

  View spread(int value) const {
    Part terms = part({value});
    const View sums = reduce(terms, Reduction::Sum, kernel_.axes);
    Program& program = terms.program;
    const auto add = [&](Instruction::Code code, Op op, int a, int b = 0) {
      program.code.push_back({code, op, sums.dtype, {a, b}});
      return static_cast<int>(program.code.size()) - 1;
    };
    int64_t count = 1;
    for (int axis : kernel_.axes) count *= kernel_.shape[axis];
    const int total = add(Instruction::Load, {}, static_cast<int>(terms.inputs.size()));
    const int divisor = add(Instruction::Constant, {}, static_cast<int>(program.constants.size()));
    terms.inputs.push_back(sums);
    program.constants.push_back({count, static_cast<double>(count)});
    const int mean = add(Instruction::Apply, Op::Divide, total, divisor);
    const int distance = add(Instruction::Apply, Op::Subtract, program.results[0], mean);
    program.results = {add(Instruction::Apply, Op::Multiply, distance, distance)};
    return reduce(terms, Reduction::Sum, kernel_.axes);
  }

  void store(Fused::Extent extent) const {
    Ids results;
    Views outputs;
    for (size_t i = 0; i < kernel_.outputs.size(); ++i) {
      if (kernel_.extents[i] != extent) continue;
      results.push_back(kernel_.program.results[i]);
      outputs.push_back(kernel_.outputs[i]);
    }
    if (outputs.empty()) return;
    Part values = part(results);
    for (View& input : values.inputs) input.shape = outputs[0].shape;
    backend_.run(Map{values.program, std::move(values.inputs), std::move(outputs)});
  }

  Backend& backend_;
  const Fused& kernel_;
  Views reduced_;  // By instruction.
};

}  // namespace

void run_in_stages(Backend& backend, const Fused& kernel) { Stages(backend, kernel).run(); }

}  // namespace frazil::tensor
