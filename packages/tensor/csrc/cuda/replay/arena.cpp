// Packs buffers into an arena by their lifetimes, and derives launch dependencies from shared
// memory.
#include "cuda/replay/arena.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <queue>

namespace frazil::tensor::cuda {
namespace {

// Reuse makes a launch wait for unrelated ones, so small buffers get some room without it.
constexpr int64_t kSmallBuffer = 1 << 20, kRoomWithoutReuse = 8 << 20;
// Close packing takes quadratic time, and is kept for this many of the largest buffers.
constexpr size_t kMaxPacked = 2048;

struct Life {
  int buffer, first = -1, last = -1;
  int64_t size = 0, offset = 0;
};

// From the largest down, each into the tightest gap among those that live at the same time.
int64_t pack(std::vector<Life>& lives) {
  std::vector<const Life*> placed;  // By offset.
  int64_t top = 0;
  for (Life& life : lives) {
    int64_t end = 0, tightest = INT64_MAX;
    for (const Life* other : placed) {
      if (other->last < life.first || life.last < other->first) continue;
      const int64_t gap = other->offset - end;
      if (gap >= life.size && gap < tightest) tightest = gap, life.offset = end;
      end = std::max(end, other->offset + other->size);
    }
    if (tightest == INT64_MAX) life.offset = end;
    top = std::max(top, life.offset + life.size);
    const auto is_lower = [](const Life* a, const Life* b) { return a->offset < b->offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), &life, is_lower), &life);
  }
  return top;
}

// In order of time, from `base` up, each into the longest vacant cell of its class of sizes.
int64_t shelve(std::vector<Life>& lives, int64_t base) {
  using Cell = std::pair<int, int64_t>;  // When it falls vacant, and where it is.
  std::map<int64_t, std::priority_queue<Cell, std::vector<Cell>, std::greater<>>> shelves;
  std::stable_sort(lives.begin(), lives.end(), [](auto& a, auto& b) { return a.first < b.first; });
  int64_t top = base;
  for (Life& life : lives) {
    int64_t step = ArenaPlan::kAlignment;
    while (step * 8 < life.size) step *= 2;
    const int64_t size = (life.size + step - 1) / step * step;
    auto& shelf = shelves[size];
    if (top + size - base > kRoomWithoutReuse && !shelf.empty() && shelf.top().first < life.first) {
      life.offset = shelf.top().second;
      shelf.pop();
    } else {
      life.offset = top;
      top += size;
    }
    shelf.emplace(life.last, life.offset);
  }
  return top;
}

// Which buffer held each part of the arena last.
class Occupants {
 public:
  // Returns those that `buffer` displaces.
  std::vector<int> move_in(int buffer, int64_t begin, int64_t end) {
    const auto last = cut(end), first = cut(begin);
    std::vector<int> displaced;
    for (auto part = first; part != last; ++part) {
      if (part->second >= 0) displaced.push_back(part->second);
    }
    parts_.erase(first, last);
    parts_[begin] = buffer;
    return displaced;
  }

 private:
  std::map<int64_t, int>::iterator cut(int64_t at) {
    return parts_.emplace(at, std::prev(parts_.upper_bound(at))->second).first;
  }

  std::map<int64_t, int> parts_{{0, -1}};
};

}  // namespace

ArenaPlan plan_arena(std::vector<int64_t> sizes, const Uses& uses) {
  std::vector<Life> lives(sizes.size());
  for (size_t i = 0; i < uses.size(); ++i) {
    for (const Use& use : uses[i]) {
      if (lives[use.buffer].first < 0) lives[use.buffer].first = i;
      lives[use.buffer].last = i;
    }
  }
  std::vector<Life> large, small;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == ArenaPlan::kOutside || lives[i].first < 0) continue;
    sizes[i] = aligned_in_arena(std::max<int64_t>(sizes[i], 1));
    lives[i].buffer = i;
    lives[i].size = sizes[i];
    (sizes[i] > kSmallBuffer ? large : small).push_back(lives[i]);
  }
  std::stable_sort(large.begin(), large.end(), [](auto& a, auto& b) { return a.size > b.size; });
  for (; large.size() > kMaxPacked; large.pop_back()) small.push_back(large.back());

  ArenaPlan plan;
  plan.bytes = shelve(small, pack(large));
  plan.offsets.assign(sizes.size(), ArenaPlan::kOutside);
  plan.sizes = std::move(sizes);
  for (const auto* group : {&large, &small}) {
    for (const Life& life : *group) plan.offsets[life.buffer] = life.offset;
  }
  return plan;
}

Uses prolonged(const Uses& uses, const std::vector<int>& slow, int reach) {
  Uses result = uses;
  for (size_t k = 0; k < slow.size(); ++k) {
    const std::vector<Use>& own = uses[slow[k]];
    const auto reads_result = [&](Use use) {
      const auto makes_it = [&](Use made) { return made.writes && made.buffer == use.buffer; };
      return !use.writes && std::any_of(own.begin(), own.end(), makes_it);
    };
    const int end = std::min<int>(slow[k] + reach, k + 2 < slow.size() ? slow[k + 2] : uses.size());
    int next = slow[k] + 1;
    while (next < end && std::none_of(uses[next].begin(), uses[next].end(), reads_result)) ++next;
    result[next - 1].insert(result[next - 1].end(), own.begin(), own.end());
  }
  return result;
}

std::vector<std::vector<int>> dependencies(const ArenaPlan& plan, const Uses& uses, int reach) {
  struct History {
    int writer = -1;
    std::vector<int> readers;  // Since then.
  };
  // Bit k stands for the launch k before. Any further back than these follows from those that are
  // `reach` back.
  using Earlier = std::bitset<2 * kMaxReach + 1>;
  std::vector<History> histories(plan.offsets.size());
  std::vector<Earlier> ancestors(uses.size());
  std::vector<std::vector<int>> result(uses.size());
  std::vector<bool> placed(plan.offsets.size());
  Occupants occupants;

  for (int now = 0; now < static_cast<int>(uses.size()); ++now) {
    Earlier needed;
    const auto need = [&](int launch) {
      if (launch >= 0 && now - launch < reach) needed.set(now - launch);
    };
    const auto follow = [&](int buffer, bool writes) {
      need(histories[buffer].writer);
      if (!writes) return;
      const auto& readers = histories[buffer].readers;
      std::for_each(readers.end() - std::min<size_t>(readers.size(), reach), readers.end(), need);
    };
    for (const auto [buffer, writes] : uses[now]) {
      follow(buffer, writes);
      const int64_t offset = plan.offsets[buffer];
      if (offset == ArenaPlan::kOutside || placed[buffer]) continue;
      placed[buffer] = true;
      for (int old : occupants.move_in(buffer, offset, offset + plan.sizes[buffer])) {
        follow(old, true);
      }
    }
    for (const auto [buffer, writes] : uses[now]) {
      History& history = histories[buffer];
      if (writes) {
        history = {now, {}};
      } else if (history.readers.empty() || history.readers.back() != now) {
        history.readers.push_back(now);
      }
    }
    for (int back = 1; back <= std::min(now, 2 * reach); ++back) {
      if (ancestors[now][back] || (back < reach && !needed[back])) continue;
      result[now].push_back(now - back);
      ancestors[now] |= ancestors[now - back] << back;
      ancestors[now].set(back);
    }
  }
  return result;
}

}  // namespace frazil::tensor::cuda
