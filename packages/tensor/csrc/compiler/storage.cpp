// Rematerialisation: decides which values pass through memory. A kernel computes an elementwise
// value again where that costs less than its share of storing it, plus loading it. An activation
// thus keeps only its input for the gradient, and a ReLU's mask comes from whatever the kernel
// reads anyway.
#include <algorithm>
#include <cmath>

#include "compiler/grouping.h"

namespace frazil::tensor {
namespace {

using Role = Primitive::Role;

// The time that an operation takes on one element, in bytes of memory traffic.
double price_of(const Flat::Operation& op, Device device) {
  const Instruction instruction = op.primitive->instruction();
  const bool applies = instruction.code == Instruction::Apply;
  const Cost cost = applies ? info_of(instruction.op).cost : Cost::Low;
  const double bytes = cost == Cost::High ? 3 : cost == Cost::Mid ? 0.25 : 0.03;
  return bytes * capabilities_of(device).arithmetic_cost;
}

bool contains(const Ids& ids, int id) { return std::find(ids.begin(), ids.end(), id) != ids.end(); }

class Storage {
 public:
  explicit Storage(Grouping& grouping) : g_(grouping), loaders_(g_.flat.values.size()) {}

  // From last to first, so that a group knows which of its values the later ones load.
  void run() {
    const bool recompute = g_.options.has(Pass::Recompute) && g_.order.size() > 1;
    if (recompute) {
      for (int group : g_.order) count_loads(group, 1);
    }
    for (size_t i = g_.order.size(); i-- > 0;) {
      const int group = g_.order[i];
      if (g_.groups[group].opaque) continue;
      if (recompute) count_loads(group, -1);
      prune(group);
      // An operand may become free to compute once a later one has brought its sources in.
      for (int round = 0; recompute && round < 2 && widen(group); ++round) prune(group);
      if (recompute) count_loads(group, 1);
      for (int id : loads_of(group)) g_.needed[g_.root(id)] = true;
    }
  }

 private:
  static constexpr int kMaxVisits = 96;  // For one operand, which bounds the search.

  // What stands for a value when loads are compared.
  int key(int id) const { return g_.origins[id].kind == Origin::Same ? g_.root(id) : id; }

  Ids loads_of(int group) const {
    const Ids& operations = g_.groups[group].operations;
    Ids loads;
    if (g_.groups[group].opaque) return loads;
    for (int index : operations) {
      for (int id : g_.operation(index).inputs) {
        if (g_.flat.values[id].generated() || g_.computes(operations, id)) continue;
        if (!contains(loads, key(id))) loads.push_back(key(id));
      }
    }
    return loads;
  }

  void count_loads(int group, int change) {
    for (int id : loads_of(group)) loaders_[g_.root(id)] += change;
  }

  void prune(int group) {
    Ids &operations = g_.groups[group].operations, used, kept;
    for (size_t i = operations.size(); i-- > 0;) {
      const Flat::Operation& op = g_.operation(operations[i]);
      const bool stored = g_.group_of[operations[i]] == group && g_.needed[op.outputs[0]];
      if (!stored && !contains(used, op.outputs[0])) continue;
      kept.push_back(operations[i]);
      for (int id : op.inputs) used.push_back(g_.root(id));
    }
    operations.assign(kept.rbegin(), kept.rend());
  }

  // Replaces loads by the operations that make them, and says whether there were any.
  bool widen(int group) {
    Ids& operations = g_.groups[group].operations;
    int64_t size = 0;
    for (int index : operations) size = std::max(size, g_.extent(g_.operation(index)));
    size_ = static_cast<double>(size);
    bool changed = false;
    for (int id : loads_of(group)) {
      if (!elementwise(id) || g_.flat.count(id) != size || g_.computes(operations, id)) continue;
      held_ = loads_of(group);
      held_.erase(std::remove(held_.begin(), held_.end(), id), held_.end());
      for (int index : operations) held_.push_back(g_.operation(index).outputs[0]);
      added_.clear();
      visits_ = 0;
      obtain(id);
      if (added_.empty()) continue;
      added_.insert(added_.end(), operations.begin(), operations.end());
      std::sort(added_.begin(), added_.end());
      if (!g_.domain_of(added_) || !can_store_loads(group)) continue;
      operations = added_;
      changed = true;
    }
    return changed;
  }

  // Whether the kernels that compute what `added_` loads have room for those outputs.
  bool can_store_loads(int group) {
    Ids marked;
    for (int id : held_) {
      const int root = g_.root(id), home = g_.home(id);
      if (g_.needed[root] || loaders_[root] > 0 || home < 0 || home == group ||
          g_.groups[home].opaque || g_.computes(added_, id)) {
        continue;
      }
      g_.needed[root] = true;
      marked.push_back(root);
    }
    const bool fits = std::all_of(marked.begin(), marked.end(), [&](int root) {
      return g_.domain_of(g_.groups[g_.home(root)].operations).has_value();
    });
    for (int root : marked) g_.needed[root] = false;
    return fits;
  }

  bool elementwise(int id) const {
    return g_.producer[id] >= 0 && g_.operation(g_.producer[id]).role() == Role::Elementwise;
  }

  // Brings a value into the kernel in the cheaper way, and returns the cost for each element.
  double obtain(int given) {
    const int id = key(given), root = g_.root(id);
    if (g_.flat.values[given].generated() || contains(held_, id)) return 0;
    const Spec& spec = g_.flat.spec(id);
    const double share = std::min(1.0, static_cast<double>(g_.flat.count(root)) / size_);
    double load = size_of(spec.dtype) * share;
    if (elementwise(root) && !pinned_[root]) load += load / (1 + loaders_[root]);

    const size_t held = held_.size(), added = added_.size();
    if (elementwise(id) && ++visits_ <= kMaxVisits) {
      const Flat::Operation& op = g_.operation(g_.producer[id]);
      double cost = price_of(op, spec.device);
      for (size_t i = 0; i < op.inputs.size() && cost < load; ++i) cost += obtain(op.inputs[i]);
      if (cost < load) {
        held_.push_back(id);
        added_.push_back(g_.producer[id]);
        return cost;
      }
    }
    held_.resize(held);
    added_.resize(added);
    held_.push_back(id);
    return load;
  }

  Grouping& g_;
  const std::vector<bool> pinned_ = g_.needed;  // In memory whatever is decided here.
  Ids loaders_;                                 // Of each root: how many other groups load it.
  // The search for one operand: the group's size, what it has, and the operations that it takes on.
  double size_ = 1;
  Ids held_, added_;
  int visits_ = 0;
};

}  // namespace

void settle_storage(Grouping& grouping) { Storage(grouping).run(); }

}  // namespace frazil::tensor
