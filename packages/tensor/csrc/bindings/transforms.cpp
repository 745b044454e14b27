// The transforms on flat lists of tensors. Python deals with pytrees, and checks the arguments.
#include <algorithm>

#include "bindings/handle.h"

namespace frazil::tensor {
namespace {

using Handles = std::vector<nb::object>;

// One call of a transform's function. It gets a Session, which is valid until it returns.
struct Session {
  Scope scope;
  Trace trace;
};

// The backward graph, built once on placeholders. It holds just the forward values that it reads.
struct Pullback {
  Pullback(const Arrays& variables, const Arrays& outputs) {
    for (const Array& output : outputs) inputs.push_back(placeholder(output.spec()));
    const Arrays found = or_zeros(pull_back(variables, outputs, inputs), variables);
    body.emplace(nodes_between(inputs, found), found, inputs);
  }

  nb::list operator()(const Arrays& cotangents) const {
    Arrays given = inputs;
    std::copy(cotangents.begin(), cotangents.end(), given.begin());
    return wrap((*body)(given));
  }

  Arrays inputs;
  std::optional<Subgraph> body;
};

// A traced function. Its plan takes the arguments and then the handles that it closed over, and
// gives the results and then the new values of those inputs that it assigned.
class Compiled {
 public:
  // `function` is to use `stand_ins` for the arguments, so that a use of an argument's own handle
  // is known to come from a closure.
  Compiled(const nb::callable& function, const Handles& arguments, const Handles& stand_ins) {
    Scope scope;
    scope.lifts = true;
    for (size_t i = 0; i < arguments.size(); ++i) {
      scope.cell_of(tensor_of(arguments[i])).closed_over = false;
      scope.cell_index[&tensor_of(stand_ins[i])] = i;
      tensor_of(stand_ins[i]).value = scope.cells[i].input;
    }
    Arrays outputs = nb::cast<Arrays>(function()), inputs;
    results_ = outputs.size();
    for (size_t i = 0; i < scope.cells.size(); ++i) {
      const Scope::Cell& cell = scope.cells[i];
      inputs.push_back(cell.input);
      if (cell.closed_over) closure_.push_back({cell.handle, cell.input.spec(), i});
      if (cell.value.is(cell.input)) continue;
      outputs.push_back(cell.value);
      written_.push_back(i);
    }
    for (const Array& output : outputs) devices_.push_back(output.device());
    plan_.emplace(inputs, outputs);
  }

  // Whether the closure is still as it was traced, in its shapes and in what it shares with the
  // arguments. The caller has matched the arguments' own shapes.
  bool accepts(const Handles& arguments) const {
    for (const Captured& captured : closure_) {
      const auto same = [&](const nb::object& handle) { return handle.is(captured.handle); };
      const size_t at = std::find_if(arguments.begin(), arguments.end(), same) - arguments.begin();
      if (at != std::min(captured.position, arguments.size())) return false;
      if (tensor_of(captured.handle).value.spec() != captured.spec) return false;
    }
    return true;
  }

  nb::list operator()(Handles handles) const {
    for (const Captured& captured : closure_) {
      if (captured.position == handles.size()) handles.push_back(captured.handle);
    }
    Arrays inputs;
    for (const nb::object& handle : handles) inputs.push_back(tensor_of(handle).value);
    compute(inputs);
    Views views;
    for (const Array& input : inputs) views.push_back(input.view());
    without_gil([&](const Poll& poll) { views = plan_->run(std::move(views), poll); });

    nb::list results;
    for (size_t i = 0; i < views.size(); ++i) {
      Array array(std::move(views[i]), devices_[i]);
      if (i < results_) {
        results.append(wrap(array));
      } else {
        tensor_of(handles[written_[i - results_]]).value = std::move(array);
      }
    }
    return results;
  }

  std::string describe() const { return plan_->describe(); }

 private:
  struct Captured {
    nb::object handle;
    Spec spec;
    size_t position;  // Among the plan's inputs.
  };
  std::vector<Captured> closure_;
  std::vector<size_t> written_;
  std::vector<Device> devices_;  // Of the plan's outputs.
  size_t results_ = 0;
  std::optional<Plan> plan_;
};

nb::bytes signature(const Arrays& arrays) {
  std::vector<int64_t> words;
  for (const Array& a : arrays) {
    words.insert(words.end(),
                 {static_cast<int>(a.dtype()), a.device().type, a.device().index, a.rank()});
    words.insert(words.end(), a.shape().begin(), a.shape().end());
  }
  return nb::bytes(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def("watch", [](Session& s, const Array& x) { return wrap(s.trace.watch(x)); })
      .def("element",
           [](Session& s, const Array& batch) {
             return wrap(s.scope.mapped.emplace_back(batch_element(batch)));
           })
      .def("assigned", [](Session& s) { return s.scope.assigned.values(); });
  module.def("in_session", [](const nb::callable& function) {
    Session session;
    return function(nb::cast(&session, nb::rv_policy::reference));
  });
  module.def("is_tracing", [] { return Scope::innermost() != nullptr; });
  module.def("same_value", [](const Array& a, const Array& b) { return a.is(b); });
  module.def("mark", &next_node_id);

  module.def("pull_back", [](const Arrays& variables, const Arrays& outputs, const Arrays& g) {
    return wrap(or_zeros(pull_back(variables, outputs, g), variables));
  });
  module.def("push_forward", [](const Arrays& variables, const Arrays& outputs, const Arrays& g) {
    return wrap(or_zeros(push_forward(variables, outputs, g), outputs));
  });
  module.def("vectorize", [](const Arrays& variables, const Arrays& outputs, const Arrays& all) {
    return wrap(vectorize(variables, outputs, all));
  });
  module.def("checkpoint", [](const Arrays& outputs, uint64_t since) {
    return wrap(checkpoint(outputs, since));
  });
  module.def("custom_vjp", [](const Arrays& variables, const Arrays& outputs,
                              const Arrays& residuals, nb::callable rule, uint64_t since) {
    auto backward = [rule = std::move(rule)](const Arrays& saved, const Arrays& cotangents) {
      return nb::cast<Arrays>(rule(wrap(saved), wrap(cotangents)));
    };
    return wrap(with_custom_vjp(variables, outputs, residuals, std::move(backward), since));
  });

  nb::class_<Pullback>(module, "Pullback")
      .def(nb::init<const Arrays&, const Arrays&>())
      .def("__call__", &Pullback::operator());
  nb::class_<Compiled>(module, "Compiled")
      .def(nb::init<const nb::callable&, const Handles&, const Handles&>())
      .def("accepts", &Compiled::accepts)
      .def("__call__", &Compiled::operator())
      .def("describe", &Compiled::describe);
  module.def("signature", &signature);
}

}  // namespace frazil::tensor
