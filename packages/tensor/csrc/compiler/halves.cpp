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
    return {finished(std::move(forward)), nullptr};
  }
  Schedule backward{whole.specs, whole.data, {middle + 1, whole.steps.end()},
                    {},          {},         whole.options};
  forward.outputs = saved_values(forward, backward);
  const Ids cotangents = section(middle->outputs, 0, middle->outputs.size() - 1);
  backward.inputs =
      chained(chained(forward.outputs, cotangents), section(whole.inputs, forward_inputs));
  protect_saved_values(forward);
  return {finished(std::move(forward)), finished(std::move(backward))};
}

}  // namespace frazil::tensor
