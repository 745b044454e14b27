// The pass that guards each update of state with the device's error flag.
//
// A lookup is an operation that checks indices or labels, and sets the flag if one is bad.
// The flag is read once, after the step's last lookup, and each new value becomes
// where(flag, old, new), which fuses with the update that makes it. That would copy the whole of
// something like a key-value cache, so a small update stays in place, and is undone if need be.
// A scatter whose indices have been checked already need not come before the flag. It then has
// nothing to save or undo, as it leaves itself out if the flag is set.
#include "compiler/commit.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string_view>
#include <utility>

#include "ops/collectives.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

using Operation = Flat::Operation;

bool is_named(const Operation& operation, std::string_view name) {
  return operation.primitive->is(name);
}

template <class Kind>
bool is(const Operation& operation) {
  return dynamic_cast<const Kind*>(operation.primitive.get()) != nullptr;
}

// Its inputs are the old values and then the new. It never runs: see expand_commits.
class Commit final : public Primitive {
 public:
  explicit Commit(bool waits) : Primitive("commit_step", Role::Kernel), waits(waits) {}

  bool mixes_devices() const override { return true; }
  Attributes attributes() const override { return {{"waits", waits}}; }

  const bool waits;
};

// A bool: whether the GPU has met a bad index that is yet to be raised. If it `waits`, it raises
// that. Nothing has been written by then, as state is overwritten only after the last wait.
// Its inputs are the results of gathers that must run for the sake of their checks.
class FaultFlag final : public Primitive {
 public:
  explicit FaultFlag(bool waits) : Primitive("fault_flag", Role::Kernel), waits_(waits) {}

  bool replayable() const override { return !waits_; }
  bool run(Backend& backend, Views&, Views& outputs) const override {
    if (waits_) backend.synchronize();
    backend.allocate(outputs[0]);
    backend.read_fault(outputs[0]);
    return true;
  }

 private:
  bool waits_;
};

// Its inputs are an array, indices, what a gather once found at them, and the flag.
class Restore final : public Primitive {
 public:
  explicit Restore(int axis) : Primitive("restore", Role::Kernel), axis_(axis) {}

  Attributes attributes() const override { return {{"axis", axis_}}; }
  bool overwrites(size_t i) const override { return i == 0; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    outputs[0] = writable(backend, inputs[0]);
    if (inputs[1].size() == 0) return true;
    backend.restore(Gather{axis_, outputs[0], inputs[1], inputs[2]}, inputs[3]);
    return true;
  }

 private:
  int axis_;
};

// Its inputs are those of a scatter, and then the flag.
class GuardedScatter final : public Primitive {
 public:
  GuardedScatter(Combine combine, int axis)
      : Primitive("guarded_scatter", Role::Kernel), combine_(combine), axis_(axis) {}

  Attributes attributes() const override {
    return {{"axis", axis_}, {"combine", combine_, kCombineNames}};
  }
  bool overwrites(size_t i) const override { return i == 0; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    outputs[0] = writable(backend, inputs[0]);
    if (inputs[1].size() == 0) return true;
    backend.run(Scatter{combine_, axis_, inputs[1], inputs[2], outputs[0], inputs[3]});
    return true;
  }

 private:
  Combine combine_;
  int axis_;
};

int axis_of(const Operation& scatter) { return scatter.primitive->attributes().integer("axis"); }

Combine combine_of(const Operation& scatter) {
  return static_cast<Combine>(scatter.primitive->attributes().integer("combine"));
}

// Where a slice_update writes.
struct Region {
  Region(const Flat& flat, const Operation& update) : shape(flat.spec(update.inputs[1]).shape) {
    const Attributes attributes = update.primitive->attributes();
    starts = attributes.integers("starts");
    steps = attributes.integers("steps");
  }
  Array of(const Array& x) const { return slice(x, starts, steps, shape); }

  Shape shape, starts, steps;
};

// Writes the operations anew, without the commit at one position.
class Expansion {
 public:
  Expansion(Flat& flat, int position)
      : flat_(flat),
        given_(std::exchange(flat.operations, {})),
        position_(position),
        commit_(given_[position]),
        count_(commit_.outputs.size()),
        producer_(flat.values.size(), -1),
        renamed_(flat.values.size()),
        is_old_(flat.values.size()),
        is_small_update_(given_.size()),
        is_check_(given_.size()) {
    std::iota(renamed_.begin(), renamed_.end(), 0);
    for (int i = 0; i < position; ++i) {
      for (int id : given_[i].outputs) producer_[id] = i;
    }
    for (int state = 0; state < count_; ++state) is_old_[old_of(state)] = true;
  }

  void run() {
    std::vector<Ids> selected_at(given_.size()), chains(count_);
    for (int state = 0; state < count_; ++state) {
      chains[state] = small_updates(state);
      for (int link : chains[state]) is_small_update_[link] = true;
    }
    place_flags();
    // Each selection follows its update closely, since fusion looks only so far. For the same
    // reason those that must wait for the flag go last, and not between other neighbours.
    for (int state = 0; state < count_; ++state) {
      if (!chains[state].empty()) continue;
      const int ready = std::max(producer_[old_of(state)], producer_[new_of(state)]) + 1;
      selected_at[ready > flags_at_ ? ready : position_].push_back(state);
    }
    for (int i = 0; i < static_cast<int>(given_.size()); ++i) {
      if (is_check_[i]) check(i);
      if (i == flags_at_) add_flags();
      for (int state : selected_at[i]) select(state);
      if (i == position_) {
        for (int state = 0; state < count_; ++state) undo(state, chains[state]);
        continue;
      }
      Operation op = given_[i];
      for (int& id : op.inputs) id = renamed_[id];
      if (is_guarded(i)) {
        op.primitive = std::make_shared<GuardedScatter>(combine_of(op), axis_of(op));
        op.inputs.push_back(flags_.at(flat_.spec(op.outputs[0]).device.index));
      } else if (is_small_update_[i] && !is_check_[i]) {
        save(i, op);
      }
      flat_.operations.push_back(std::move(op));
    }
    for (int& id : flat_.outputs) id = renamed_[id];
  }

 private:
  int old_of(int state) const { return commit_.inputs[state]; }
  int new_of(int state) const { return commit_.inputs[count_ + state]; }
  int flag_of(int state) const { return flags_.at(flat_.spec(old_of(state)).device.index); }

  // The scatters, slice updates and reshapes that lead from the old value to the new, last first.
  // Empty unless those are all, and write little enough to be worth undoing.
  Ids small_updates(int state) const {
    Ids chain;
    int64_t written = 0;
    for (int id = new_of(state); id != old_of(state); id = given_[chain.back()].inputs[0]) {
      if (producer_[id] < 0) return {};
      const Operation& op = given_[chain.emplace_back(producer_[id])];
      if (is_named(op, "reshape")) continue;
      if (!is_named(op, "scatter") && !is_named(op, "slice_update")) return {};
      written += flat_.count(op.inputs[1]);
    }
    return 4 * written <= flat_.count(old_of(state)) ? chain : Ids();
  }

  bool is_small_scatter(int position) const {
    return is_small_update_[position] && is_named(given_[position], "scatter");
  }
  bool is_guarded(int position) const {
    return position >= flags_at_ && is_small_scatter(position);
  }

  // The value that some indices are only a rearrangement, a repetition or a widening of.
  int source_of(int indices) const {
    while (producer_[indices] >= 0) {
      const Operation& op = given_[producer_[indices]];
      const bool widens = op.role() == Primitive::Role::Elementwise &&
                          op.primitive->instruction().code == Instruction::Cast &&
                          flat_.spec(indices).dtype == DType::Int64;
      if (!widens && !is_named(op, "reshape") && !is_named(op, "broadcast_to")) break;
      indices = op.inputs[0];
    }
    return indices;
  }

  // The flags go as early as they can. Small scatters hold them up only until a gather has tried
  // their indices, which it does once for all that have the same indices and extent.
  void place_flags() {
    std::set<std::pair<int, int64_t>> checked;
    for (int i = 0; i < position_; ++i) {
      const Operation& op = given_[i];
      if (is_small_scatter(i)) {
        const int64_t extent = flat_.spec(op.inputs[0]).shape[axis_of(op)];
        is_check_[i] = flat_.count(op.inputs[1]) > 0 &&
                       checked.emplace(source_of(op.inputs[1]), extent).second;
        if (is_check_[i]) flags_at_ = i;
        continue;
      }
      // Loops and branches are among the kernels that are not pure, and may hold lookups.
      const bool opaque = op.role() == Primitive::Role::Kernel && !op.primitive->is_pure();
      if (opaque || checks_indices(op)) flags_at_ = i + 1;
    }
  }

  // Appends the operations that `build` applies to these values, and returns its result.
  int append(Ids ids, const std::function<Array(const Arrays&)>& build) {
    Lowering piece;
    Arrays inputs;
    for (int id : ids) piece.add_input(inputs.emplace_back(placeholder(flat_.spec(id))));
    const Array result = build(inputs);
    for (const auto& node : pending({result})) piece.add(node);
    while (ids.size() < piece.flat.values.size()) {
      ids.push_back(flat_.add_value(piece.flat.spec(ids.size())));
    }
    for (Operation& op : piece.flat.operations) {
      for (int& id : op.inputs) id = ids[id];
      for (int& id : op.outputs) id = ids[id];
      flat_.infer_generated(op);
      flat_.operations.push_back(std::move(op));
    }
    return ids[piece.value_of(result)];
  }

  void add_flags() {
    const bool waits = static_cast<const Commit&>(*commit_.primitive).waits;
    for (int id : commit_.outputs) {
      const Device device = flat_.spec(id).device;
      if (flags_.count(device.index)) continue;
      flags_[device.index] = flat_.add_value({{}, DType::Bool, device});
      flat_.operations.push_back(
          {std::make_shared<FaultFlag>(waits), checks_[device.index], {flags_[device.index]}});
    }
  }

  // What follows uses the committed value in place of the new one, so that only one is stored.
  void adopt(int state, int committed) {
    renamed_[commit_.outputs[state]] = committed;
    const int id = new_of(state);
    if (producer_[id] >= 0 && !is_old_[id] && !flat_.values[id].generated()) {
      renamed_[id] = committed;
    }
  }

  void select(int state) {
    adopt(state, append({flag_of(state), old_of(state), renamed_[new_of(state)]},
                        [](const Arrays& x) { return where(x[0], x[1], x[2]); }));
  }

  void save(int position, const Operation& update) {
    if (is_named(update, "scatter")) {
      saved_[position] = append({update.inputs[0], update.inputs[1]}, [&](const Arrays& x) {
        return gather(x[0], x[1], axis_of(update));
      });
    } else if (is_named(update, "slice_update")) {
      saved_[position] = append({update.inputs[0]}, [&](const Arrays& x) {
        const Array part = Region(flat_, update).of(x[0]);
        return make_node(unfused_copy(), {part}, part.spec());
      });
    }
  }

  // Saving what a scatter would overwrite tries its indices.
  void check(int position) {
    Operation scatter = given_[position];
    for (int& id : scatter.inputs) id = renamed_[id];
    save(position, scatter);
    checks_[flat_.spec(scatter.outputs[0]).device.index].push_back(saved_[position]);
  }

  void undo(int state, const Ids& chain) {
    if (chain.empty()) return;
    int value = new_of(state);
    for (int link : chain) {
      const Operation& op = given_[link];
      if (is_guarded(link)) continue;
      if (is_named(op, "reshape")) {
        const Shape before = flat_.spec(op.inputs[0]).shape;
        value = append({value}, [&](const Arrays& x) { return reshape(x[0], before); });
      } else if (is_named(op, "scatter")) {
        value = append({value, op.inputs[1], saved_[link], flag_of(state)}, [&](const Arrays& x) {
          return make_node(std::make_shared<Restore>(axis_of(op)), x, x[0].spec());
        });
      } else {
        value = append({value, saved_[link], flag_of(state)}, [&](const Arrays& x) {
          const Region region(flat_, op);
          const Array part = where(x[2], x[1], region.of(x[0]));
          return slice_update(x[0], part, region.starts, region.steps);
        });
      }
    }
    adopt(state, value);
  }

  Flat& flat_;
  const std::vector<Operation> given_;
  const int position_;
  const Operation& commit_;
  const int count_;  // Of states.
  Ids producer_;     // Of each value: the position of its operation, or -1.
  Ids renamed_;      // Of each value: what stands for it from here on.
  std::vector<bool> is_old_;
  std::vector<bool> is_small_update_;  // By position, as is the next.
  std::vector<bool> is_check_;         // A small scatter, the first with its indices and extent.
  int flags_at_ = 0;                   // The position that the flags come before.
  std::map<int, int> flags_;           // By GPU.
  std::map<int, Ids> checks_;          // By GPU: the inputs of its flag.
  std::map<int, int> saved_;           // By the position of an update: what it overwrites.
};

}  // namespace

Arrays commit_step(const Arrays& old, Arrays updated) {
  std::vector<size_t> guarded;
  bool waits = false;
  for (size_t i = 0; i < old.size(); ++i) {
    const bool same_spec = old[i].spec() == updated[i].spec();
    if (old[i].is(updated[i]) || (same_spec && old[i].size() == 0)) continue;
    if (same_spec && capabilities_of(old[i].device()).defers_index_errors) {
      guarded.push_back(i);
      waits |= old[i].device() != old[guarded[0]].device();
    } else {
      waits = true;
    }
  }
  if (guarded.empty()) return updated;
  Arrays inputs;
  inputs.reserve(2 * guarded.size());
  for (size_t i : guarded) inputs.push_back(old[i]);
  Specs specs = specs_of(inputs);
  for (size_t i : guarded) inputs.push_back(std::move(updated[i]));
  Arrays results = make_nodes(std::make_shared<Commit>(waits), std::move(inputs), std::move(specs));
  for (size_t k = 0; k < guarded.size(); ++k) updated[guarded[k]] = std::move(results[k]);
  return updated;
}

void expand_commits(Flat& flat) {
  for (size_t i = 0; i < flat.operations.size(); ++i) {
    // An expansion only adds operations, so no later commit is passed over.
    if (is<Commit>(flat.operations[i])) Expansion(flat, i).run();
  }
}

bool checks_indices(const Operation& operation) {
  return is_named(operation, "gather") || is_named(operation, "scatter");
}

bool reads_fault(const Operation& operation) {
  if (operation.role() != Primitive::Role::Kernel) return false;
  return is<FaultFlag>(operation) || collectives::appointment_of(*operation.primitive);
}

}  // namespace frazil::tensor
