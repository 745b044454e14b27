// The compiler's driver: runs the passes in order, and turns the result into a schedule of steps
// that frees each value after its last use.
#include <algorithm>

#include "compiler/commit.h"
#include "compiler/grouping.h"
#include "compiler/meetings.h"

namespace frazil::tensor {
namespace {

// Tells each nest which of its inputs are donated, and to which outputs.
void mark_donations(const Grouping& g, std::vector<Step>& steps) {
  for (Step& step : steps) {
    if (step.nests.empty()) continue;
    LoopNest nest = *step.nests[0];
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Origin& origin = g.origins[step.inputs[i]];
      nest.inputs[i].reserved = g.donated_to[origin.root] >= 0;
      const auto at =
          std::find(step.outputs.begin(), step.outputs.end(), g.donated_to[origin.root]);
      if (at != step.outputs.end() && origin.kind == Origin::Same) {
        nest.outputs[at - step.outputs.begin()].donor = static_cast<int>(i);
      }
    }
    step.nests[0] = std::make_shared<LoopNest>(std::move(nest));
  }
}

// Each view is made just before its first use.
std::vector<Step> with_views(const Grouping& g, std::vector<Step> kernels) {
  std::vector<Step> steps;
  std::vector<bool> made(g.flat.values.size());
  const auto make = [&](const Ids& ids) {
    for (int id : ids) {
      const size_t end = steps.size();
      for (; g.root(id) != id && !made[id]; id = steps.back().inputs[0]) {
        made[id] = true;
        steps.push_back(step_of(g.flat, g.operation(g.producer[id])));
      }
      std::reverse(steps.begin() + end, steps.end());
    }
  };
  for (Step& step : kernels) {
    make(step.inputs);
    steps.push_back(std::move(step));
  }
  make(g.flat.outputs);
  return steps;
}

std::vector<Step> steps_of(const Flat& flat, const PlanOptions& options) {
  Grouping grouping(flat, options);
  fuse(grouping);
  settle_storage(grouping);
  std::vector<Step> steps;
  for (int group : grouping.order) {
    if (!grouping.groups[group].operations.empty()) steps.push_back(emit(grouping, group));
  }
  if (options.has(Pass::Donation) && !options.donations.empty()) mark_donations(grouping, steps);
  if (options.has(Pass::Batching) && steps.size() > 1) steps = batch(grouping, std::move(steps));
  return with_views(grouping, std::move(steps));
}

}  // namespace

void plan_releases(Schedule& schedule) {
  std::vector<bool> needed(schedule.specs.size());
  for (int value : schedule.outputs) needed[value] = true;
  for (size_t i = schedule.steps.size(); i-- > 0;) {
    Step& step = schedule.steps[i];
    step.released.clear();
    for (const Ids* ids : {&step.outputs, &step.inputs}) {
      for (int value : *ids) {
        if (!needed[value]) step.released.push_back(value);
        needed[value] = true;
      }
    }
  }
  auto& data = schedule.data;
  const auto is_unused = [&](const auto& entry) { return !needed[entry.first]; };
  data.erase(std::remove_if(data.begin(), data.end(), is_unused), data.end());
}

std::shared_ptr<const Schedule> compile(Flat flat, const PlanOptions& options) {
  expand_commits(flat);
  if (options.has(Pass::Simplify) || options.has(Pass::Subexpressions) ||
      options.has(Pass::Constants)) {
    simplify(flat, options);
  }
  flat.prune();
  if (options.has(Pass::Constants)) precompute(flat);
  start_collectives_early(flat);
  if (options.has(Pass::Epilogues)) fuse_anchors(flat);
  read_before_writes(flat);
  if (options.is_step) meet_after_lookups(flat);

  auto schedule = std::make_shared<Schedule>();
  schedule->steps = steps_of(flat, options);
  schedule->specs.reserve(flat.values.size());
  for (size_t i = 0; i < flat.values.size(); ++i) {
    Flat::Value& value = flat.values[i];
    schedule->specs.push_back(std::move(value.spec));
    if (value.data.buffer) schedule->data.emplace_back(i, std::move(value.data));
  }
  schedule->inputs = std::move(flat.inputs);
  schedule->outputs = std::move(flat.outputs);
  schedule->options = options;
  plan_releases(*schedule);
  return schedule;
}

PlanOptions single_use() {
  PlanOptions options;
  for (Pass pass : {Pass::Simplify, Pass::Subexpressions, Pass::Constants, Pass::Epilogues,
                    Pass::Autotune, Pass::CudaGraph}) {
    options.disabled.set(static_cast<size_t>(pass));
  }
  return options;
}

}  // namespace frazil::tensor
