#include "compiler/meetings.h"

#include <algorithm>

#include "compiler/commit.h"
#include "graph/body.h"
#include "ops/collectives.h"

namespace frazil::tensor {
namespace {

using collectives::Appointment;

// What some kernels do, those in their loops and branches included.
struct Survey {
  std::vector<const Appointment*> groups;  // The latest of each, in the order of their first.
  int lookups = 0;

  void add(const PrimitivePtr& primitive) {
    if (!primitive || primitive->role() != Primitive::Role::Kernel) return;
    lookups += checks_indices({primitive, {}, {}});
    if (const Appointment* own = collectives::appointment_of(*primitive)) {
      const auto is_alike = [&](const Appointment* other) { return other->group == own->group; };
      const auto found = std::find_if(groups.begin(), groups.end(), is_alike);
      (found != groups.end() ? *found : groups.emplace_back()) = own;
    }
    if (const auto* holder = dynamic_cast<const HoldsSchedules*>(primitive.get())) {
      for (const Schedule* schedule : holder->schedules()) {
        for (const Step& step : schedule->steps) add(step.primitive);
      }
    }
  }
};

}  // namespace

void meet_after_lookups(Flat& flat) {
  auto& operations = flat.operations;
  Survey survey;
  size_t end = 0;  // Of the lookups.
  for (size_t i = 0; i < operations.size(); ++i) {
    const int before = survey.lookups;
    survey.add(operations[i].primitive);
    if (survey.lookups > before) end = i + 1;
  }
  if (end == 0) return;
  for (const Appointment* latest : survey.groups) {
    const auto meets = [&](const Flat::Operation& op) {
      const Appointment* appointment = collectives::appointment_of(*op.primitive);
      return appointment && appointment->group == latest->group;
    };
    if (std::any_of(operations.begin() + end, operations.end(), meets)) continue;
    const int unused = flat.add_value({{}, DType::Bool, latest->device});
    operations.insert(operations.begin() + end++,
                      {collectives::meeting(latest->group, latest->device), {}, {unused}});
  }
}

void abandon_meetings(const Schedule& schedule, const Step& failed) {
  Survey survey;
  bool reached = false;
  for (const Step& step : schedule.steps) {
    reached |= &step == &failed;
    if (reached) survey.add(step.primitive);
  }
  for (const Appointment* latest : survey.groups) collectives::abandon(*latest->group);
}

}  // namespace frazil::tensor
