#include "transforms/custom_derivatives.h"

#include "graph/body.h"
#include "ops/control.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

// `function` under vmap. Each result that is not null has the extra axis.
Arrays mapped(const Function& function, const Arrays& operands, const Mask& batched, int64_t size) {
  Mask given;
  const auto not_null = [&](const Arrays& elements) {
    const Arrays results = function(elements);
    given = present(results);
    return compressed(results, given);
  };
  Arrays plain;
  const Arrays found = vectorized(not_null, operands, batched, plain);
  return expanded(fill_batch(found, plain, size), given);
}

// The rules for a batch, where all outputs and the `batched` inputs have an extra leading axis.
DerivativeRules mapped(const DerivativeRules& rules, const Mask& batched, int64_t size) {
  const size_t count = batched.size();
  const auto jvp = [=](const Arrays& inputs, const Arrays& outputs, const Arrays& tangents) {
    Mask mask = chained(batched, Mask(outputs.size(), true));
    for (size_t i = 0; i < count; ++i) mask.push_back(batched[i] && tangents[i]);
    const size_t end = count + outputs.size();
    const auto one = [&](const Arrays& all) {
      return rules.jvp(section(all, 0, count), section(all, count, end), section(all, end));
    };
    return mapped(one, chained(chained(inputs, outputs), tangents), mask, size);
  };
  const auto vjp = [=](const Arrays& inputs, const Arrays& outputs, const Arrays& cotangents,
                       const Mask& wanted) {
    const size_t end = count + outputs.size();
    const auto one = [&](const Arrays& all) {
      return rules.vjp(section(all, 0, count), section(all, count, end), section(all, end), wanted);
    };
    Arrays found = mapped(one, chained(chained(inputs, outputs), cotangents),
                          chained(batched, Mask(2 * outputs.size(), true)), size);
    for (size_t i = 0; i < count; ++i) {
      if (found[i] && !batched[i]) found[i] = sum_to(found[i], inputs[i].shape());
    }
    return found;
  };
  return {jvp, vjp};
}

// Its inputs are the `count` that the rules see, and then the constants that the body uses.
class CustomDerivatives final : public Primitive, public HoldsBodies {
 public:
  CustomDerivatives(const char* name, BodyPtr body, DerivativeRules rules, size_t count)
      : Primitive(name, Role::Composite),
        body_(std::move(body)),
        rules_(std::move(rules)),
        count_(count) {}

  bool mixes_devices() const override { return true; }
  std::vector<BodyPtr> bodies() const override { return {body_}; }
  Arrays decompose(const Arrays& inputs, const Specs&) const override { return (*body_)(inputs); }

  Arrays jvp(const Site& site, const Arrays& tangents) const override {
    return rules_.jvp(own(site.inputs), site.outputs, own(tangents));
  }

  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const override {
    return rules_.vjp(own(site.inputs), site.outputs, or_zeros(cotangents, site.outputs),
                      own(wanted));
  }

  Arrays vmap(const Batch& batch) const override {
    if (batch.size == 0) return empty_batch(batch);
    const auto function = [&](const Arrays& inputs) {
      const Arrays operands = chained(inputs, section(batch.inputs, count_));
      return mapped(std::cref(*body_), operands, batch.batched, batch.size);
    };
    return with_custom_derivatives(name(), function, mapped(rules_, own(batch.batched), batch.size),
                                   own(batch.inputs));
  }

 private:
  template <class T>
  std::vector<T> own(const std::vector<T>& items) const {
    return section(items, 0, count_);
  }

  BodyPtr body_;
  DerivativeRules rules_;
  size_t count_;
};

}  // namespace

Arrays with_custom_derivatives(const char* name, const Function& function, DerivativeRules rules,
                               const Arrays& inputs) {
  const uint64_t since = next_node_id();
  Arrays variables = placeholders(specs_of(inputs));
  const Arrays results = function(variables);
  if (results.empty()) return {};
  auto body = std::make_shared<const Body>(variables, results, since);
  return make_nodes(
      std::make_shared<CustomDerivatives>(name, std::move(body), std::move(rules), inputs.size()),
      chained(inputs, section(variables, inputs.size())), specs_of(results));
}

}  // namespace frazil::tensor
