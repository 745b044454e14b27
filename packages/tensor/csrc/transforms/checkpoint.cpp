// Gradient checkpointing: a primitive that holds a subgraph, and runs it again in the backward
// pass.
#include "graph/primitive.h"
#include "graph/subgraph.h"
#include "transforms/transforms.h"

namespace frazil::tensor {
namespace {

class Barrier final : public LinearPrimitive {
 public:
  Barrier() : LinearPrimitive("barrier", Role::Kernel) {}

  bool run(Backend&, Views& inputs, Views& outputs) const override {
    outputs = std::move(inputs);
    return true;
  }
  Arrays vjp(const Site&, const Arrays& g, const Mask&) const override { return g; }
  Arrays vmap(const Batch& batch) const override {
    return {make_node(shared_from_this(), batch.inputs, batch.inputs[0].spec())};
  }
};

class Checkpoint final : public Primitive {
 public:
  explicit Checkpoint(Subgraph body)
      : Primitive("checkpoint", Role::Composite), body_(std::move(body)) {}

  bool mixes_devices() const override { return true; }
  Arrays decompose(const Arrays& inputs, const Specs&) const override { return body_(inputs); }

  // Differentiates a fresh copy of the body, which barriers keep from being merged with the first.
  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const override {
    Arrays inputs;
    for (const Array& input : site.inputs) inputs.push_back(barrier(input));
    return Primitive::vjp({inputs, site.outputs}, cotangents, wanted);
  }

  Arrays jvp(const Site& site, const Arrays& tangents) const override {
    const uint64_t since = next_node_id();
    return checkpoint(or_zeros(Primitive::jvp(site, tangents), site.outputs), since);
  }

  Arrays vmap(const Batch& batch) const override {
    const uint64_t since = next_node_id();
    return checkpoint(Primitive::vmap(batch), since);
  }

 private:
  Subgraph body_;
};

}  // namespace

Array barrier(const Array& x) { return make_node(std::make_shared<Barrier>(), {x}, x.spec()); }

Arrays checkpoint(const Arrays& outputs, uint64_t since) {
  if (outputs.empty()) return {};
  Arrays inputs;
  Subgraph body(collect(outputs, [&](const Node& n) { return n.id >= since && n.primitive; }),
                outputs, inputs);
  return make_nodes(std::make_shared<Checkpoint>(std::move(body)), inputs, specs_of(outputs));
}

}  // namespace frazil::tensor
