// cond, the conditional of traced code. Its derivatives are conditionals too, so the branch that is
// not taken has no part in them.
#include <algorithm>
#include <array>

#include "ops/control.h"
#include "ops/ops.h"
#include "ops/residuals.h"

namespace frazil::tensor {
namespace {

// The inputs of both classes are the predicate and then the operands. The false branch takes all
// of those, and the true branch as many of the first as it needs.

class CondKernel final : public Primitive, public HoldsSchedules {
 public:
  CondKernel(Device device, const Body& if_true, const Body& if_false)
      : Primitive("cond", Role::Kernel),
        device_(device),
        branches_{if_true.compiled(), if_false.compiled()},
        true_operands_(if_true.inputs.size()) {}

  bool mixes_devices() const override { return true; }
  bool overwrites(size_t i) const override { return i > 0; }
  std::vector<const Schedule*> schedules() const override {
    return {&branches_[0]->schedule(), &branches_[1]->schedule()};
  }

  bool run(Backend&, Views& inputs, Views& outputs) const override {
    const bool truth = truth_of(inputs[0], device_);
    inputs.erase(inputs.begin());
    if (truth) inputs.resize(true_operands_);
    outputs = branches_[!truth]->run(std::move(inputs), check_interrupt);
    return true;
  }

 private:
  Device device_;
  std::array<RunnablePtr, 2> branches_;
  size_t true_operands_;
};

// New nodes with the same values.
Arrays identities(Arrays arrays) {
  for (Array& x : arrays) {
    if (x) x = identity(x);
  }
  return arrays;
}

class Cond final : public AccumulatingPrimitive, public HoldsBodies {
 public:
  Cond(BodyPtr if_true, BodyPtr if_false)
      : AccumulatingPrimitive("cond", Role::Composite),
        bodies_{std::move(if_true), std::move(if_false)} {}

  bool mixes_devices() const override { return true; }
  std::vector<BodyPtr> bodies() const override { return {bodies_[0], bodies_[1]}; }

  Arrays decompose(const Arrays& inputs, const Specs& specs) const override {
    return make_nodes(std::make_shared<CondKernel>(inputs[0].device(), *bodies_[0], *bodies_[1]),
                      inputs, specs);
  }

  // Both rules leave out what no branch connects, since an infinite partial derivative outside
  // would turn its zeros into NaN.
  Arrays vjp_onto(const Site& site, const Arrays& g, const Mask& asked,
                  Arrays& totals) const override {
    const Mask read = in_either([&](const Arrays& operands, const Arrays& results) {
      return needed(operands, compressed(results, present(g)));
    });
    Mask wanted(asked.size());
    Arrays taken(asked.size());
    for (size_t i = 1; i < asked.size(); ++i) {
      wanted[i] = asked[i] && read[i - 1];
      if (wanted[i]) std::swap(taken[i], totals[i]);
    }
    const uint64_t since = next_node_id();
    const Arrays given = identities(g), sums = identities(taken);
    std::array<Arrays, 2> found, parts;
    for (int which : {0, 1}) {
      const Arrays inputs = identities(site.inputs);
      Arrays variables, traced;
      const Arrays results = watching(which, inputs, wanted, variables);
      found[which] =
          compressed(or_zeros(pull_back(variables, results, given, sums), variables), wanted);
      for (const Array& x : inputs) {
        if (x.node()->abstract) traced.push_back(x);
      }
      parts[which] = small_reads(traced, chained(given, sums), found[which], since);
    }

    // Small parts of large operands come from a conditional of their own, so that a loop around
    // this one can keep just those.
    const Arrays all_parts = chained(parts[0], parts[1]);
    const Arrays kept = both(site.inputs[0], [&](int which) {
      const Arrays own = substituted(parts[which], {}, {}, since);
      const Arrays none(parts[!which].size());
      return or_zeros(which == 0 ? chained(own, none) : chained(none, own), all_parts);
    });
    const auto branch = [&](int which) {
      return substituted(found[which], all_parts, kept, since);
    };
    return expanded(both(site.inputs[0], branch), wanted);
  }

  Arrays jvp(const Site& site, const Arrays& tangents) const override {
    const Mask given = present(tangents);
    const Mask affected = in_either([&](const Arrays& operands, const Arrays& results) {
      return reached(operands, section(given, 1), results, true);
    });
    const auto branch = [&](int which) {
      Arrays variables;
      const Arrays results = watching(which, site.inputs, given, variables);
      return compressed(or_zeros(push_forward(variables, results, tangents), results), affected);
    };
    return expanded(both(site.inputs[0], branch), affected);
  }

  Arrays vmap(const Batch& batch) const override {
    if (batch.size == 0) return empty_batch(batch);
    const auto branch = [&](int which, const Arrays& inputs) {
      const size_t end = 1 + bodies_[which]->inputs.size();
      Arrays plain;
      const Arrays found = vectorized(std::cref(*bodies_[which]), section(inputs, 1, end),
                                      section(batch.batched, 1, end), plain);
      return fill_batch(found, plain, batch.size);
    };
    const Array& predicate = batch.inputs[0];
    if (!batch.batched[0]) {
      return both(predicate, [&](int which) { return branch(which, batch.inputs); });
    }

    const auto if_any = [&](int which, const Array& chosen) {
      return cond(
          reduce(Reduction::Max, chosen, {0}),
          [&] { return branch(which, only_chosen(chosen, batch.inputs, batch.batched)); },
          [&] { return empty_batch(batch); });
    };
    Arrays results = if_any(0, predicate);
    const Arrays others = if_any(1, bitwise_invert(predicate));
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = where_chosen(predicate, results[i], others[i]);
    }
    return results;
  }

 private:
  static Arrays both(const Array& predicate, const std::function<Arrays(int)>& branch) {
    return cond(predicate, [&] { return branch(0); }, [&] { return branch(1); });
  }

  // What `marks(operands, results)` marks for one branch or the other.
  Mask in_either(const std::function<Mask(const Arrays&, const Arrays&)>& marks) const {
    const Arrays operands = placeholders(bodies_[1]->inputs);
    Mask mask = marks(operands, (*bodies_[0])(section(operands, 0, bodies_[0]->inputs.size())));
    const Mask other = marks(operands, (*bodies_[1])(operands));
    for (size_t i = 0; i < mask.size(); ++i) mask[i] = mask[i] || other[i];
    return mask;
  }

  // A branch's results, from new variables in the place of the `watched` inputs.
  Arrays watching(int which, Arrays inputs, const Mask& watched, Arrays& variables) const {
    variables.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (watched[i]) variables[i] = inputs[i] = identity(inputs[i]);
    }
    return (*bodies_[which])(section(inputs, 1, 1 + bodies_[which]->inputs.size()));
  }

  std::array<BodyPtr, 2> bodies_;
};

}  // namespace

Arrays cond(const Array& predicate, const Branch& if_true, const Branch& if_false) {
  Arrays operands;
  const auto trace = [&](const Branch& branch) {
    const uint64_t since = next_node_id();
    const Arrays results = branch();
    return std::make_shared<const Body>(operands, results, since);
  };
  const BodyPtr first = trace(if_true), second = trace(if_false);
  require<std::logic_error>(first->outputs == second->outputs, "cond", "the branches differ");
  if (first->outputs.empty()) return {};
  return make_nodes(std::make_shared<Cond>(first, second), chained({predicate}, operands),
                    first->outputs);
}

}  // namespace frazil::tensor
