#include "exec/stepper.h"

#include <algorithm>
#include <utility>

#include "compiler/meetings.h"
#include "kernel/recording.h"
#include "ops/collectives.h"

namespace frazil::tensor {
namespace {

void run_view(Backend& backend, const Primitive& primitive, const View& input, View& output) {
  const auto restride = [&](const View& from) {
    output.buffer = from.buffer;
    output.offset = from.offset;
    return primitive.restride(from, output);
  };
  if (!restride(input)) restride(backend.dense(input));
}

// The compiled decomposition of a kernel that its back end has declined.
std::shared_ptr<const Schedule> fallback_of(const Schedule& schedule, const Step& step) {
  if (auto known = std::atomic_load(&step.fallback)) return known;
  Arrays inputs;
  Specs specs;
  for (int id : step.inputs) inputs.push_back(placeholder(schedule.specs[id]));
  for (int id : step.outputs) specs.push_back(schedule.specs[id]);
  const auto made = compile(lower(inputs, step.primitive->decompose(inputs, specs)), single_use());
  // If two threads race, the first result stays, since a recording may refer to its constants.
  std::shared_ptr<const Schedule> first;
  return std::atomic_compare_exchange_strong(&step.fallback, &first, made) ? made : first;
}

}  // namespace

bool is_view(const Step& step) {
  return step.primitive && step.primitive->role() == Primitive::Role::View;
}

Stepper::~Stepper() {
  try {
    flush();
  } catch (const std::exception&) {
    // The exception that is under way came first.
  }
}

void Stepper::flush() {
  if (backend_ && !recorder_) std::exchange(backend_, nullptr)->flush();
}

Views Stepper::results_of(const Schedule& schedule, const Step& step, Views inputs) {
  collectives::forget_abandoned();
  if (recorder_) {
    if (step.primitive && !step.primitive->replayable()) throw NotRecordable();
  } else if (!backend_ || step.device != device_) {
    flush();
    backend_ = &backend_of(device_ = step.device);
  }
  Backend& backend = *backend_;
  Views outputs(step.outputs.size());
  bool empty = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Spec& spec = schedule.specs[step.outputs[i]];
    outputs[i].shape = spec.shape;
    outputs[i].dtype = spec.dtype;
    empty = empty && outputs[i].size() == 0;
  }
  if (empty) {
    Backend& home = recorder_ ? *recorder_ : backend_of(schedule.specs[step.outputs[0]].device);
    for (View& output : outputs) home.allocate(output);
  } else if (!step.nests.empty()) {
    run_nests(backend, step, std::move(inputs), outputs);
  } else if (is_view(step)) {
    run_view(backend, *step.primitive, inputs[0], outputs[0]);
  } else if (!step.primitive->run(backend, inputs, outputs)) {
    outputs = run(*fallback_of(schedule, step), std::move(inputs));
  }
  return outputs;
}

void Stepper::run(const Schedule& schedule, const Step& step, Views& values) try {
  Views inputs;
  inputs.reserve(step.inputs.size());
  for (int id : step.inputs) inputs.push_back(values[id]);
  // From here on `inputs` may be a buffer's last owner, which lets a kernel work in place.
  for (int id : step.released) values[id] = {};

  Views outputs = results_of(schedule, step, std::move(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int id = step.outputs[i];
    if (!std::count(step.released.begin(), step.released.end(), id)) {
      values[id] = std::move(outputs[i]);
    }
  }
  if (poll_) poll_();
} catch (const std::exception&) {
  if (!recorder_) abandon_meetings(schedule, step);
  throw;
}

Views Stepper::run(const Schedule& schedule, Views inputs) {
  Views values(schedule.specs.size()), outputs;
  for (const auto& [id, view] : schedule.data) values[id] = view;
  for (size_t i = 0; i < inputs.size(); ++i) values[schedule.inputs[i]] = std::move(inputs[i]);
  for (const Step& step : schedule.steps) run(schedule, step, values);
  outputs.reserve(schedule.outputs.size());
  for (int id : schedule.outputs) outputs.push_back(values[id]);
  return outputs;
}

Views run_schedule(const Schedule& schedule, Views inputs, const Poll& poll) {
  Stepper stepper(poll);
  Views outputs = stepper.run(schedule, std::move(inputs));
  stepper.flush();
  return outputs;
}

}  // namespace frazil::tensor
