// Starts each collective as soon as its input is ready, so that a GPU can compute while it runs.
//
// A program averages its gradients after the whole backward pass. This moves each bucket, with the
// copies and arithmetic that fill it, up to the kernel that makes its last gradient. Collectives
// keep their order, which is all that the ranks must agree on.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "compiler/commit.h"
#include "compiler/meetings.h"
#include "ops/collectives.h"

namespace frazil::tensor {
namespace {

using Operation = Flat::Operation;
using Role = Primitive::Role;

// Whether an operation goes along with a collective that needs it.
bool is_movable(const Operation& op) {
  return op.role() == Role::Kernel ? op.primitive->is("concat") : op.role() != Role::Reduce;
}

// A checkpoint's barrier is not pure either, but has no effect to keep in order.
bool has_effects(const Operation& op) {
  return op.role() == Role::Kernel && !op.primitive->is_pure() && !op.primitive->is("barrier");
}

}  // namespace

void start_collectives_early(Flat& flat) {
  std::vector<Operation>& operations = flat.operations;
  const int count = static_cast<int>(operations.size());
  std::map<const collectives::Group*, int> last_of_group;
  for (int i = 0; i < count; ++i) {
    if (const auto* appointment = collectives::appointment_of(*operations[i].primitive)) {
      last_of_group[appointment->group.get()] = i;
    }
  }
  if (last_of_group.empty()) return;

  // Positions are those of the old order. An operation will follow the one at its `place`, which is
  // its own position unless it moves. A value is `ready` at the earliest place that could make it.
  Ids place(count), producer(flat.values.size(), -1), ready(flat.values.size(), -1);
  std::iota(place.begin(), place.end(), 0);
  int effect = -1, lookup = -1, gather = -1;  // The latest of each.
  for (int i = 0; i < count; ++i) {
    const Operation& op = operations[i];
    int earliest = -1;
    for (int id : op.inputs) earliest = std::max(earliest, ready[id]);
    if (const auto* appointment = collectives::appointment_of(*op.primitive)) {
      earliest = std::max(earliest, effect);
      // The group's last one stays behind the lookups, and so can tell of a bad index.
      if (last_of_group[appointment->group.get()] == i) earliest = std::max(earliest, lookup);
      // What is gathered takes memory, so it is fetched only one ahead, and not by a host.
      if (flat.count(op.outputs[0]) > flat.count(op.inputs[0])) {
        const int previous = std::exchange(gather, i);
        const bool stays = previous < 0 || capabilities_of(appointment->device).is_host;
        earliest = std::max(earliest, stays ? i : previous);
      }
      for (Ids moving{i}; !moving.empty();) {
        const int mover = moving.back();
        moving.pop_back();
        if (mover < 0 || place[mover] <= earliest) continue;
        place[mover] = earliest;
        for (int id : operations[mover].inputs) moving.push_back(producer[id]);
      }
    }
    if (has_effects(op)) effect = place[i];
    if (checks_indices(op)) lookup = i;
    for (int id : op.outputs) {
      producer[id] = i;
      ready[id] = is_movable(op) ? earliest : place[i];
    }
  }

  Ids order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return place[a] < place[b]; });
  std::vector<Operation> moved;
  for (int i : order) moved.push_back(std::move(operations[i]));
  operations = std::move(moved);
}

}  // namespace frazil::tensor
