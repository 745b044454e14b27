// Bounds the memory of lazy evaluation, by computing pending arrays that nobody has asked for.
//
// Pending work keeps its nodes and its inputs alive. Like a generational garbage collector, each
// thread looks over its pending arrays whenever a few megabytes have been made. If work that was
// already pending at the previous look holds much memory, that work is computed. A training step is
// evaluated before it gets that old, and so stays one graph.
#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>
#include <utility>

#include "compiler/flat.h"
#include "exec/eager.h"
#include "ops/sparse.h"

namespace frazil::tensor {
namespace {

using Role = Primitive::Role;

constexpr int64_t kNodeBytes = 512;        // What a pending node takes, roughly.
constexpr int64_t kInterval = 4 << 20;     // The new data and nodes between two looks.
constexpr int64_t kTolerated = 1 << 20;    // What old work may hold.
constexpr int64_t kHeavyTrace = 16 << 20;  // In bytes of the arrays that a derivative has traced.

bool is_pending(const Node& node) { return node.primitive && !node.computed(); }
bool is_traced(const Node& node) { return node.retention && node.retention->active; }

// The memory that would be freed if this work were gone.
int64_t bytes_held(const Arrays& arrays) {
  const Nodes nodes = pending(arrays);
  int64_t bytes = 0;
  std::unordered_map<const Node*, long> uses;
  for (const auto& node : nodes) {
    bytes += kNodeBytes * node->primitive->weight();
    for (const Array& input : node->inputs) {
      const auto& leaf = input.node();
      if (!leaf->computed() || ++uses[leaf.get()] < leaf.use_count()) continue;
      for (const View& view : leaf->values) bytes += view.buffer->bytes / view.buffer.use_count();
    }
  }
  return bytes;
}

// What to compute of `nodes`, which are some pending work with its pending inputs first: whatever
// is referred to from outside. But an array that is larger than all it is made from, such as zeros,
// random numbers or an outer difference, is cheapest as it is, so only what it is made from is
// computed.
Arrays worth_computing(const Nodes& nodes) {
  constexpr int64_t kSmall = 1024;  // Elements.
  constexpr int kLongestRecipe = 128;
  struct Facts {
    long uses = 0;
    int64_t source_size = 0;  // Of the largest array in memory that it is made from.
    int recipe = 0;           // If it is best left pending, its longest chain of such nodes.
    bool wanted = false;
  };
  std::unordered_map<const Node*, Facts> facts;
  for (const auto& node : nodes) {
    Facts own;
    const Role role = node->primitive->role();
    bool stays = true;
    for (const Array& input : node->inputs) {
      Facts from{0, input.size()};
      if (const auto found = facts.find(input.node().get()); found != facts.end()) {
        ++found->second.uses;
        if (found->second.recipe > 0) from = found->second;
      }
      own.source_size = std::max(own.source_size, from.source_size);
      own.recipe = std::max(own.recipe, from.recipe);
      stays &= from.recipe > 0 || role == Role::Elementwise || role == Role::View;
    }
    const int64_t size = element_count(node->specs[0].shape);
    stays &= size > std::max(own.source_size, kSmall) && own.recipe < kLongestRecipe;
    own.recipe = stays || node->inputs.empty() ? own.recipe + 1 : 0;
    facts.emplace(node.get(), own);
  }

  Arrays targets;
  for (size_t i = nodes.size(); i-- > 0;) {
    const Node& node = *nodes[i];
    const Facts& own = facts.at(&node);
    // One reference is that of `nodes`.
    if (!own.wanted && nodes[i].use_count() == own.uses + 1) continue;
    if (own.recipe == 0) {
      targets.emplace_back(nodes[i], 0);
      continue;
    }
    for (const Array& input : node.inputs) {
      const auto found = facts.find(input.node().get());
      if (found != facts.end()) found->second.wanted = true;
    }
  }
  return targets;
}

// Frees each buffer of which only a few small views are left, all among `arrays`.
void free_viewed_memory(const Arrays& arrays, Runner runner) {
  std::unordered_map<const Buffer*, std::map<uint64_t, Array>> views;  // By node id.
  for (const Array& x : arrays) {
    if (x.node()->computed() && is_small_view(x.view()))
      views[x.view().buffer.get()][x.node()->id] = x;
  }
  for (const auto& [buffer, members] : views) {
    const View& first = members.begin()->second.view();
    int64_t bytes = 0;
    for (const auto& [id, x] : members) bytes += x.spec().bytes();
    const bool unused = first.buffer.use_count() == static_cast<long>(members.size());
    if (!unused || !is_small_part(bytes, first.buffer->bytes)) continue;
    for (const auto& [id, x] : members) move_out(x, runner);
  }
}

// A GPU reports an error once, and perhaps for other work, so its errors must not be dropped.
bool defers_errors(const Arrays& arrays) {
  for (const auto& node : collect(arrays, [](const Node&) { return true; })) {
    if (capabilities_of(node->specs[0].device).defers_index_errors) return true;
  }
  return false;
}

struct Entry {
  std::weak_ptr<Node> node;
  uint64_t added;  // The next node id at that time.
};

// What threads that have ended leave to the next new one, so that a server with a thread for each
// request catches up too.
struct Leftovers {
  std::vector<Entry> nodes;
  uint64_t young_since = 0, unseen = 0;  // The second is their usage since their last look.
};
std::atomic<Leftovers*> leftovers{nullptr};

class Backlog {
 public:
  Backlog() {
    const std::unique_ptr<Leftovers> found(leftovers.exchange(nullptr));
    if (!found) return;
    nodes_ = std::move(found->nodes);
    prune_at_ = 2 * nodes_.size();
    young_since_ = found->young_since;
    looked_at_ -= found->unseen;
  }

  // It runs without the graph's lock, and so touches no node.
  ~Backlog() {
    auto* own = new Leftovers{std::move(nodes_), young_since_, clock() - looked_at_};
    for (Leftovers* none = nullptr; !leftovers.compare_exchange_strong(none, own); none = nullptr) {
      const std::unique_ptr<Leftovers> other(leftovers.exchange(nullptr));
      if (!other) continue;
      if (other->nodes.size() > own->nodes.size()) std::swap(other->nodes, own->nodes);
      own->nodes.insert(own->nodes.end(), other->nodes.begin(), other->nodes.end());
      own->young_since = std::max(own->young_since, other->young_since);
      own->unseen += other->unseen;
    }
  }

  void add(const std::shared_ptr<Node>& node) {
    while (!nodes_.empty() && nodes_.back().node.expired()) nodes_.pop_back();
    if (nodes_.size() >= prune_at_) prune();
    nodes_.push_back({node, next_node_id()});
  }

  Arrays since(uint64_t id) const {
    Arrays arrays;
    for (auto entry = nodes_.rbegin(); entry != nodes_.rend() && entry->added > id; ++entry) {
      if (auto node = entry->node.lock()) arrays.emplace_back(std::move(node), 0);
    }
    return arrays;
  }

  void set_tracing(bool tracing) { tracing_ = tracing, may_look_ = true; }

  void catch_up(const Array& latest, Runner runner) {
    // The best time for a look is just after data has come in, since a loop is then at the same
    // point each time, and its plan can be used again.
    const uint64_t bytes = usage_.value_bytes;
    const bool fresh = bytes != std::exchange(last_bytes_, bytes);
    const bool due = clock() - looked_at_ >= interval_ * (fresh ? 1 : 2);
    if (std::exchange(may_look_, !tracing_) && due && !is_evaluating()) look(runner);
    if (is_traced(*latest.node())) follow_trace(latest, runner);
  }

 private:
  // A pending node keeps the Retention of the trace that it was made under.
  struct Traced {
    std::weak_ptr<Retention> retention;
    uint64_t since = 0;
    int64_t bytes = 0;
  };

  uint64_t clock() const { return usage_.value_bytes + kNodeBytes * usage_.nodes; }

  void look(Runner runner) {
    const uint64_t young = std::exchange(young_since_, next_node_id());
    prune();
    if (bytes_held(older_than(young)) > kTolerated) compute(young, runner);
    const Arrays left = older_than(young);
    free_viewed_memory(left, runner);
    looked_at_ = clock();
    // Each look goes over these again.
    interval_ = std::max<uint64_t>(kInterval, kNodeBytes * left.size() / 4);
  }

  // Gradients that are summed over many batches hold little while they wait, but would all be in
  // memory at once when computed. So a large derivative is computed when the next but one begins.
  void follow_trace(const Array& latest, Runner runner) {
    const auto current = traces_[1].retention.lock();
    if (!current || !current->active) {
      const auto& retention = latest.node()->retention;
      const Traced oldest = std::exchange(traces_[0], traces_[1]);
      traces_[1] = {retention, retention->since};
      if (oldest.bytes >= kHeavyTrace && !oldest.retention.expired() && !is_evaluating()) {
        compute(traces_[0].since, runner);
      }
    }
    traces_[1].bytes = std::min(traces_[1].bytes + latest.spec().bytes(), kHeavyTrace);
  }

  // Drops what is done, and what is older than `id`. A write may yet need to find a small view.
  void prune(uint64_t id = 0) {
    const auto is_done = [&](const Entry& entry) {
      const auto node = entry.node.lock();
      return !node || (node->computed() ? !is_small_view(node->values[0]) : node->id < id);
    };
    nodes_.erase(std::remove_if(nodes_.begin(), nodes_.end(), is_done), nodes_.end());
    prune_at_ = std::max<size_t>(1 << 15, 2 * nodes_.size());
  }

  Arrays older_than(uint64_t id) const {
    Arrays arrays;
    for (const Entry& entry : nodes_) {
      auto node = entry.node.lock();
      if (node && node->id < id && !is_traced(*node)) arrays.emplace_back(std::move(node), 0);
    }
    return arrays;
  }

  // What stays pending is forgotten until new work uses it.
  void compute(uint64_t before, Runner runner) {
    Nodes nodes = pending(older_than(before));
    const Arrays targets = worth_computing(nodes);
    nodes.clear();
    try {
      compute_quietly(targets,
                      [&](const Arrays& arrays) { evaluate(arrays, runner, Cause::Backlog); });
    } catch (...) {
      prune(before);
      throw;
    }
    prune(before);
  }

  const GraphUsage& usage_ = graph_usage();
  std::vector<Entry> nodes_;
  size_t prune_at_ = 0;
  uint64_t young_since_ = 0;  // The first node id after the last look.
  uint64_t looked_at_ = 0, interval_ = kInterval, last_bytes_ = 0;
  bool tracing_ = false, may_look_ = true;
  Traced traces_[2];  // The latest is last.
};

thread_local Backlog backlog;

// Work that reads shared memory is computed at once, and abstract work never.
bool can_wait(const Node& node) { return is_pending(node) && !node.abstract && !node.reads_shared; }

}  // namespace

void compute_quietly(const Arrays& targets, const std::function<void(const Arrays&)>& compute) {
  const auto attempt = [&](const Arrays& arrays) {
    try {
      compute(arrays);
      return true;
    } catch (const std::logic_error&) {
      if (defers_errors(arrays)) throw;
    } catch (const std::runtime_error&) {
      if (defers_errors(arrays)) throw;
    }
    return false;
  };
  if (attempt(targets)) return;
  int tries = 8;  // All may depend on the one failure.
  for (size_t i = 0; i < targets.size() && tries > 0; ++i) tries -= !attempt({targets[i]});
}

Arrays tracked_since(uint64_t id) { return backlog.since(id); }

void track(const Array& array) {
  if (can_wait(*array.node()) && !array.node()->inputs.empty()) backlog.add(array.node());
}

void catch_up(const Array& latest, Runner runner) {
  const Node& node = *latest.node();
  // An older array comes from code that is reading the graph, which must then hold still.
  if (node.id + 1 != next_node_id() || !can_wait(node)) return;
  backlog.catch_up(latest, runner);
}

void set_tracing(bool tracing) { backlog.set_tracing(tracing); }

}  // namespace frazil::tensor
