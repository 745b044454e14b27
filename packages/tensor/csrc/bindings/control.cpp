// Binds scan, while_loop, cond and other uses of traced bodies, on flat lists of tensors. Python
// flattens the pytrees.
#include "ops/control.h"

#include <algorithm>
#include <chrono>

#include "bindings/handle.h"
#include "transforms/custom_derivatives.h"

namespace frazil::tensor {
namespace {

using Handles = std::vector<nb::object>;

// Each step that is written out takes kilobytes of graph.
constexpr int64_t kMaxUnroll = 1 << 20;

Arrays values_of(const Handles& handles) {
  Arrays values;
  for (const nb::object& handle : handles) values.push_back(use(tensor_of(handle)));
  return values;
}

// A Python function, called once on placeholders. It has left all outside handles as they were.
class Traced {
 public:
  Traced(const nb::callable& function, const Arrays& likes) {
    const uint64_t since = next_node_id();
    Arrays variables = placeholders(specs_of(likes)), results;
    {
      Scope scope;
      scope.lifts = true;
      results = nb::cast<Arrays>(call_python(function, wrap(variables)));
      for (const Scope::Cell& cell : scope.cells) {
        variables.push_back(cell.input);
        read_.push_back(cell.handle);
        if (cell.value.is(cell.input)) continue;
        results.push_back(cell.value);
        written.push_back(cell.handle);
        // A trace cannot see that a second iteration, or the other branch, would differ.
        require<TypeError>(cell.value.spec() == cell.input.spec(), "control flow",
                           "the function turns an outside tensor of ", cell.input.spec(), " into ",
                           cell.value.spec(), "; do that before the loop or the cond");
      }
    }
    const size_t known = variables.size();
    body_.emplace(variables, results, since);
    captured_ = section(variables, known);
  }

  // The function's results, and what becomes of `values`, which stand for the handles `state`.
  // Those include all that it writes.
  Arrays operator()(Arrays operands, const Handles& state, Arrays& values) const {
    for (const nb::object& handle : read_) {
      const size_t at = position(state, handle);
      operands.push_back(at < state.size() ? values[at] : use(tensor_of(handle)));
    }
    operands = chained(operands, captured_);
    require_specs("control flow", "operands", operands, body_->inputs);
    Arrays results = (*body_)(operands);
    for (size_t i = written.size(); i-- > 0; results.pop_back()) {
      values[position(state, written[i])] = results.back();
    }
    return results;
  }

  const Body& body() const { return *body_; }

  // What the body takes after the function's own arguments.
  Arrays outside() const { return chained(values_of(read_), captured_); }

  size_t results() const { return body_->outputs.size() - written.size(); }

  static size_t position(const Handles& handles, nb::handle wanted) {
    const auto same = [&](const nb::object& handle) { return handle.is(wanted); };
    return std::find_if(handles.begin(), handles.end(), same) - handles.begin();
  }

  Handles written;

 private:
  Handles read_;
  Arrays captured_;  // Reached through no handle, as by a pullback from outside.
  std::optional<Body> body_;
};

// Assigns the outputs from position `first` to `state`, and returns the others.
TensorList conclude(const char* op, const Arrays& outputs, size_t first, const Handles& state) {
  for (size_t i = 0; i < state.size(); ++i) {
    try {
      assign(state[i], outputs[first + i]);
    } catch (const std::invalid_argument&) {
      throw std::invalid_argument(
          std::string(op) + ": under vmap, the function may not change an outside tensor that is " +
          "not mapped, and it changes one of " + text(outputs[first + i].spec()) +
          " (a random draw without key=, dropout and batch norm do); pass a key, return the " +
          "value, or call .eval() on the model");
    }
  }
  return wrap(chained(section(outputs, 0, first), section(outputs, first + state.size())));
}

// The outside tensors that a body writes are further carries, after its own.
Function with_state(const Traced& body, size_t carries) {
  return [&body, carries](const Arrays& operands) {
    const size_t end = carries + body.written.size();
    Arrays state = section(operands, carries, end);
    const Arrays results =
        body(chained(section(operands, 0, carries), section(operands, end)), body.written, state);
    require_specs("control flow", "carries", section(results, 0, carries),
                  specs_of(section(operands, 0, carries)));
    return chained(chained(section(results, 0, carries), state), section(results, carries));
  };
}

void require_predicate(const char* op, const Array& x) {
  require<TypeError>(x.rank() == 0 && x.dtype() == DType::Bool, op,
                     "the condition must be one bool, got ", x.spec());
}

nb::list with_none(const Arrays& derivatives) {
  nb::list list;
  for (const Array& x : derivatives) list.append(x ? nb::object(wrap(x)) : nb::none());
  return list;
}

Arrays with_null(const nb::object& derivatives) {
  Arrays arrays;
  for (nb::handle x : derivatives) arrays.push_back(x.is_none() ? Array() : nb::cast<Array>(x));
  return arrays;
}

// `rules` is a Solution or a _Gradient of _calculus/_solution.py.
TensorList solve_ode(const nb::object& rules, const Arrays& inputs) {
  const auto solve = [&](const Arrays& x) {
    return nb::cast<Arrays>(call_python(rules.attr("solve"), wrap(x)));
  };
  const auto jvp = [rules](const Arrays& x, const Arrays& y, const Arrays& tangents) {
    return with_null(call_python(rules.attr("jvp"), wrap(x), wrap(y), with_none(tangents)));
  };
  const auto vjp = [rules](const Arrays& x, const Arrays& y, const Arrays& g, const Mask& wanted) {
    return with_null(call_python(rules.attr("vjp"), wrap(x), wrap(y), wrap(g), wanted));
  };
  return wrap(with_custom_derivatives("odeint", solve, {jvp, vjp}, inputs));
}

void check_signals() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point due;
  if (Clock::now() < due) return;
  const Locked locked;
  due = Clock::now() + std::chrono::milliseconds(50);
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

void bind_control(nb::module_& module) {
  set_interrupt_check(check_signals);
  nb::class_<Body>(module, "Body",
                   "A traced function of its arguments and then of its outside values. It holds "
                   "no tensor.")
      .def("__call__", [](const Body& body, const Arrays& operands) {
        require_specs("Body", "operands", operands, body.inputs);
        return wrap(body(operands));
      });
  nb::class_<Traced>(module, "Traced",
                     "A body of control flow, traced on placeholders like `likes`. Its assignments "
                     "to outside tensors are recorded, not made.")
      .def(nb::init<const nb::callable&, const Arrays&>(),
           nb::sig("def __init__(self, function: Callable[[list[Tensor]], Sequence[Tensor]], "
                   "likes: Sequence[Tensor], /) -> None"))
      .def_prop_ro("writes", [](const Traced& traced) { return !traced.written.empty(); })
      .def(
          "outside", [](const Traced& traced) { return wrap(traced.outside()); },
          "The values that the function used besides its arguments.")
      .def("body", &Traced::body, nb::rv_policy::copy);

  module.def(
      "scan",
      [](const std::string& op, const Traced& body, const Arrays& init, const Arrays& xs,
         int64_t length, bool reverse, int64_t unroll) {
        require(length >= 0, op.c_str(), "the length must not be negative, got ", length);
        require(std::min(unroll, length) <= kMaxUnroll, op.c_str(), "unroll must be at most ",
                kMaxUnroll, " steps, got ", std::min(unroll, length));
        for (const Array& x : xs) {
          require(x.rank() > 0 && x.shape(0) == length, op.c_str(), "the shape ", x.shape(),
                  " does not start with the length ", length);
        }
        const Arrays outputs =
            scan(with_state(body, init.size()), chained(init, values_of(body.written)), xs, length,
                 reverse, unroll);
        return conclude(op.c_str(), outputs, init.size(), body.written);
      },
      "op"_a, "body"_a, "init"_a, "xs"_a, "length"_a, "reverse"_a, "unroll"_a,
      "`body` takes the carries and the slices. It returns the carries and then its other results, "
      "and so does this.");
  module.def(
      "while_loop",
      [](const std::string& op, const Traced& body, const Arrays& init) {
        require(!init.empty() && body.results() == init.size(), op.c_str(),
                "the body must give just its carries, of which the first is the condition");
        require_predicate(op.c_str(), init[0]);
        const Arrays outputs =
            while_loop(with_state(body, init.size()), chained(init, values_of(body.written)));
        return conclude(op.c_str(), outputs, init.size(), body.written);
      },
      "op"_a, "body"_a, "init"_a, "The first carry says whether to go on.");
  module.def(
      "cond",
      [](const Array& predicate, const Traced& if_true, const Traced& if_false) {
        require_predicate("cond", predicate);
        Handles state = if_true.written;
        for (const nb::object& handle : if_false.written) {
          if (Traced::position(state, handle) == state.size()) state.push_back(handle);
        }
        const auto branch = [&](const Traced& traced) {
          Arrays values = values_of(state);
          const Arrays results = traced({}, state, values);
          return chained(values, results);
        };
        return conclude(
            "cond",
            cond(
                predicate, [&] { return branch(if_true); }, [&] { return branch(if_false); }),
            0, state);
      },
      "predicate"_a, "if_true"_a, "if_false"_a);
  module.def("odeint", &solve_ode, "rules"_a, "inputs"_a,
             "`rules.solve(inputs)`, differentiated by `rules.jvp` and `rules.vjp`.");
}

}  // namespace frazil::tensor
