// Binds Compiled, one trace of a jitted function: runs its plan, and assigns the state it updates.
#include <algorithm>
#include <set>

#include "bindings/handle.h"
#include "bindings/profile.h"
#include "bindings/workers.h"
#include "compiler/commit.h"
#include "compiler/schedule.h"
#include "ops/absent.h"
#include "ops/collectives.h"

namespace frazil::tensor {
namespace {

// Their values at a moment when all are computed, and none is lent. Both waits release the GIL.
Arrays computed(const std::vector<Tensor*>& tensors) {
  for (;;) {
    const auto lent =
        std::find_if(tensors.begin(), tensors.end(), [](Tensor* t) { return bool(t->borrower); });
    if (lent != tensors.end()) {
      Lending::reclaim(**lent);
      continue;
    }
    Arrays arrays;
    arrays.reserve(tensors.size());
    for (const Tensor* tensor : tensors) arrays.push_back(tensor->value);
    if (std::all_of(arrays.begin(), arrays.end(),
                    [](const Array& a) { return a.node()->computed(); }))
      return arrays;
    compute(arrays);
  }
}

Views views_of(const Arrays& arrays) {
  Views views;
  views.reserve(arrays.size());
  for (const Array& array : arrays) views.push_back(array.view());
  return views;
}

bool is_same(const View& a, const View& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.strides == b.strides;
}

// The array whose memory this one has, if no pass changes the graph.
Array owner_of(Array x) {
  using Role = Primitive::Role;
  while (const Primitive* primitive = x.node()->primitive.get()) {
    if (primitive->role() != Role::View && primitive->role() != Role::Alias) break;
    x = Array(x.node()->inputs[0]);
  }
  return x;
}

// A broadcast takes no memory, and DLPack copies it.
bool repeats(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

// Its operands are the outside handles that the function used. The plan takes their values, and
// gives the results and the new values of those that were assigned. Absent gradients bypass it.
class Compiled {
 public:
  // The operands are appended to `handles`, and not kept.
  Compiled(const nb::callable& function, nb::list handles, const std::vector<int>& disabled) {
    Scope scope;
    scope.lifts = scope.fixes_absent = true;
    const nb::object returned = call_python(function);
    const auto result_handles = nb::cast<std::vector<nb::object>>(returned);
    for (const nb::object& handle : result_handles) read(tensor_of(handle));  // It may add a cell.
    find_views(scope, result_handles);
    const Arrays results = nb::cast<Arrays>(returned);
    for (const Scope::Cell& cell : scope.cells) check_writes(tensor_of(cell.handle));
    report_lost_write(true);

    PlanOptions options;
    for (int pass : disabled) options.disabled.set(pass);
    Arrays inputs, outputs;
    const auto add_output = [&](const Array& value) {
      if (value.node()->absent) return Output{-1, value.spec()};
      outputs.push_back(value);
      const Node& owner = *owner_of(value).node();
      return Output{int(outputs.size()) - 1, value.spec(), !owner.abstract,
                    owner.abstract && !owner.primitive};
    };
    for (const Array& result : results) results_.push_back(add_output(result));
    for (const Scope::Cell& cell : scope.cells) {
      const int input = cell.input.node()->absent ? -1 : int(inputs.size());
      if (input >= 0) inputs.push_back(cell.input);
      if (!cell.value.is(cell.input)) {
        const Write& write =
            writes_.emplace_back(Write{operands_.size(), add_output(cell.value),
                                       tensor_of(cell.handle).lineage.has_unread_write()});
        const Primitive* source = cell.value.node()->primitive.get();
        const bool is_token =
            source && cell.value.index() == 1 && collectives::appointment_of(*source);
        options.is_step |= !is_token;
        if (options.has(Pass::Donation) && input >= 0 && write.value.index >= 0 &&
            cell.value.spec() == cell.input.spec()) {
          options.donations.emplace_back(input, write.value.index);
        }
      }
      operands_.push_back({input, cell.input.spec()});
      handles.append(cell.handle);
    }
    commit(scope, outputs);
    executable_.emplace(Plan(inputs, outputs, options));
  }

  // `values` starts with the operands, and the results are appended to it. Returns false, having
  // done nothing, if another thread has changed the shape of one.
  bool operator()(nb::list values) const {
    const std::vector<Tensor*> operands = operands_of(values), tensors = inputs_of(operands);
    std::vector<Tensor*> written;
    written.reserve(writes_.size());
    for (const Write& write : writes_) written.push_back(operands[write.operand]);
    const WriteLock lock(written);
    for (Tensor* tensor : operands) tensor->lineage.note_read();
    for (Tensor* tensor : operands) check_writes(*tensor);
    report_lost_write(true);
    const Arrays inputs = computed(tensors);
    if (!accepts(operands)) return false;
    Workers::note_plan(operands, written);

    // Nothing but its handle, and `inputs`, sees a value that is donated.
    Mask donated(inputs.size());
    std::vector<Tensor*> lent;
    for (const auto& [i, output] : plan().schedule().options.donations) {
      const Array& input = inputs[i];
      donated[i] = tensors[i]->borrower.waiters == 0 && input.node().use_count() == 2 &&
                   input.view().buffer.use_count() == 1;
      if (donated[i]) lent.push_back(tensors[i]);
    }
    Views views = views_of(inputs);
    const Lending lending(std::move(lent));
    without_gil(
        [&](const Poll& poll) { views = executable_->run(std::move(views), poll, donated); });

    const Mask shared = shared_results(inputs, views);
    Arrays copies;
    const auto array_of = [&](const Output& output, bool copy) {
      if (output.index < 0) return absent(output.spec);
      const Array array(std::move(views[output.index]), output.spec.device);
      // A plan passes an input straight through, even where the function asked for a copy. Such an
      // output must not follow what another library then writes.
      const auto& buffer = array.view().buffer;
      const auto holds = [&](const Array& input) { return input.view().buffer == buffer; };
      copy |= buffer->shared && std::any_of(inputs.begin(), inputs.end(), holds);
      if (!copy) return array;
      return output.is_constant ? duplicate(array) : copies.emplace_back(duplicate(array));
    };
    for (const Write& write : writes_) {
      Tensor& tensor = *operands[write.operand];
      const int at = operands_[write.operand].input;
      const bool in_place = at >= 0 && donated[at] && tensor.value.is(inputs[at]) &&
                            is_same(views[write.value.index], inputs[at].view());
      if (!in_place) tensor.value = array_of(write.value, false);
      tensor.lineage.note_new_value();
      if (write.unread) tensor.lineage.note_write();
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      values.append(nb::cast(Tensor(array_of(results_[i], shared[i]))));
    }
    if (!views_.empty()) link_views(values, operands);
    if (!copies.empty()) compute(copies);
    return true;
  }

  nb::list profile(nb::list values) const {
    const std::vector<Tensor*> operands = operands_of(values);
    const Arrays inputs = computed(inputs_of(operands));
    require(accepts(operands), "profile", "another thread has changed the shape of an input");
    const Views views = views_of(inputs);
    std::vector<KernelTime> kernels;
    without_gil([&](const Poll& poll) { kernels = executable_->profile(views, poll); });
    return rows_of(kernels);
  }

  const Plan& plan() const { return executable_->plan(); }

  std::vector<size_t> written() const {
    std::vector<size_t> operands;
    for (const Write& write : writes_) operands.push_back(write.operand);
    return operands;
  }

 private:
  // An index into the plan's inputs or outputs is -1 for an absent gradient.
  struct Operand {
    int input;
    Spec spec;
  };
  struct Output {
    int index;
    Spec spec;
    bool is_constant = false;  // The plan may keep its memory, for all calls.
    bool is_input = false;     // Or a view of one, as it would be without jit.
  };
  struct Write {
    size_t operand;
    Output value;
    bool unread;  // The function did not use the tensor afterwards.
  };

  // A result that was taken from an operand, or from another result, numbered after those.
  struct ViewOf {
    size_t result, source;
    Lineage::Part part;
    bool unread;
  };

  void find_views(const Scope& scope, const std::vector<nb::object>& results) {
    std::vector<const Tensor*> sources;
    for (const Scope::Cell& cell : scope.cells) sources.push_back(&tensor_of(cell.handle));
    for (const nb::object& result : results) sources.push_back(&tensor_of(result));
    for (size_t i = 0; i < results.size(); ++i) {
      const Lineage& lineage = tensor_of(results[i]).lineage;
      for (size_t j = 0; j < sources.size() && lineage.has_sources(); ++j) {
        if (const auto part = lineage.part_of(sources[j]->lineage)) {
          views_.push_back({i, j, *part, lineage.has_unread_write()});
        }
      }
    }
  }

  void link_views(const nb::list& values, const std::vector<Tensor*>& operands) const {
    const size_t first = values.size() - results_.size();
    const auto result = [&](size_t i) -> Lineage& { return tensor_of(values[first + i]).lineage; };
    for (const ViewOf& view : views_) {
      Lineage& source = view.source < operands.size() ? operands[view.source]->lineage
                                                      : result(view.source - operands.size());
      result(view.result).take_from(source, view.part.region, view.part.is_snapshot);
      if (view.unread) result(view.result).note_write();
    }
  }

  // After a bad index, a GPU keeps all of the old state.
  void commit(const Scope& scope, Arrays& outputs) const {
    Arrays old, updated;
    for (const Write& write : writes_) {
      if (write.value.index < 0) continue;
      const Array& before = scope.cells[write.operand].input;
      old.push_back(before.node()->absent ? full(before.spec(), 0) : before);
      updated.push_back(outputs[write.value.index]);
    }
    updated = commit_step(old, std::move(updated));
    auto next = updated.begin();
    for (const Write& write : writes_) {
      if (write.value.index >= 0) outputs[write.value.index] = *next++;
    }
  }

  std::vector<Tensor*> operands_of(const nb::list& values) const {
    std::vector<Tensor*> tensors(operands_.size());
    require(values.size() >= tensors.size(), "jit", "an operand is missing");
    for (size_t i = 0; i < tensors.size(); ++i)
      tensors[i] = &tensor_of(PyList_GetItem(values.ptr(), i));
    return tensors;
  }

  std::vector<Tensor*> inputs_of(const std::vector<Tensor*>& operands) const {
    std::vector<Tensor*> tensors;
    tensors.reserve(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands_[i].input >= 0) tensors.push_back(operands[i]);
    }
    return tensors;
  }

  bool accepts(const std::vector<Tensor*>& operands) const {
    for (size_t i = 0; i < operands.size(); ++i) {
      const Array& value = operands[i]->value;
      if (value.spec() != operands_[i].spec || (operands_[i].input < 0 && !value.node()->absent)) {
        return false;
      }
    }
    return true;
  }

  // The results that the passes have put in the memory of another tensor. A write by another
  // library, through DLPack, would reach both.
  Mask shared_results(const Arrays& inputs, const Views& outputs) const {
    Mask shared(results_.size());
    std::set<const void*> earlier;
    for (size_t i = 0; i < results_.size(); ++i) {
      const Output& result = results_[i];
      if (result.index < 0) continue;
      const View& view = outputs[result.index];
      if (view.size() == 0 || repeats(view)) continue;
      const auto is_input = [&](const Array& x) { return x.view().buffer == view.buffer; };
      const auto is_state = [&](const Write& write) {
        return write.value.index >= 0 && outputs[write.value.index].buffer == view.buffer;
      };
      shared[i] = result.is_constant ||
                  (view.buffer.use_count() > 1 &&
                   (!earlier.insert(view.data()).second ||
                    (!result.is_input && (std::any_of(inputs.begin(), inputs.end(), is_input) ||
                                          std::any_of(writes_.begin(), writes_.end(), is_state)))));
    }
    return shared;
  }

  std::vector<Operand> operands_;
  std::vector<Output> results_;
  std::vector<Write> writes_;
  std::vector<ViewOf> views_;
  std::optional<Executable> executable_;
};

}  // namespace

void bind_compiled(nb::module_& module) {
  nb::class_<Compiled>(
      module, "Compiled",
      "Traces `function`, and appends to `operands` the outside tensors that it used.")
      .def(nb::init<const nb::callable&, nb::list, const std::vector<int>&>(),
           nb::sig("def __init__(self, function: Callable[[], Sequence[Tensor]], operands: "
                   "list[Tensor], disabled: list[int], /) -> None"))
      .def("written", &Compiled::written, "The numbers of the operands that it assigns.")
      .def("__call__", &Compiled::operator(),
           nb::sig("def __call__(self, values: list[Any], /) -> bool"),
           "Runs on the operands that `values` starts with, and appends the results. False if they "
           "do not fit the trace.")
      .def("plan", [](const Compiled& c) { return c.plan(); })
      .def("profile", &Compiled::profile,
           nb::sig("def profile(self, values: list[Any], /) -> list[tuple[str, tuple[str, ...], "
                   "tuple[str, ...], float, int]]"));
  module.def("pass_names",
             [] { return std::vector<std::string>(std::begin(kPassNames), std::end(kPassNames)); });
}

}  // namespace frazil::tensor
