// Reductions of a few terms, as over a pooling window, run as a Map with the code of each term.
#include "cpu/backend.h"
#include "cpu/reduce.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kMostTerms = 9, kFewestResults = 2048;

// The elements of `view` at one row-major position along `axes`.
View term_of(View view, const Axes& axes, int64_t position) {
  for (size_t i = axes.size(); i-- > 0;) {
    const int axis = axes[i];
    view.offset += position % view.shape[axis] * view.strides[axis];
    position /= view.shape[axis];
    view.shape.erase(view.shape.begin() + axis);
    view.strides.erase(view.strides.begin() + axis);
  }
  return view;
}

}  // namespace

bool has_few_terms(const Sweep& kernel) {
  const auto& [reduction, output] = kernel.folds[0];
  const int64_t terms = element_count(kernel.shape) / output.size();
  const bool combines =
      reduction == Reduction::Sum || reduction == Reduction::Max || reduction == Reduction::Min;
  return kernel.folds.size() == 1 && kernel.outputs.empty() && combines &&
         is_kind(output.dtype, kFloat) && terms <= kMostTerms && output.size() >= kFewestResults;
}

void reduce_by_terms(const Sweep& kernel) {
  const auto& [reduction, output] = kernel.folds[0];
  const int64_t terms = element_count(kernel.shape) / output.size();
  const Op op = reduction == Reduction::Sum   ? Op::Add
                : reduction == Reduction::Max ? Op::Maximum
                                              : Op::Minimum;
  const DType wide = compute_type(output.dtype);
  Program whole{{}, kernel.program.constants, {}};
  const auto add = [&](Instruction instruction) {
    whole.code.push_back(instruction);
    return static_cast<int>(whole.code.size()) - 1;
  };
  std::vector<View> inputs;
  int total = 0;
  for (int64_t term = 0; term < terms; ++term) {
    const int first = whole.code.size();
    for (Instruction next : kernel.program.code) {
      for (int k = 0; k < next.arity(); ++k) next.args[k] += first;
      if (next.code == Instruction::Load || next.code == Instruction::Index)
        next.args[0] += inputs.size();
      add(next);
    }
    for (const View& input : kernel.inputs) inputs.push_back(term_of(input, kernel.axes, term));
    const int value = add({Instruction::Cast, {}, wide, {first + kernel.program.results[0]}});
    total = term == 0 ? value : add({Instruction::Apply, op, wide, {total, value}});
  }
  whole.results = {add({Instruction::Cast, {}, output.dtype, {total}})};

  // The loops follow the output, so it is first made in the order of an input that repeats nothing.
  const View* leader = &output;
  for (const View& input : inputs) {
    bool whole_size = input.buffer != nullptr;
    for (int i = 0; i < input.rank(); ++i)
      whole_size &= input.strides[i] != 0 || input.shape[i] == 1;
    if (whole_size) leader = &input;
  }
  const Axes order = memory_order(*leader);
  const View staged =
      is_dense(output, order) ? output : backend().empty(output.shape, output.dtype, order);
  backend().run(Map{whole, std::move(inputs), {staged}});
  deliver(staged, output);
}

}  // namespace frazil::tensor::cpu
