#include "graph/merging.h"

#include <map>
#include <unordered_map>

#include "graph/primitive.h"
#include "graph/traversal.h"

namespace frazil::tensor {

Arrays merge_equal(const Arrays& outputs, uint64_t since) {
  const Nodes nodes = collect(outputs, [&](const Node& node) {
    return node.id >= since && node.primitive && !(node.computed() && node.inputs.empty());
  });
  std::unordered_map<const Node*, Arrays> replacements;
  const auto replaced = [&](Arrays arrays) {
    for (Array& x : arrays) {
      const auto found = replacements.find(x.node().get());
      if (found != replacements.end()) x = found->second[x.index()];
    }
    return arrays;
  };

  std::map<std::pair<std::string_view, Shape>, Arrays> seen;
  for (const auto& node : nodes) {
    const Arrays inputs = replaced(node->inputs);
    Shape key{static_cast<int64_t>(inputs.size()), static_cast<int64_t>(node->specs.size())};
    bool is_changed = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      key.insert(key.end(), {static_cast<int64_t>(inputs[i].node()->id), inputs[i].index()});
      is_changed = is_changed || !inputs[i].is(node->inputs[i]);
    }
    for (const Spec& spec : node->specs) {
      key.insert(key.end(), spec.shape.begin(), spec.shape.end());
      key.insert(key.end(), {~static_cast<int>(spec.dtype), spec.device.type, spec.device.index});
    }
    Arrays unshared;
    Arrays& results = node->primitive->append_key(key)
                          ? seen[{node->primitive->name(), std::move(key)}]
                          : unshared;
    if (results.empty()) {
      results = is_changed ? make_nodes(node->primitive, inputs, node->specs) : outputs_of(node);
    }
    replacements[node.get()] = results;
  }
  return replaced(outputs);
}

}  // namespace frazil::tensor
