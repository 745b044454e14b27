// Eager evaluation and its plan cache. A loop builds the same graph again and again, so recent
// plans are kept under a full description of the graph: describing it is far quicker than compiling
// it.
#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <string_view>

#include "compiler/flat.h"
#include "exec/executable.h"

namespace frazil::tensor {

struct Evaluation::Planned {
  // Recording a GPU's launches pays once a long plan has shown that it comes back.
  static constexpr size_t kLongPlan = 32;
  static constexpr int kRunsBeforeReplay = 3;

  Planned(std::shared_ptr<const Schedule> schedule, Ids kept)
      : executable(Plan(std::move(schedule))), kept(std::move(kept)) {}

  Views run(Views inputs, const Poll& poll) const {
    const Plan& plan = executable.plan();
    const bool replay = executable.replays_on_host() ||
                        (plan.schedule().steps.size() >= kLongPlan && ++runs >= kRunsBeforeReplay);
    return replay ? executable.run(std::move(inputs), poll) : plan.run(std::move(inputs), poll);
  }

  const Executable executable;
  const Ids kept;  // The positions of the nodes whose values it returns.
  mutable std::atomic<int64_t> runs{0};
};

namespace {

using Planned = std::shared_ptr<const Evaluation::Planned>;

// A least-recently-used cache of plans, by the full description of their graphs.
class PlanCache {
 public:
  // In words of description, of which a node takes about a dozen. A plan is a few times larger.
  static constexpr size_t kCapacity = 1 << 21, kLargest = kCapacity / 2;

  explicit PlanCache(size_t capacity) : capacity_(capacity) {}

  Planned find(const Shape& key) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const auto found = lock ? index_.find(bytes_of(key)) : Index::iterator();
    if (!lock || found == index_.end()) return {};
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->planned;
  }

  // `hidden` counts the nodes that are inside others, and so not in the key.
  void add(Shape key, size_t hidden, const Planned& planned) {
    const size_t size = key.size() + kNodeWords * hidden + kOverhead;
    if (size > kLargest) return;
    Entries evicted;  // Destroyed after the lock is released.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || index_.count(bytes_of(key))) return;
    size_ += size;
    entries_.push_front({std::move(key), size, planned});
    index_.emplace(bytes_of(entries_.front().key), entries_.begin());
    while (size_ > capacity_ && entries_.size() > 1) {
      size_ -= entries_.back().size;
      index_.erase(bytes_of(entries_.back().key));
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

 private:
  static constexpr size_t kOverhead = 1024, kNodeWords = 12;
  struct Entry {
    Shape key;
    size_t size;
    Planned planned;
  };
  using Entries = std::list<Entry>;  // The latest used first.
  using Index = std::unordered_map<std::string_view, Entries::iterator>;

  static std::string_view bytes_of(const Shape& key) {
    return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
  }

  const size_t capacity_;
  // Never waited for, so that a fork at the wrong moment costs the child only its cache.
  std::mutex mutex_;
  Entries entries_;
  Index index_;
  size_t size_ = 0;
};

PlanCache& requested_plans = *new PlanCache(PlanCache::kCapacity);
// A backlog is long, and may be cut at another point of its loop each time.
PlanCache& backlog_plans = *new PlanCache(PlanCache::kCapacity / 16);

// The nodes that must be computed for some arrays, and the key under which their plan is cached.
class PendingGraph {
 public:
  explicit PendingGraph(const Arrays& targets) : nodes(pending(targets)), fates_(nodes.size()) {
    ids_.reserve(nodes.size());
    for (const auto& node : nodes) ids_.push_back(node->id);
    std::vector<long> uses(nodes.size());
    key->reserve(nodes.size() < kFew ? 32 * kFew : 16 * nodes.size());
    leaves.reserve(kFew);
    for (const auto& node : nodes) {
      describe(*node);
      hidden += node->primitive->weight() - 1;
      for (const Array& input : node->inputs) {
        if (!input.node()->computed()) {
          if (!input.node()->primitive) refuse_abstract(input.spec());
          const size_t at = position(*input.node());
          ++uses[at];
          write({static_cast<int64_t>(at), input.index()});
          continue;
        }
        const size_t number = number_of(input);
        write({~static_cast<int64_t>(number)});
        if (number == leaves.size()) leaves.push_back(input), describe(input.spec());
      }
    }
    // One reference is that of `nodes`.
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i].use_count() > uses[i] + 1) fates_[i] = Referred;
    }
    for (const Array& target : targets) {
      if (!target.node()->computed()) fates_[position(*target.node())] = Wanted;
    }
    if (key) key->insert(key->end(), fates_.begin(), fates_.end());
  }

  Planned plan() const {
    Lowering lowering;
    Flat& flat = lowering.flat;
    for (const Array& leaf : leaves) lowering.add_input(leaf);
    for (const auto& node : nodes) lowering.add(node);
    Ids kept;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (fates_[i] == Dropped) continue;
      Ids values;
      for (const Array& output : outputs_of(nodes[i])) values.push_back(lowering.value_of(output));
      if (fates_[i] == Referred && values.size() == 1 && flat.values[values[0]].generated())
        continue;
      flat.outputs.insert(flat.outputs.end(), values.begin(), values.end());
      kept.push_back(static_cast<int>(i));
    }
    return std::make_shared<Evaluation::Planned>(compile(std::move(flat), single_use()),
                                                 std::move(kept));
  }

  const Nodes nodes;
  Arrays leaves;                       // The computed arrays that they read.
  std::optional<Shape> key = Shape{};  // Absent if the graph cannot be described, or is too large.
  size_t hidden = 0;                   // Nodes inside others.

 private:
  // Whether a node's value is not kept, is referred to from outside this graph, or is a target.
  enum Fate : uint8_t { Dropped, Referred, Wanted };

  static constexpr size_t kFew = 4;

  // Its position in `leaves`, or their count if it is new. The first few need no table.
  size_t number_of(const Array& leaf) {
    for (size_t i = 0; i < std::min(leaves.size(), kFew); ++i) {
      if (leaves[i].is(leaf)) return i;
    }
    if (leaves.size() < kFew) return leaves.size();
    return later_leaves_.try_emplace(&leaf.view(), leaves.size()).first->second;
  }

  size_t position(const Node& node) const {
    return std::lower_bound(ids_.begin(), ids_.end(), node.id) - ids_.begin();
  }

  void write(std::initializer_list<int64_t> words) {
    if (!key) return;
    for (int64_t word : words) key->push_back(word);
  }
  void write_list(const Shape& words) {
    write({static_cast<int64_t>(words.size())});
    for (int64_t word : words) write({word});
  }

  void describe(const Spec& spec) {
    write(
        {int64_t{spec.device.index} << 16 | spec.device.type << 8 | static_cast<int>(spec.dtype)});
    write_list(spec.shape);
  }

  void describe(const Node& node) {
    if (!key) return;
    write({static_cast<int64_t>(std::hash<std::string_view>()(node.primitive->name())),
           static_cast<int64_t>(node.inputs.size() << 32 | node.specs.size())});
    if (!node.primitive->append_key(*key) || key->size() > PlanCache::kLargest) return key.reset();
    for (const Spec& spec : node.specs) describe(spec);
  }

  std::vector<uint64_t> ids_;
  std::vector<Fate> fates_;
  std::unordered_map<const View*, size_t> later_leaves_;
};

}  // namespace

Evaluation::Evaluation(const Arrays& targets, Cause cause) {
  bool computed = true;
  for (const Array& target : targets) {
    if (target.node()->abstract) refuse_abstract(target.spec());
    computed = computed && target.node()->computed();
  }
  if (computed) return;

  PendingGraph graph(targets);
  PlanCache& plans = cause == Cause::Backlog ? backlog_plans : requested_plans;
  if (graph.key) planned_ = plans.find(*graph.key);
  if (!planned_) {
    planned_ = graph.plan();
    if (graph.key) plans.add(std::move(*graph.key), graph.hidden, planned_);
  }
  nodes_.reserve(planned_->kept.size());
  values_.reserve(graph.leaves.size());
  for (int position : planned_->kept) nodes_.push_back(graph.nodes[position]);
  for (const Array& leaf : graph.leaves) values_.push_back(leaf.view());
}

void Evaluation::run(const Poll& poll) {
  if (needed()) values_ = planned_->run(std::move(values_), poll);
}

void Evaluation::commit() {
  auto next = std::make_move_iterator(values_.begin());
  for (const auto& node : nodes_) {
    const auto first = next;
    next += node->specs.size();
    if (node->computed()) continue;  // Another thread got there first.
    node->set_values({first, next});
    if (node->retention && node->retention->active) {
      node->retention->retained.push_back(node);
    } else {
      node->detach();
    }
  }
}

void evaluate(const Arrays& targets) {
  Evaluation evaluation(targets);
  evaluation.run();
  evaluation.commit();
}

}  // namespace frazil::tensor
