// A Fused kernel as passes in the order of memory. Each sweep does all the reductions whose terms
// the earlier ones have made known.
#include <algorithm>

#include "cpu/backend.h"
#include "cpu/reduce.h"

namespace frazil::tensor::cpu {
namespace {

class Sweeps {
 public:
  Sweeps(const Fused& kernel, Prepared* later)
      : kernel_(kernel),
        code_(kernel.program.code),
        later_(later),
        inputs_(kernel.inputs),
        values_(code_.size()) {
    for (size_t i = 0; i < code_.size(); ++i) {
      const Instruction& instruction = code_[i];
      Value& value = values_[i];
      const bool reduces = instruction.code == Instruction::Reduce;
      if (instruction.code == Instruction::Load || instruction.code == Instruction::Index) {
        for (int axis : kernel.axes)
          value.by_row &=
              kernel.shape[axis] == 1 || inputs_[instruction.args[0]].strides[axis] == 0;
      }
      for (int k = 0; k < instruction.arity(); ++k) {
        value.level = std::max(value.level, values_[instruction.args[k]].level + reduces);
        value.by_row &= reduces || values_[instruction.args[k]].by_row;
      }
      for (int k = 0; k < instruction.arity(); ++k)
        values_[instruction.args[k]].repeated |= reduces || !value.by_row;
      levels_ = std::max(levels_, value.level);
    }
  }

  void run() {
    Outputs full, rows;
    bool stores_last = false;  // Since an output may overwrite an input, all go in one pass.
    for (size_t i = 0; i < kernel_.outputs.size(); ++i) {
      const int result = kernel_.program.results[i];
      const bool is_full = kernel_.extents[i] == Fused::Full;
      (is_full ? full : rows).add(result, kernel_.outputs[i]);
      values_[result].repeated |= is_full;
      stores_last |= is_full && values_[result].level == levels_;
    }
    for (int level = 1; level <= levels_; ++level) {
      reduce(level, level == levels_ && !stores_last ? full : Outputs{});
      compute_rows(level);
    }
    map(rows);
    if (stores_last) map(full);
  }

 private:
  struct Value {
    int level = 0;          // How many sweeps come before it is known.
    bool by_row = true;     // It is the same along a row.
    bool repeated = false;  // Code for each element uses it.
    int input = -1;         // The one that holds it, once it has been computed.
  };
  struct Outputs {
    std::vector<int> results;
    std::vector<View> views;

    void add(int result, View view) { results.push_back(result), views.push_back(std::move(view)); }
  };

  // Memory for a value of each row, without the reduced axes.
  View for_rows(int value) const {
    Shape kept = kernel_.shape;
    for (size_t i = kernel_.axes.size(); i-- > 0;) kept.erase(kept.begin() + kernel_.axes[i]);
    return backend().empty(kept, code_[value].dtype);
  }

  View repeated(View view) const {
    for (int axis : kernel_.axes) view.strides.insert(view.strides.begin() + axis, 0);
    view.shape = kernel_.shape;
    return view;
  }

  void keep(int value, View view) {
    values_[value].input = inputs_.size();
    view.shape = kernel_.shape;
    inputs_.push_back(std::move(view));
  }

  void reduce(int level, Outputs stored) {
    std::vector<int> reductions;
    std::vector<Sweep::Result> folds;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].code != Instruction::Reduce || values_[i].level != level) continue;
      reductions.push_back(i);
      stored.results.push_back(code_[i].args[0]);
      folds.push_back({code_[i].reduction, for_rows(i)});
    }
    // With `later`, the sweep's work keeps the memory of its results alive.
    sweep({code_for(stored.results), kernel_.shape, kernel_.axes, inputs_, std::move(stored.views),
           folds},
          later_);
    for (size_t i = 0; i < folds.size(); ++i)
      keep(reductions[i], repeated(std::move(folds[i].output)));
  }

  // Once for each row, what the later passes would compute for each element.
  void compute_rows(int level) {
    Outputs made;
    for (size_t i = 0; i < code_.size(); ++i) {
      const Value& value = values_[i];
      if (value.level != level || !value.by_row || !value.repeated || value.input >= 0) continue;
      made.add(i, repeated(for_rows(i)));
      for (int axis : kernel_.axes) made.views.back().shape[axis] = 1;
    }
    map(made);
    for (size_t i = 0; i < made.results.size(); ++i) keep(made.results[i], made.views[i]);
  }

  void map(const Outputs& outputs) const {
    if (outputs.views.empty()) return;
    const Program program = code_for(outputs.results);
    Map kernel{program, inputs_, outputs.views};
    for (View& input : kernel.inputs) input.shape = outputs.views[0].shape;
    later_ ? static_cast<CpuBackend&>(backend()).prepare(kernel, *later_) : backend().run(kernel);
  }

  // The code that `results` need, which loads what has been computed.
  Program code_for(const std::vector<int>& results) const {
    std::vector<int> moved(code_.size(), -1);
    for (int result : results) moved[result] = 0;
    for (size_t i = moved.size(); i-- > 0;) {
      if (moved[i] < 0 || values_[i].input >= 0) continue;
      for (int k = 0; k < code_[i].arity(); ++k) moved[code_[i].args[k]] = 0;
    }
    Program part{{}, kernel_.program.constants, {}};
    for (size_t i = 0; i < moved.size(); ++i) {
      if (moved[i] < 0) continue;
      Instruction next = code_[i];
      if (values_[i].input >= 0) next = {Instruction::Load, {}, next.dtype, {values_[i].input}};
      for (int k = 0; k < next.arity(); ++k) next.args[k] = moved[next.args[k]];
      moved[i] = part.code.size();
      part.code.push_back(next);
    }
    for (int result : results) part.results.push_back(moved[result]);
    return part;
  }

  const Fused& kernel_;
  const std::vector<Instruction>& code_;
  Prepared* later_;
  std::vector<View> inputs_;
  std::vector<Value> values_;
  int levels_ = 0;
};

}  // namespace

void run_in_sweeps(const Fused& kernel, Prepared* later) { Sweeps(kernel, later).run(); }

}  // namespace frazil::tensor::cpu
