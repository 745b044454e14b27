// Finds the lookups that a write waits for, and guards the write with a GPU's error flag.
#include "exec/guarded_writes.h"

#include <unordered_set>

#include "graph/traversal.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

using Role = Primitive::Role;

bool is_pending(const Node& node) { return node.primitive && !node.computed(); }

}  // namespace

Arrays pending_lookups(const Arrays& arrays) {
  // The ids of nodes that wait for no lookup, and so need not be entered again.
  static auto& clean = *new std::unordered_set<uint64_t>;
  if (clean.size() > 1 << 16) clean.clear();
  const auto is_open = [](const Node& node) { return is_pending(node) && !clean.count(node.id); };
  Arrays lookups;
  for (const auto& node : collect(arrays, is_open)) {
    bool waits = node->primitive->is_lookup();
    if (waits) lookups.emplace_back(node, 0);
    for (const Array& input : node->inputs) waits |= is_open(*input.node());
    if (!waits) clean.insert(node->id);
  }
  return lookups;
}

Array fault_flag(Device device, Runner runner) {
  Backend& backend = backend_of(device);
  View flag;
  runner([&](const Poll&) {
    flag = backend.empty({}, DType::Bool);
    backend.read_fault(flag);
    backend.flush();
  });
  return {std::move(flag), device};
}

Array unless(const Array& flag, const Array& old, const Array& updated) {
  const Node& node = *updated.node();
  if (!is_pending(node) || !node.primitive->is("slice_update") || !node.inputs[0].is(old)) {
    return where(flag, old, updated);
  }
  const Attributes attributes = node.primitive->attributes();
  const Shape starts = attributes.integers("starts"), steps = attributes.integers("steps");
  const Array& part = node.inputs[1];
  return slice_update(old, where(flag, slice(old, starts, steps, part.shape()), part), starts,
                      steps);
}

bool is_scattered(const Array& updated) {
  const Node* node = updated.node().get();
  while (is_pending(*node) && node->primitive->role() == Role::View) {
    node = node->inputs[0].node().get();
  }
  return is_pending(*node) && node->primitive->is("scatter");
}

}  // namespace frazil::tensor
