#include "compiler/meetings.h"

#include <algorithm>

#include "compiler/commit.h"
#include "graph/body.h"
#include "ops/collectives.h"

namespace frazil::tensor {
namespace {

using collectives::GroupPtr;
using Groups = std::vector<GroupPtr>;

// What some kernels do, those in their loops and branches included.
struct Survey {
  Groups groups;  // In the order in which they first meet.
  int lookups = 0;

  void add(const PrimitivePtr& primitive) {
    if (!primitive || primitive->role() != Primitive::Role::Kernel) return;
    lookups += checks_indices({primitive, {}, {}});
    const GroupPtr group = collectives::group_met_by(*primitive);
    if (group && !std::count(groups.begin(), groups.end(), group)) groups.push_back(group);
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
  for (const GroupPtr& group : survey.groups) {
    const auto meets = [&](const Flat::Operation& op) {
      return collectives::group_met_by(*op.primitive) == group;
    };
    if (std::any_of(operations.begin() + end, operations.end(), meets)) continue;
    const int unused = flat.add_value({{}, DType::Bool, {}});
    operations.insert(operations.begin() + end++, {collectives::meeting(group), {}, {unused}});
  }
}

void abandon_meetings(const Schedule& schedule, const Step& failed) {
  Survey survey;
  bool reached = false;
  for (const Step& step : schedule.steps) {
    reached |= &step == &failed;
    if (reached) survey.add(step.primitive);
  }
  for (const GroupPtr& group : survey.groups) collectives::abandon(*group);
}

}  // namespace frazil::tensor
