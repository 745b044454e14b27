#include "compiler/halves.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/flat.h"
#include "graph/body.h"

namespace frazil::tensor {
namespace {

// Its inputs are the values, and then their destinations.
class Deliver final : public Primitive {
 public:
  explicit Deliver(std::vector<std::optional<Axes>> orders)
      : Primitive("deliver", Role::Kernel), orders_(std::move(orders)) {}

  Axes preferred_order(size_t i, const Spec&) const override {
    return i < orders_.size() ? orders_[i].value_or(Axes{}) : Axes{};
  }

  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    const size_t count = orders_.size();
    std::vector<const Buffer*> overwritten;
    for (size_t i : replaced()) overwritten.push_back(inputs[i].buffer.get());
    std::map<DType, Program> programs;
    std::map<DType, std::vector<Map>> copies;
    for (size_t i = 0; i < count; ++i) {
      View &from = inputs[i], &to = inputs[count + i];
      if (to.size() == 0 || (orders_[i] && backend.try_redirect(from, to))) continue;
      if (std::count(overwritten.begin(), overwritten.end(), from.buffer.get())) {
        const View old = std::exchange(from, backend.empty(from.shape, from.dtype));
        backend.copy(old, from);
      }
      const Program copy{{{Instruction::Load, {}, to.dtype}}, {}, {0}};
      copies[to.dtype].push_back({programs.emplace(to.dtype, copy).first->second, {from}, {to}});
    }
    for (const auto& [dtype, maps] : copies) backend.run_together(maps);
    backend.allocate(outputs[0]);
    return true;
  }

  // A step that does those of `step`'s deliveries that `chosen` picks by their value.
  template <class Chosen>
  std::optional<Step> part(const Step& step, Chosen chosen) const {
    std::vector<std::optional<Axes>> orders;
    Ids values, destinations;
    for (size_t i = 0; i < orders_.size(); ++i) {
      if (!chosen(step.inputs[i])) continue;
      orders.push_back(orders_[i]);
      values.push_back(step.inputs[i]);
      destinations.push_back(step.inputs[orders_.size() + i]);
    }
    if (values.empty()) return {};
    Step some = step;
    some.primitive = std::make_shared<Deliver>(std::move(orders));
    some.inputs = chained(values, destinations);
    return some;
  }

  // The positions of the destinations that held a value before.
  std::vector<size_t> replaced() const {
    std::vector<size_t> positions;
    for (size_t i = 0; i < orders_.size(); ++i) {
      if (!orders_[i]) positions.push_back(orders_.size() + i);
    }
    return positions;
  }

 private:
  std::vector<std::optional<Axes>> orders_;
};

// It never runs: `cut` makes its results inputs.
struct Resume final : Primitive {
  Resume() : Primitive("resume", Role::Kernel) {}
  bool mixes_devices() const override { return true; }
};

template <class T>
const T* as(const Step& step) {
  return dynamic_cast<const T*>(step.primitive.get());
}

// The values that `backward` takes from `forward`.
Ids saved_values(const Schedule& forward, const Schedule& backward) {
  Mask available(forward.specs.size());
  for (int id : forward.inputs) available[id] = true;
  for (const Step& step : forward.steps) {
    for (int id : step.outputs) available[id] = true;
  }
  Ids saved;
  for (const Step& step : backward.steps) {
    for (int id : step.inputs) {
      if (available[id]) saved.push_back(id);
      available[id] = false;
    }
  }
  return saved;
}

// Puts the deliveries last, and before them copies of the saved values that they would overwrite.
void protect_saved_values(Schedule& forward) {
  std::vector<Step>& steps = forward.steps;
  const auto first = std::stable_partition(steps.begin(), steps.end(),
                                           [](const Step& step) { return !as<Deliver>(step); });
  Mask doomed(forward.specs.size());
  for (auto step = first; step != steps.end(); ++step) {
    for (size_t i : as<Deliver>(*step)->replaced()) doomed[step->inputs[i]] = true;
  }
  for (auto step = steps.begin(); step != first; ++step) {
    if (step->primitive && step->primitive->role() == Primitive::Role::View) {
      doomed[step->outputs[0]] = doomed[step->inputs[0]];
    }
  }
  std::vector<Step> copies;
  for (int& id : forward.outputs) {
    if (!doomed[id]) continue;
    const Spec spec = forward.specs[id];
    const int copy = static_cast<int>(forward.specs.size());
    forward.specs.push_back(spec);
    copies.push_back({unfused_copy(), {}, {std::exchange(id, copy)}, {copy}, {}, spec.device, {}});
  }
  steps.insert(first, copies.begin(), copies.end());
}

std::shared_ptr<const Schedule> finished(Schedule schedule) {
  plan_releases(schedule);
  return std::make_shared<const Schedule>(std::move(schedule));
}

// Where pieces end: each frees or allocates about an eighth of all that the backward half does.
// `last` has the last step that makes or reads each value, and `turnover` the values that count.
std::vector<size_t> piece_ends(const Schedule& whole, size_t steps, const std::vector<size_t>& last,
                               const Ids& turnover) {
  constexpr int64_t kPieces = 8, kFewestBytes = 32 << 20;
  std::vector<int64_t> bytes(steps + 1);
  int64_t all = 0, sum = 0;
  for (int id : turnover) {
    bytes[last[id]] += whole.specs[id].bytes();
    all += whole.specs[id].bytes();
  }
  std::vector<size_t> ends;
  for (size_t i = 0; i + 1 < steps; ++i) {
    if ((sum += bytes[i]) < std::max(all / kPieces, kFewestBytes)) continue;
    ends.push_back(i + 1);
    sum = 0;
  }
  ends.push_back(steps);
  return ends;
}

// Each piece delivers the values that no later one needs.
std::vector<std::shared_ptr<const Schedule>> pieces_of(Schedule backward, const Schedule& forward) {
  std::vector<Step> steps, deliveries;
  for (Step& step : std::exchange(backward.steps, {})) {
    (as<Deliver>(step) ? deliveries : steps).push_back(std::move(step));
  }
  std::vector<size_t> last(backward.specs.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (int id : chained(steps[i].inputs, steps[i].outputs)) last[id] = i;
  }
  Mask is_given(last.size()), is_data(last.size());
  for (int id : forward.inputs) is_given[id] = true;
  for (const auto& [id, view] : backward.data) is_data[id] = true;
  Ids turnover;
  std::copy_if(forward.outputs.begin(), forward.outputs.end(), std::back_inserter(turnover),
               [&](int id) { return !is_given[id]; });
  for (const Step& step : deliveries) {
    turnover = chained(turnover, section(step.inputs, 0, step.inputs.size() / 2));
  }

  std::vector<std::shared_ptr<const Schedule>> pieces;
  size_t begin = 0;
  for (size_t end : piece_ends(backward, steps.size(), last, turnover)) {
    Schedule piece = backward;
    piece.steps = section(steps, begin, end);
    const auto is_later = [&](int id) { return end < steps.size() && last[id] >= end; };
    for (const Step& step : deliveries) {
      const auto is_due = [&](int id) { return last[id] >= begin && !is_later(id); };
      if (auto part = as<Deliver>(step)->part(step, is_due)) piece.steps.push_back(*part);
    }
    Mask known = is_data;
    for (const Step& step : piece.steps) {
      for (int id : step.inputs) {
        if (!known[id]) piece.inputs.push_back(id), known[id] = true;
      }
      for (int id : step.outputs) {
        if (is_later(id)) piece.outputs.push_back(id);
        known[id] = true;
      }
    }
    pieces.push_back(finished(std::move(piece)));
    begin = end;
  }
  return pieces;
}

}  // namespace

Array deliver(const std::vector<Delivery>& deliveries) {
  Arrays values, destinations;
  std::vector<std::optional<Axes>> orders;
  for (const auto& [value, destination, order] : deliveries) {
    values.push_back(value);
    destinations.push_back(destination);
    orders.push_back(order);
  }
  return make_node(std::make_shared<Deliver>(std::move(orders)), chained(values, destinations),
                   {{}, DType::Bool, values.at(0).device()});
}

Arrays resume(const Arrays& tokens, Specs cotangents) {
  cotangents.push_back({{}, DType::Bool, {}});
  return make_nodes(std::make_shared<Resume>(), tokens, std::move(cotangents));
}

Halves cut(const Schedule& whole, size_t forward_inputs) {
  const auto middle = std::find_if(whole.steps.begin(), whole.steps.end(),
                                   [](const Step& step) { return as<Resume>(step); });
  Schedule forward{whole.specs,
                   whole.data,
                   {whole.steps.begin(), middle},
                   section(whole.inputs, 0, forward_inputs),
                   {},
                   whole.options};
  if (middle == whole.steps.end()) {
    protect_saved_values(forward);
    return {finished(std::move(forward)), {}, {}};
  }
  Schedule backward{whole.specs, whole.data, {middle + 1, whole.steps.end()},
                    {},          {},         whole.options};
  forward.outputs = saved_values(forward, backward);
  const Ids cotangents = section(middle->outputs, 0, middle->outputs.size() - 1);
  Ids inputs = chained(chained(forward.outputs, cotangents), section(whole.inputs, forward_inputs));
  auto pieces = pieces_of(std::move(backward), forward);
  protect_saved_values(forward);
  return {finished(std::move(forward)), std::move(inputs), std::move(pieces)};
}

}  // namespace frazil::tensor
