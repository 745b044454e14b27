// A recurrent layer and its gradient as primitives. Each is offered to the back end's kernel, and
// otherwise decomposes into the scan of recurrence_steps.cpp.
#include "ops/recurrence.h"

#include <algorithm>
#include <optional>

#include "graph/body.h"
#include "graph/transforms.h"
#include "kernel/recurrence.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

// The kernel's name for the cell, if it has one.
std::optional<Recurrence::Cell> kernel_cell(const RecurrentCell& cell) {
  using Cell = RecurrentCell;
  if (cell.clip != HUGE_VAL || cell.gate != Cell::Sigmoid || cell.output != Cell::Tanh) return {};
  if (cell.kind == Cell::Rnn && cell.candidate == Cell::Relu) return Recurrence::Relu;
  if (cell.candidate != Cell::Tanh) return {};
  if (cell.kind == Cell::Rnn) return Recurrence::Tanh;
  if (cell.kind == Cell::Gru) return Recurrence::Gru;
  if (cell.kind == Cell::Lstm || cell.kind == Cell::ProjectedLstm) return Recurrence::Lstm;
  return {};
}

// What the two primitives share. Their inputs start with x, the initial states and the weights.
class Layer : public Primitive {
 public:
  Layer(const char* name, Role role, const RecurrentCell& cell, size_t operands, bool reverse,
        bool has_lengths)
      : Primitive(name, role),
        cell_(cell),
        operands_(operands),
        reverse_(reverse),
        has_lengths_(has_lengths) {}

  Attributes attributes() const override {
    return {{"kind", cell_.kind, RecurrentCell::kKinds},
            {"gate", cell_.gate, RecurrentCell::kActivations},
            {"candidate", cell_.candidate, RecurrentCell::kActivations},
            {"output", cell_.output, RecurrentCell::kActivations},
            {"clip", cell_.clip},
            {"tf32", cell_.tf32},
            {"reverse", reverse_},
            {"lengths", has_lengths_}};
  }

 protected:
  size_t results() const { return 1 + cell_.state_count(); }

  Arrays by_steps(const Arrays& in) const {
    return recurrence_by_steps(cell_, in[0], section(in, 1, results()),
                               section(in, results(), operands_), reverse_,
                               has_lengths_ ? in[operands_] : Array());
  }

  Recurrence kernel(const Views& in, const View& y, Views last, const View& reserve) const {
    return {kernel_cell(cell_).value(),
            cell_.tf32 && in[0].dtype == DType::Float32,
            in[0],
            section(in, 1, results()),
            section(in, results(), operands_),
            y,
            std::move(last),
            reserve};
  }

  RecurrentCell cell_;
  size_t operands_;
  bool reverse_, has_lengths_;
};

// Its further inputs are y, the reserve, and the cotangents of y and of the last states.
class Backward final : public Layer {
 public:
  Backward(const RecurrentCell& cell, size_t operands)
      : Layer("recurrence_gradient", Role::Kernel, cell, operands, false, false) {}

  bool run(Backend& backend, Views& in, Views& out) const override {
    in[operands_ + 1] = writable(backend, in[operands_ + 1]);
    RecurrenceGradient gradient{kernel(in, in[operands_], {}, in[operands_ + 1]),
                                in[operands_ + 2],
                                section(in, operands_ + 3),
                                out[0],
                                section(out, 1, results()),
                                section(out, results())};
    if (!backend.try_run(gradient)) return false;
    out = chained(chained({gradient.d_x}, gradient.d_initial), gradient.d_weights);
    return true;
  }

  Arrays decompose(const Arrays& in, const Specs&) const override {
    Arrays variables;
    for (size_t i = 0; i < operands_; ++i) variables.push_back(identity(in[i]));
    return or_zeros(pull_back(variables, by_steps(variables), section(in, operands_ + 2)),
                    variables);
  }
};

// As a composite it may have the lengths as a last input. As a kernel it may have the reserve as a
// last output.
class Forward final : public Layer {
 public:
  Forward(Role role, const RecurrentCell& cell, size_t operands, bool reverse, bool has_lengths)
      : Layer("recurrence", role, cell, operands, reverse, has_lengths) {}

  bool run(Backend& backend, Views& in, Views& out) const override {
    const bool keeps = out.size() > results();
    Recurrence forward =
        kernel(in, out[0], section(out, 1, results()), keeps ? out.back() : View());
    if (!backend.try_run(forward)) return false;
    out = chained({forward.y}, forward.last);
    if (keeps) out.push_back(forward.reserve);
    return true;
  }

  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    Arrays found = by_steps(in);
    if (specs.size() > results()) found.push_back(full(specs.back(), 0));
    return found;
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    if (role() != Role::Kernel) return Primitive::vjp(site, g, wanted);
    const Arrays outputs = site.outputs.size() > results()
                               ? site.outputs
                               : with_reserve(site.inputs, specs_of(site.outputs));
    const Arrays inputs = chained(chained(site.inputs, {outputs[0], outputs.back()}),
                                  or_zeros(section(g, 0, results()), outputs));
    return make_nodes(std::make_shared<Backward>(cell_, operands_), inputs, specs_of(site.inputs));
  }

  // A graph's shapes are fixed before any device is asked, so the reserve has room for each step's
  // gates and two more values a unit, in float32 or wider. A back end that needs more than that
  // repeats the forward pass for the gradient.
  Arrays with_reserve(const Arrays& in, Specs specs) const {
    const int64_t values = (in[0].shape(0) + 1) * in[results() - 1].size() *
                           (cell_.kind == RecurrentCell::Rnn ? 2 : 6);
    const int64_t bytes = values * size_of(compute_type(in[0].dtype())) + (16 << 10);
    specs.push_back({{bytes}, DType::UInt8, in[0].device()});
    return make_nodes(shared_from_this(), in, std::move(specs));
  }
};

bool is_differentiated(const Arrays& inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [](const Array& x) {
    return x.node()->retention && x.node()->retention->active;
  });
}

Specs result_specs(const Array& x, const Arrays& initial) {
  const Shape shape = with_extent(x.shape(), 2, initial[0].shape(0) * initial[0].shape(2));
  return chained({{shape, x.dtype(), x.device()}}, specs_of(initial));
}

Arrays by_kernel(const RecurrentCell& cell, const Array& x, const Arrays& initial,
                 const Arrays& weights) {
  const Arrays inputs = chained(chained({x}, initial), weights);
  const auto forward =
      std::make_shared<Forward>(Primitive::Role::Kernel, cell, inputs.size(), false, false);
  const Specs specs = result_specs(x, initial);
  return is_differentiated(inputs) ? section(forward->with_reserve(inputs, specs), 0, specs.size())
                                   : make_nodes(forward, inputs, specs);
}

// One direction of sequences whose lengths only the device knows, by a kernel that takes them all
// to be whole. Its steps past the end come last, so they change no output that counts. An LSTM's
// cell must also outlast them, and a ReLU must not grow without bound there: further input
// features, which are one in those steps, saturate the gates that see to it.
Arrays by_kernel_within(const RecurrentCell& cell, Array x, const Arrays& initial, Arrays weights,
                        bool reverse, const Array& lengths) {
  constexpr int64_t kFeatures = 8;  // As many as keep the rows aligned.
  constexpr double kPull = 0x1p12;  // Of each. Their sum is finite in float16.
  const Array ends = reshape(lengths, {1, x.shape(1), 1});
  const Array step = iota({x.shape(0), 1, 1}, x.device()), running = less(step, ends);
  const auto turned = [&](const Array& steps) {
    return reverse ? gather(steps, where(running, ends - 1 - step, step), 0) : steps;
  };
  x = where(running, turned(x), 0);
  if (cell.is_lstm() || cell.candidate == RecurrentCell::Relu) {
    const Array flag = astype(bitwise_invert(running), x.dtype());
    x = concatenate({x, broadcast_to(flag, with_extent(x.shape(), 2, kFeatures))}, 2);
    const int64_t rows = weights[0].shape(0), width = rows / cell.gate_count();
    const Array row = iota_along({rows, kFeatures}, 0, x.device());
    const Array closed = full({row.shape(), x.dtype(), x.device()}, -kPull);
    const Array pull = where(less(row, width), closed, where(less(row, 2 * width), -closed, 0));
    weights[0] = concatenate({weights[0], pull}, 1);
  }
  Arrays results = by_kernel(cell, x, initial, weights);
  results[1] = where(less(0, ends), gather(results[0], maximum(ends - 1, 0), 0), initial[0]);
  results[0] = where(running, turned(results[0]), 0);
  return results;
}

void check_shapes(const RecurrentCell& cell, const Array& x, const Arrays& initial,
                  const Arrays& weights, const Array& lengths) {
  const char* op = RecurrentCell::kKinds[cell.kind];
  const size_t each = cell.weight_count();
  require(x.rank() == 3, op, "the input must be (steps, batch, features), not ", x.shape());
  require(initial.size() == cell.state_count() &&
              (weights.size() == each || weights.size() == 2 * each) && weights[1].rank() == 2,
          op, "got the wrong number of states or weights, or a hidden weight that is no matrix");
  const int64_t directions = weights.size() / each, batch = x.shape(1);
  const int64_t hidden = weights[1].shape(0) / cell.gate_count(), rows = hidden * cell.gate_count();
  const bool projects = cell.kind == RecurrentCell::ProjectedLstm;
  const int64_t width = projects ? weights[1].shape(1) : hidden;
  const Shape shapes[] = {
      {rows, x.shape(2)}, {rows, width}, {rows}, {rows}, {projects ? width : 3, hidden}};
  for (size_t i = 0; i < weights.size(); ++i) {
    require(weights[i].shape() == shapes[i % each], op, "an input of shape ", x.shape(), " and ",
            hidden, " hidden units need a weight of shape ", shapes[i % each], ", not ",
            weights[i].shape());
  }
  for (size_t i = 0; i < initial.size(); ++i) {
    const Shape shape{directions, batch, i == 0 ? width : hidden};
    require(initial[i].shape() == shape, op, "the initial state must have the shape ", shape,
            ", not ", initial[i].shape());
  }
  if (!lengths) return;
  require_kind(op, lengths.dtype(), kInteger);
  require(lengths.shape() == Shape{batch}, op, "the lengths must have the shape ", Shape{batch},
          ", not ", lengths.shape());
}

}  // namespace

Arrays recurrence(const RecurrentCell& cell, const Array& given, const Arrays& given_states,
                  const Arrays& given_weights, bool reverse, const Array& given_lengths) {
  const char* op = RecurrentCell::kKinds[cell.kind];
  check_shapes(cell, given, given_states, given_weights, given_lengths);
  Arrays inputs = chained(chained({given}, given_states), given_weights);
  DType dtype = given.dtype();
  for (const Array& input : inputs) dtype = promote_types(dtype, input.dtype(), op);
  require_kind(op, dtype, kFloat);
  for (Array& input : inputs) input = astype(input, dtype);
  const Array x = inputs[0],
              lengths = given_lengths ? astype(given_lengths, DType::Int64) : Array();
  const Arrays initial = section(inputs, 1, 1 + given_states.size());
  const Arrays weights = section(inputs, 1 + initial.size());

  const bool projects_up =
      cell.kind == RecurrentCell::ProjectedLstm && initial[0].shape(2) >= initial[1].shape(2);
  const bool is_empty = x.size() == 0 || initial[0].size() == 0;
  if (capabilities_of(x.device()).has_recurrent_kernel && kernel_cell(cell) && !projects_up &&
      !is_empty && x.shape(0) > 1) {
    if (!lengths && !reverse) return by_kernel(cell, x, initial, weights);
    const Array ends =
        lengths ? lengths : full({{x.shape(1)}, DType::Int64, x.device()}, x.shape(0));
    const size_t each = cell.weight_count();
    std::vector<Arrays> directions;
    for (size_t d = 0; d * each < weights.size(); ++d) {
      Arrays states;
      for (const Array& state : initial) states.push_back(slice_axis(state, 0, d, 1));
      directions.push_back(by_kernel_within(
          cell, x, states, section(weights, d * each, (d + 1) * each), reverse || d == 1, ends));
    }
    return joined_directions(directions);
  }
  // The gradient of a composite would run the loop once more.
  if (x.shape(0) <= 1 || is_differentiated(inputs)) {
    return recurrence_by_steps(cell, x, initial, weights, reverse, lengths);
  }
  const auto forward = std::make_shared<Forward>(Primitive::Role::Composite, cell, inputs.size(),
                                                 reverse, bool(lengths));
  if (lengths) inputs.push_back(lengths);
  return make_nodes(forward, inputs, result_specs(x, initial));
}

}  // namespace frazil::tensor
