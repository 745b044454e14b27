// Lowers the graph to the compiler's list of operations, replacing each composite primitive by its
// decomposition.
#include "compiler/flat.h"

#include "ops/normalization.h"
#include "ops/quantized.h"
#include "ops/sparse.h"

namespace frazil::tensor {

using Role = Primitive::Role;

void Lowering::add_input(const Array& array) {
  flat.inputs.push_back(flat.add_value(array.spec()));
  Ids& ids = ids_[array.node()->id];
  ids.resize(array.node()->specs.size(), -1);
  ids[array.index()] = flat.inputs.back();
}

int Lowering::value_of(const Array& array) {
  const Node& node = *array.node();
  Ids& ids = ids_[node.id];
  if (ids.empty()) {
    if (!node.computed()) refuse_abstract(array.spec());
    for (size_t i = 0; i < node.specs.size(); ++i) {
      ids.push_back(flat.add_value(node.specs[i]));
      flat.values.back().data = node.values[i];
    }
  }
  return ids[array.index()];
}

void Lowering::add(const std::shared_ptr<Node>& node) {
  const Primitive& primitive = *node->primitive;
  Ids outputs;
  const uint64_t since = next_node_id();
  Array better = primitive.role() == Role::Kernel ? direct_gather(*node) : Array();
  if (!better) better = quantized_product(*node);
  if (!better) better = aligned_product(*node);
  if (primitive.role() == Role::Alias) {
    outputs = {value_of(node->inputs[0])};
  } else if (better || primitive.role() == Role::Composite) {
    Arrays results = better ? Arrays{better} : normalized_in_float64(*node);
    if (results.empty()) results = primitive.decompose(node->inputs, node->specs);
    for (const auto& inner : collect(results, [&](const Node& n) { return n.id >= since; })) {
      add(inner);
    }
    for (const Array& result : results) outputs.push_back(value_of(result));
  } else {
    Flat::Operation operation{node->primitive, {}, {}};
    for (const Array& input : node->inputs) operation.inputs.push_back(value_of(input));
    for (const Spec& spec : node->specs) outputs.push_back(flat.add_value(spec));
    operation.outputs = outputs;
    flat.infer_generated(operation);
    flat.operations.push_back(std::move(operation));
  }
  ids_[node->id] = std::move(outputs);
}

Nodes pending(const Arrays& outputs) {
  return collect(outputs, [](const Node& node) { return !node.computed() && node.primitive; });
}

Flat lower(const Arrays& inputs, const Arrays& outputs) {
  Lowering lowering;
  for (const Array& input : inputs) lowering.add_input(input);
  for (const auto& node : pending(outputs)) lowering.add(node);
  for (const Array& output : outputs) lowering.flat.outputs.push_back(lowering.value_of(output));
  return std::move(lowering.flat);
}

}  // namespace frazil::tensor
