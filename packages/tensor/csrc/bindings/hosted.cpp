// Binds HostedProgram: a forward pass, and perhaps its backward pass, that another library calls on
// its own tensors. The torch.compile back end is made of these.
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <deque>
#include <set>

#include "bindings/handle.h"
#include "bindings/profile.h"
#include "bindings/saved.h"
#include "compiler/flat.h"
#include "compiler/halves.h"
#include "graph/body.h"

namespace frazil::tensor {
namespace {

using GivenSpec = std::tuple<Shape, DTypeHandle, Device>;

Specs specs_from(const std::vector<GivenSpec>& given) {
  Specs specs;
  for (const auto& [shape, dtype, device] : given) {
    specs.push_back({shape, dtype_from(dtype), device});
  }
  return specs;
}

View checked_view(Guest& guest, const char* op, nb::handle tensor, const Spec& spec, bool keeps) {
  View view = guest.view_of(tensor, spec.device, keeps);
  require(view.shape == spec.shape && view.dtype == spec.dtype, op, "expected a tensor of ", spec,
          ", got one of ", Spec{view.shape, view.dtype, spec.device});
  return view;
}

// A base of its own, since Primitive does not own its name.
struct OwnedName {
  std::string text;
};

// Has the host compute something. Its last result is a token.
class HostCall final : private OwnedName, public Primitive {
 public:
  HostCall(std::string name, nb::object function, Specs inputs, Specs outputs)
      : OwnedName{std::move(name)},
        Primitive(text.c_str(), Role::Kernel),
        function_(std::move(function)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {}

  bool is_user_defined() const override { return true; }
  bool mixes_devices() const override { return true; }

  bool run(Backend&, Views& inputs, Views& outputs) const override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      Backend& backend = backend_of(inputs_[i].device);
      const Strides& strides = inputs[i].strides;
      if (std::any_of(strides.begin(), strides.end(), [](int64_t s) { return s < 0; })) {
        inputs[i] = backend.dense(inputs[i]);
        inputs[i].strides = dense_strides(inputs[i].shape);
      }
      inputs[i].buffer->shared = true;
      backend.flush();
    }
    host_backend().allocate(outputs.back());

    const Locked locked;
    Guest& guest = Guest::current();
    nb::list tensors;
    for (size_t i = 0; i < inputs.size(); ++i) {
      tensors.append(guest.tensor_of(inputs[i], inputs_[i].device));
    }
    const nb::object results = call_python(function_, tensors);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs[i] = checked_view(guest, name(), results[i], outputs_[i], true);
    }
    return true;
  }

 private:
  nb::object function_;  // Only a HostedProgram holds this primitive, and that dies with the GIL.
  Specs inputs_, outputs_;
};

// What a trace has declared so far.
struct HostedTrace {
  TensorObject input(const GivenSpec& spec) {
    return wrap(inputs.emplace_back(placeholder(specs_from({spec})[0])));
  }

  TensorList call(const std::string& name, nb::callable function, const Arrays& operands,
                  const std::vector<GivenSpec>& results, bool has_effects) {
    calls_host = true;
    Specs specs = specs_from(results);
    auto primitive = std::make_shared<HostCall>(name, function, specs_of(operands), specs);
    specs.push_back({{}, DType::Bool, {}});
    Arrays made = make_nodes(std::move(primitive), operands, std::move(specs));
    made[0].node()->abstract = true;  // Even if its operands are known, it runs in each call.
    if (has_effects) tokens.push_back(made.back());
    made.pop_back();
    return wrap(made);
  }

  void write(const Arrays& values, const Arrays& destinations,
             const std::vector<std::optional<Axes>>& orders) {
    require_specs("deliver", "values", values, specs_of(destinations));
    std::map<std::pair<int, int>, std::vector<Delivery>> by_device;
    for (size_t i = 0; i < values.size(); ++i) {
      const Device device = values[i].device();
      by_device[{device.type, device.index}].push_back({values[i], destinations[i], orders.at(i)});
    }
    for (const auto& [device, deliveries] : by_device) tokens.push_back(deliver(deliveries));
  }

  TensorList start_backward(const std::vector<GivenSpec>& specs) {
    forward_inputs = inputs.size();
    Arrays made = resume(tokens, specs_from(specs));
    made[0].node()->abstract = true;
    tokens.push_back(made.back());
    made.pop_back();
    return wrap(made);
  }

  Arrays inputs, tokens;
  std::optional<size_t> forward_inputs;
  bool calls_host = false;
};

class HostedProgram {
 public:
  HostedProgram(nb::handle tensor_type, const nb::callable& function) : host_(tensor_type) {
    Scope scope;
    scope.lifts = true;
    const nb::object object = nb::cast(HostedTrace());
    call_python(function, object);
    const HostedTrace trace = std::move(nb::cast<HostedTrace&>(object));
    calls_host_ = trace.calls_host;

    // Tensors of ours that the function has used are the forward half's first inputs.
    Arrays inputs;
    for (const Scope::Cell& cell : scope.cells) {
      require(cell.value.is(cell.input), "torch.compile",
              "a lowering has assigned a tensor from outside it");
      outside_.push_back(cell.handle);
      inputs.push_back(cell.input);
    }
    const size_t count = inputs.size() + trace.forward_inputs.value_or(trace.inputs.size());
    const auto whole = compile(lower(chained(inputs, trace.inputs), trace.tokens), {});
    const Halves halves = cut(*whole, count);
    forward_.emplace(Plan(halves.forward));
    backward_inputs_ = halves.backward_inputs;
    last_piece_.resize(whole->specs.size());
    for (const auto& piece : halves.backward) {
      for (int id : piece->inputs) last_piece_[id] = backward_.size();
      backward_.emplace_back(Plan(piece));
    }
    for (int id : halves.forward->outputs) saved_.push_back(halves.forward->specs[id]);

    std::set<int> gpus;
    for (const Spec& spec : whole->specs) {
      if (spec.device.type == Device::CUDA) gpus.insert(spec.device.index);
    }
    gpus_.assign(gpus.begin(), gpus.end());
    // The constants are then ready on every stream of the host's.
    for (int index : gpus_) {
      without_gil([&](const Poll&) { backend_of({Device::CUDA, index}).synchronize(); });
    }
  }

  nb::list forward(const nb::list& operands, int64_t tag, std::optional<nb::list> profile) const {
    Views inputs;
    for (const nb::object& handle : outside_) {
      const Spec& spec = forward_->schedule().specs[forward_->schedule().inputs[inputs.size()]];
      require(read(tensor_of(handle)).spec() == spec, "torch.compile",
              "a tensor that a lowering uses is no longer of ", spec);
      inputs.push_back(view_of(handle));
    }
    Guest guest(host_, gpus_);
    append_views(guest, *forward_, operands, inputs);
    const Views given = backward_.empty() ? Views() : section(inputs, outside_.size());
    const Views saved = run(guest, *forward_, std::move(inputs), profile);
    return backward_.empty() ? nb::list() : pack_saved(guest, tag, saved, saved_, operands, given);
  }

  nb::list backward(nb::list saved, const nb::list& operands, const nb::list& allocate,
                    std::optional<nb::list> profile) const {
    const Specs& specs = forward_->schedule().specs;
    const size_t given = saved_.size() + operands.size();
    require(given + allocate.size() == backward_inputs_.size(), "torch.compile", "expected ",
            backward_inputs_.size() - saved_.size(), " tensors");
    Guest guest(host_, gpus_);
    std::unordered_map<int, View> values;
    size_t position = 0;
    const auto take = [&](nb::handle tensor, int id) {
      values[id] = checked_view(guest, "torch.compile", tensor, specs[id], calls_host_);
    };
    for (View& view : unpack_saved(guest, saved, saved_)) {
      values[backward_inputs_[position++]] = std::move(view);
    }
    saved.clear();
    for (nb::handle tensor : operands) take(tensor, backward_inputs_[position++]);

    nb::list made = nb::borrow<nb::list>(allocate.attr("copy")());
    for (size_t piece = 0; piece < backward_.size(); ++piece) {
      for (size_t i = 0; i < allocate.size(); ++i) {
        const int id = backward_inputs_[given + i];
        if (last_piece_[id] != piece) continue;
        const nb::object tensor = allocate[i]();
        made[i] = tensor;
        take(tensor, id);
      }
      const Schedule& schedule = backward_[piece].schedule();
      Views inputs, hosts;  // Dropping one of the host's tensors may need the GIL.
      for (int id : schedule.inputs) {
        View& view = values.at(id);
        if (view.buffer && view.buffer->shared) hosts.push_back(view);
        inputs.push_back(last_piece_[id] == piece ? std::move(view) : view);
      }
      Guest inner(host_, gpus_);  // It takes the piece's temporaries with it.
      Views outputs = run(inner, backward_[piece], std::move(inputs), profile);
      for (size_t i = 0; i < outputs.size(); ++i) {
        values[schedule.outputs[i]] = std::move(outputs[i]);
      }
    }
    return made;
  }

  std::string describe() const {
    std::string text = forward_->plan().describe() + (backward_.empty() ? "" : "\n");
    for (const Executable& piece : backward_) text += piece.plan().describe();
    return text;
  }

 private:
  void append_views(Guest& guest, const Executable& half, const nb::list& operands,
                    Views& inputs) const {
    const Schedule& schedule = half.schedule();
    require(inputs.size() + operands.size() == schedule.inputs.size(), "torch.compile", "expected ",
            schedule.inputs.size() - inputs.size(), " tensors, got ", operands.size());
    inputs.reserve(schedule.inputs.size());
    for (nb::handle tensor : operands) {
      const Spec& spec = schedule.specs[schedule.inputs[inputs.size()]];
      // What the host is called with, it may keep.
      inputs.push_back(checked_view(guest, "torch.compile", tensor, spec, calls_host_));
    }
  }

  static Views run(Guest& guest, const Executable& half, Views views,
                   std::optional<nb::list>& profile) {
    std::vector<KernelTime> kernels;
    without_gil([&](const Poll& poll) {
      if (profile) kernels = half.profile(views, poll);
      views = half.run(std::move(views), poll);
    });
    guest.finish();
    if (profile) profile->extend(rows_of(kernels));
    return views;
  }

  Host host_;
  std::vector<nb::object> outside_;
  std::optional<Executable> forward_;
  std::deque<Executable> backward_;
  Ids backward_inputs_;
  std::vector<size_t> last_piece_;  // By value: the last that takes it.
  Specs saved_;
  std::vector<int> gpus_;
  bool calls_host_;
};

}  // namespace

void bind_hosted(nb::module_& module) {
  nb::class_<HostedTrace>(module, "HostedTrace",
                          "Declares a HostedProgram. A spec is a shape, a dtype and a device.")
      .def("input", &HostedTrace::input, "spec"_a, "The next operand of the current half.")
      .def("call", &HostedTrace::call,
           nb::sig("def call(self, name: str, function: Callable[[list[Any]], Sequence[Any]], "
                   "operands: Sequence[Tensor], results: Sequence[tuple[Sequence[int], DType, "
                   "Device]], has_effects: bool, /) -> list[Tensor]"),
           "What `function` gives for the operands, all as tensors of the host's, in each call.")
      .def("write", &HostedTrace::write, "values"_a, "destinations"_a, "orders"_a,
           "Ends a half by writing each value to an input. An order is the destination's axes from "
           "slowest to fastest if it is newly allocated, and else None.")
      .def("start_backward", &HostedTrace::start_backward, "specs"_a,
           "The cotangents, which are the first operands of the backward half.");
  nb::class_<HostedProgram>(module, "HostedProgram",
                            "Runs on tensors of a type that has DLPack's table of C functions.")
      .def(nb::init<nb::handle, const nb::callable&>(),
           nb::sig("def __init__(self, tensor_type: type, trace: Callable[[HostedTrace], None], /) "
                   "-> None"))
      .def("forward", &HostedProgram::forward, nb::arg(), nb::arg(), nb::arg().none(),
           nb::sig("def forward(self, operands: list[Any], tag: int, profile: list[Any] | None, /) "
                   "-> list[Any]"),
           "Returns the tensors to save, of which the first starts with `tag`. With `profile`, it "
           "runs several times, and appends a row for each kernel.")
      .def("backward", &HostedProgram::backward, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::sig("def backward(self, saved: list[Any], operands: list[Any], allocate: "
                   "Sequence[Callable[[], Any]], profile: list[Any] | None, /) -> list[Any]"),
           "Empties `saved`. The last operands are made by `allocate` when they are due, and are "
           "returned.")
      .def("describe", &HostedProgram::describe,
           "The kernels, one a line, with an empty line between the halves.");
  module.def(
      "barrier", [](const Array& x) { return wrap(barrier(x)); },
      "The same values, but work on them is not merged with equal work on the argument.");
}

}  // namespace frazil::tensor
