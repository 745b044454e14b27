// Binds tracing, differentiation and vmap on flat lists of tensors. Python flattens the pytrees.
#include <algorithm>
#include <unordered_set>

#include "bindings/handle.h"
#include "bindings/workers.h"
#include "graph/merging.h"
#include "graph/subgraph.h"
#include "ops/absent.h"

namespace frazil::tensor {
namespace {

// One call of a transform's function, which may keep its Session but not use it afterwards.
struct Session {
  struct Open {
    Scope scope;
    Trace trace;
    Workers workers{scope, trace};
  };
  Open* operator->() const {
    require<std::logic_error>(open, "Session", "its function has returned");
    return open;
  }
  Open* open;
};

nb::object in_session(const nb::callable& function) {
  Session::Open open;
  const nb::object session = nb::cast(Session{&open});
  struct Close {
    Session* session;
    ~Close() { session->open = nullptr; }
  } const close{nb::inst_ptr<Session>(session)};
  return call_python(function, session);
}

// The first of `variables` by which the outputs have a derivative, or their count if there is none.
size_t first_reached(const Arrays& variables, Arrays outputs) {
  std::unordered_map<const Node*, size_t> numbers;
  uint64_t since = UINT64_MAX;
  if (variables.empty()) return 0;
  for (size_t i = 0; i < variables.size(); ++i) {
    numbers.emplace(variables[i].node().get(), i);
    since = std::min(since, variables[i].node()->id);
  }
  std::unordered_set<const Node*> seen;
  while (!outputs.empty()) {
    const Array next = std::move(outputs.back());
    outputs.pop_back();
    const Node& node = *next.node();
    if (node.id < since || !is_kind(next.dtype(), kInexact) || is_stop_gradient(node)) continue;
    if (const auto found = numbers.find(&node); found != numbers.end()) return found->second;
    if (seen.insert(&node).second)
      outputs.insert(outputs.end(), node.inputs.begin(), node.inputs.end());
  }
  return variables.size();
}

bool is_differentiated(const Array& x) {
  const Arrays variables = Workers::all_variables();
  return first_reached(variables, {x}) < variables.size();
}

void note_original(Session& session, nb::object handle) {
  const Array value = use(tensor_of(handle));
  session->scope.originals[&tensor_of(handle)] = {handle, value, session->trace.watch(value), true};
}

void redirect(Session& session, nb::object handle, const Array& variable) {
  const Array value = use(tensor_of(handle));
  session->scope.originals[&tensor_of(handle)] = {handle, value, variable, false};
}

// An original, rather than its stand-in, by which the outputs have a derivative. Or None.
nb::object original_reached(Session& session, const Arrays& outputs) {
  Arrays uses;
  std::vector<nb::object> handles;
  for (const auto& [tensor, original] : session->scope.originals) {
    if (!original.is_refused) continue;
    uses.push_back(original.marked);
    handles.push_back(original.handle);
  }
  handles.push_back(nb::none());
  return handles[first_reached(uses, outputs)];
}

bool worker_reached(Session& session, const Arrays& outputs) {
  const Arrays& marks = session->workers.marks();
  return first_reached(marks, outputs) < marks.size();
}

// A transform gives its function `handles` for `originals`, and returns `outer` for its `inner`.
void pass_on_views(const std::vector<Tensor*>& inner, const std::vector<Tensor*>& outer,
                   const std::vector<Tensor*>& handles, const std::vector<Tensor*>& originals) {
  const auto has_none = [](const auto& list) {
    return std::count(list.begin(), list.end(), nullptr);
  };
  require(inner.size() == outer.size() && handles.size() == originals.size() &&
              !(has_none(inner) || has_none(outer) || has_none(handles) || has_none(originals)),
          "pass_on_views", "the tensors must pair off");
  for (size_t i = 0; i < inner.size(); ++i) {
    Lineage& result = outer[i]->lineage;
    if (outer[i] != inner[i]) result.take_from(inner[i]->lineage, {}, false);
    for (size_t j = 0; j < handles.size(); ++j) {
      const bool is_view = inner[i] == handles[j] || inner[i]->lineage.part_of(handles[j]->lineage);
      if (is_view && outer[i] != originals[j]) result.take_from(originals[j]->lineage, {}, false);
    }
  }
}

bool is_replayed() {
  for (const Scope* scope = Scope::innermost(); scope; scope = scope->outer) {
    if (scope->lifts || !scope->mapped.empty()) return true;
  }
  return false;
}

Array element_of(const Array& batch) {
  require(batch.rank() > 0, "vmap", "a scalar has no axis to map over");
  return batch_element(batch);
}

nb::list vectorize_all(const Arrays& variables, const Arrays& outputs, const Arrays& batches) {
  Specs expected = specs_of(variables);
  const int64_t size = batches.empty() || batches[0].rank() == 0 ? 0 : batches[0].shape(0);
  for (Spec& spec : expected) spec.shape = joined({size}, spec.shape);
  require_specs("vmap", "batches", batches, expected);
  for (const Array& variable : variables) {
    require(variable.node()->abstract && !variable.node()->primitive, "vmap",
            "a variable must come from Session.element");
  }
  return wrap(vectorize(variables, outputs, batches));
}

// The backward graph, built once on placeholders. It holds just the forward values that it reads.
struct Pullback {
  Pullback(const Arrays& variables, const Arrays& outputs) : results(specs_of(outputs)) {
    for (const Array& output : outputs) inputs.push_back(placeholder(output.spec()));
    const Arrays found = or_absent(pull_back(variables, outputs, inputs), variables);
    body.emplace(nodes_between(inputs, found), found, inputs);
  }

  // Whether these are tensors like the results, all of which have derivatives.
  bool accepts(const nb::list& cotangents) const {
    if (cotangents.size() != results.size()) return false;
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor* tensor = as_tensor(cotangents[i]);
      if (!tensor || read(*tensor).spec() != results[i] || !is_kind(results[i].dtype, kInexact))
        return false;
    }
    return true;
  }

  TensorList zeros() const {
    Arrays arrays;
    for (const Spec& spec : results) arrays.push_back(full(spec, 0));
    return wrap(arrays);
  }

  TensorList operator()(const Arrays& cotangents) const {
    require_specs("vjp", "cotangents", cotangents, results);
    Arrays given = inputs;
    std::copy(cotangents.begin(), cotangents.end(), given.begin());
    return wrap((*body)(given));
  }

  Specs results;
  Arrays inputs;
  std::optional<Subgraph> body;
};

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Session>(module, "Session",
                      "One call of a transform's function. Must not outlive `in_session`.")
      .def(
          "watch",
          [](Session& s, const Array& x) {
            return wrap(s->scope.variables.emplace_back(s->trace.watch(x)));
          },
          "A variable to differentiate by, with the value of the argument.")
      .def(
          "read_nodes", [](Session& s) { s->scope.reads_nodes = true; },
          "The function's graph will be searched, so each operation must be a node of its own.")
      .def("note_original", &note_original, "The function is to use a stand-in for x.")
      .def("redirect", &redirect, "x"_a, "variable"_a,
           "Where the function uses x, it gets the variable.")
      .def("original_reached", &original_reached,
           nb::sig("def original_reached(self, outputs: Sequence[Tensor], /) -> Tensor | None"),
           "A noted original by which the outputs have a derivative all the same, or None.")
      .def("worker_reached", &worker_reached,
           "Whether the outputs use what another thread has computed without its derivative.")
      .def(
          "element",
          [](Session& s, const Array& batch) {
            return wrap(s->scope.mapped.emplace_back(element_of(batch)));
          },
          "A variable that stands for one element along the first axis.")
      .def(
          "assigned", [](Session& s) { return s->scope.assigned.values(); },
          nb::sig("def assigned(self) -> list[Tensor]"),
          "The tensors from before the session that were assigned in it.");
  module.def("in_session", &in_session,
             nb::sig("def in_session(function: Callable[[Session], _T], /) -> _T"));
  module.def(
      "next_birth", [] { return Tensor(Array()).birth; },
      "A number above the `_birth` of all tensors so far, and below that of later ones.");
  module.def(
      "is_tracing", [] { return Scope::innermost() != nullptr; },
      "Whether this thread is inside any transform.");
  module.def("is_derivative_elsewhere", &Workers::is_any_elsewhere,
             "Whether another thread is tracing a derivative.");
  module.def("pass_on_views", &pass_on_views, "inner"_a, "outer"_a, "handles"_a, "originals"_a,
             "Makes each of `outer` a view of all that its `inner` is one of, and of the original "
             "of any such handle.");
  module.def("is_replayed", &is_replayed,
             "Whether the running Python code is traced once for many runs: under jit or vmap, or "
             "in a loop or cond.");
  module.def("same_value",
             [](const Tensor& a, const Tensor& b) { return Array(read(a)).is(read(b)); });
  module.def(
      "check_writes",
      [](const std::vector<nb::object>& handles) {
        for (const nb::object& handle : handles) check_writes(tensor_of(handle));
        report_lost_write(true);
      },
      nb::sig("def check_writes(tensors: Sequence[Tensor], /) -> None"),
      "Raises if one has missed a write to a copy, as any use of it would.");
  module.def("carries_derivative", &is_differentiated,
             "Whether a derivative that is being traced would pass through the tensor.");
  module.def("mark", &next_node_id,
             "The id of the next node. Pass it as `since` to mean all that is built from now on.");

  module.def(
      "pull_back",
      [](const Arrays& variables, const Arrays& outputs, const Arrays& g) {
        require_specs("vjp", "cotangents", g, specs_of(outputs));
        return wrap(or_absent(pull_back(variables, outputs, g), variables));
      },
      "variables"_a, "outputs"_a, "cotangents"_a);
  module.def(
      "push_forward",
      [](const Arrays& variables, const Arrays& outputs, const Arrays& g) {
        require_specs("jvp", "tangents", g, specs_of(variables));
        return wrap(or_zeros(push_forward(variables, outputs, g), outputs));
      },
      "variables"_a, "outputs"_a, "tangents"_a);
  module.def("vectorize", &vectorize_all,
             nb::sig("def vectorize(variables: Sequence[Tensor], outputs: Sequence[Tensor], "
                     "batches: Sequence[Tensor], /) -> list[Tensor | None]"),
             "None for an output that is the same for all elements.");
  module.def(
      "merge_equal",
      [](const Arrays& outputs, uint64_t since) { return wrap(merge_equal(outputs, since)); },
      "outputs"_a, "since"_a, "The same values, with equal operations since `since` done once.");
  module.def(
      "checkpoint",
      [](const Arrays& outputs, uint64_t since) { return wrap(checkpoint(outputs, since)); },
      "outputs"_a, "since"_a);
  module.def(
      "custom_vjp",
      [](const Arrays& variables, const Arrays& outputs, const Arrays& residuals, nb::callable rule,
         uint64_t since) {
        // Under vmap the rule still sees single elements.
        auto backward = [rule = std::move(rule), specs = specs_of(variables)](const Arrays& saved,
                                                                              const Arrays& g) {
          Arrays found = nb::cast<Arrays>(call_python(rule, wrap(saved), wrap(g)));
          require_specs("custom_vjp", "cotangents", found, specs);
          return found;
        };
        return wrap(with_custom_vjp(variables, outputs, residuals, std::move(backward), since));
      },
      nb::sig("def custom_vjp(variables: Sequence[Tensor], outputs: Sequence[Tensor], residuals: "
              "Sequence[Tensor], rule: Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]], "
              "since: int, /) -> list[Tensor]"));

  nb::class_<Pullback>(module, "Pullback")
      .def(nb::init<const Arrays&, const Arrays&>(), "variables"_a, "outputs"_a)
      .def("accepts", &Pullback::accepts,
           nb::sig("def accepts(self, cotangents: list[Any], /) -> bool"),
           "Whether these need no converting.")
      .def("zeros", &Pullback::zeros, "Cotangents of zero.")
      .def("__call__", &Pullback::operator());
  bind_compiled(module);
  bind_pattern(module);
}

}  // namespace frazil::tensor
