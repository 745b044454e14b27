#include "transforms/cached_graph.h"

#include <algorithm>
#include <map>

#include "graph/body.h"
#include "graph/transforms.h"

namespace frazil::tensor {
namespace {

using Role = Primitive::Role;

using OneNode = CachedGraph::OneNode;

// In elements. On tiny arrays even a factorization costs less than building its gradient.
constexpr int64_t kSmall = 1 << 15, kTiny = 1 << 8;
constexpr int64_t kEquationBytes = 256;  // Roughly.

bool is_pending(const Node& node) { return node.primitive && !node.computed(); }
bool is_inexact(const Array& x) { return is_kind(x.dtype(), kInexact); }

bool is_differentiated(const Array& x) {
  return x.node()->retention && x.node()->retention->active;
}

// Whether the work since `since` is all generated code and moves of data, and no sort, product or
// solver.
bool is_cheap(const Arrays& results, uint64_t since) {
  for (const auto& node :
       collect(results, [&](const Node& n) { return n.id >= since && is_pending(n); })) {
    const Primitive& primitive = *node->primitive;
    const bool moves = primitive.is_lookup() || primitive.is("resample") ||
                       primitive.is("concat") || primitive.is("pad");
    if (primitive.role() == Role::Kernel && !moves) return false;
    if (primitive.role() != Role::Composite) continue;
    const uint64_t next = next_node_id();
    if (!is_cheap(primitive.decompose(node->inputs, node->specs), next)) return false;
  }
  return true;
}

int position_in(const Arrays& arrays, const Array& x) {
  const auto is_it = [&](const Array& other) { return other.is(x); };
  const auto found = std::find_if(arrays.begin(), arrays.end(), is_it);
  return found == arrays.end() ? -1 : static_cast<int>(found - arrays.begin());
}

class Call final : public Primitive {
 public:
  Call(std::shared_ptr<const Subgraph> graph, int nodes, bool is_pure, bool is_lookup)
      : Primitive("call", Role::Composite, nodes),
        graph_(std::move(graph)),
        is_pure_(is_pure),
        is_lookup_(is_lookup) {}

  bool is_lookup() const override { return is_lookup_; }
  Attributes attributes() const override {
    return is_pure_ ? Attributes{{"graph", number_}} : Attributes::incomplete();
  }
  Arrays decompose(const Arrays& inputs, const Specs&) const override { return (*graph_)(inputs); }

  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const override {
    Mask kind = wanted;
    for (const Array& g : cotangents) {
      // It stays absent only through the nodes of the decomposition.
      if (g && g.node()->absent) return Primitive::vjp(site, cotangents, wanted);
      kind.push_back(bool(g));
    }
    auto known = gradients_.find(kind);
    if (known == gradients_.end()) {
      known = gradients_.emplace(std::move(kind), gradient(site, cotangents, wanted)).first;
    }
    return known->second(chained(chained(site.inputs, site.outputs), cotangents));
  }

 private:
  // A function of the inputs, the outputs and the cotangents.
  CachedGraph gradient(const Site& site, const Arrays& cotangents, const Mask& wanted) const {
    const Arrays inputs = placeholders(specs_of(site.inputs)), outputs = (*graph_)(inputs);
    Arrays variables(inputs.size()), given(cotangents.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (wanted[i]) variables[i] = inputs[i];
    }
    for (size_t i = 0; i < given.size(); ++i) {
      if (cotangents[i]) given[i] = placeholder(cotangents[i].spec());
    }
    return {chained(chained(inputs, outputs), given), pull_back(variables, outputs, given),
            OneNode::Always};
  }

  const std::shared_ptr<const Subgraph> graph_;
  const bool is_pure_, is_lookup_;
  const int64_t number_ = Node().id;  // No other graph ever has it.
  // By which inputs are wanted, and which cotangents are given. The graph's lock guards it.
  mutable std::map<Mask, CachedGraph> gradients_;
};

}  // namespace

CachedGraph::CachedGraph(const Arrays& arguments, const Arrays& results, OneNode one_node)
    : one_node_(one_node) {
  Arrays inputs, outputs;
  for (const Array& result : results) {
    present_.push_back(bool(result));
    if (result) outputs.push_back(result);
  }
  specs_ = specs_of(outputs);
  // A node with several outputs is made again, since not all of them need be arguments.
  const Nodes nodes = collect(outputs, [&](const Node& node) {
    const auto is_it = [&](const Array& x) { return x.node().get() == &node; };
    return is_pending(node) &&
           (node.specs.size() > 1 || std::none_of(arguments.begin(), arguments.end(), is_it));
  });
  graph_ = std::make_shared<const Subgraph>(nodes, outputs, inputs);
  bool is_lookup = false;
  for (const auto& node : nodes) {
    is_pure_ &= node->primitive->is_pure();
    is_lookup |= node->primitive->is_lookup();
  }
  // One node comes to hold its gradient too, which is about three times as long.
  bytes_ = kEquationBytes * (nodes.size() + 1) * (one_node == OneNode::Never ? 1 : 4);
  for (const Array& input : inputs) {
    const int argument = position_in(arguments, input);
    sources_.push_back(argument >= 0 ? argument : ~static_cast<int>(constants_.size()));
    if (argument >= 0) continue;
    if (!input.node()->computed()) refuse_abstract(input.spec());
    constants_.push_back(input);
    bytes_ += input.view().buffer->bytes;
    is_pure_ &= !input.view().buffer->shared;
  }
  if (one_node != OneNode::Never && nodes.size() > 1)
    call_ = std::make_shared<Call>(graph_, nodes.size(), is_pure_, is_lookup);
}

bool CachedGraph::uses(size_t argument) const {
  return std::count(sources_.begin(), sources_.end(), static_cast<int>(argument));
}

Arrays CachedGraph::operator()(const Arrays& arguments) const {
  Arrays inputs;
  inputs.reserve(sources_.size());
  for (int source : sources_)
    inputs.push_back(source < 0 ? constants_[~source] : arguments[source]);
  const bool is_call = call_ && (one_node_ == OneNode::Always ||
                                 std::none_of(inputs.begin(), inputs.end(), is_differentiated));
  Arrays made =
      is_call ? make_nodes(call_, std::move(inputs), specs_) : (*graph_)(std::move(inputs));
  if (made.size() == present_.size()) return made;
  Arrays results(present_.size());
  auto next = made.begin();
  for (size_t i = 0; i < results.size(); ++i) {
    if (present_[i]) results[i] = std::move(*next++);
  }
  return results;
}

OneNode when_one_node(const Arrays& arguments, const Arrays& results) {
  bool is_tiny = true;
  for (const Array& x : chained(arguments, results)) {
    is_tiny &= x.size() <= kTiny;
    if (x.size() > kSmall || x.device() != results[0].device()) return OneNode::Never;
  }
  // A user's indices may be out of range, and an indexed write is checked by its node.
  const auto is_index = [](const Array& x) { return is_kind(x.dtype(), kInteger); };
  const bool has_indices = std::any_of(arguments.begin(), arguments.end(), is_index);
  for (const auto& node : collect(results, is_pending)) {
    if (has_indices && node->primitive->overwrites(0)) return OneNode::Never;
  }
  // A node is taken to pass a derivative from each of its inputs to each of its outputs.
  for (size_t i = 0; i < arguments.size(); ++i) {
    Mask marked(arguments.size());
    marked[i] = true;
    const Mask found = reached(arguments, marked, results, true);
    for (size_t j = 0; j < results.size(); ++j) {
      if (!found[j] && is_inexact(arguments[i]) && is_inexact(results[j])) return OneNode::Never;
    }
  }
  return is_tiny || is_cheap(results, 0) ? OneNode::Always : OneNode::UnlessDifferentiated;
}

Arrays small_tables(const Arrays& results) {
  Arrays tables;
  for (const auto& node : collect(results, [](const Node& node) { return node.abstract; })) {
    for (Array x : node->inputs) {
      while (is_pending(*x.node()) && x.node()->primitive->role() == Role::View) {
        x = Array(x.node()->inputs[0]);
      }
      // On a GPU each table would be one more kernel to compile.
      if (x.node()->abstract || x.node()->inputs.empty() || x.size() > kSmall / 8 ||
          !capabilities_of(x.device()).is_host) {
        continue;
      }
      tables.push_back(std::move(x));
    }
  }
  return tables;
}

}  // namespace frazil::tensor
