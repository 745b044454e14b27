#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "cuda/replay/arena.h"

using namespace frazil::tensor::cuda;

namespace {

struct Program {
  std::vector<int64_t> sizes;
  Uses uses;
};

// Each launch writes a new buffer or an old one, and reads a few, mostly recent.
Program random_program(unsigned seed, int launches) {
  std::mt19937 random(seed);
  Program program{{ArenaPlan::kOutside, ArenaPlan::kOutside}, {}};
  for (int i = 0; i < launches; ++i) {
    std::vector<Use>& uses = program.uses.emplace_back();
    const int count = program.sizes.size();
    for (int n = random() % 4; n >= 0; --n) {
      const int span = random() % 8 == 0 ? count : std::min(count, 6);
      uses.push_back({count - 1 - int(random() % span), random() % 8 == 0});
    }
    uses.push_back({count, true});
    program.sizes.push_back(random() % (int64_t{1} << (8 + random() % 18)));
  }
  return program;
}

bool overlap(const ArenaPlan& plan, int a, int b) {
  if (a == b) return true;
  if (plan.offsets[a] == ArenaPlan::kOutside || plan.offsets[b] == ArenaPlan::kOutside)
    return false;
  return plan.offsets[a] < plan.offsets[b] + plan.sizes[b] &&
         plan.offsets[b] < plan.offsets[a] + plan.sizes[a];
}

}  // namespace

TEST_CASE("buffers that live together do not overlap, and the arena is near the least possible") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const auto [sizes, uses] = random_program(seed, 300);
    const ArenaPlan plan = plan_arena(sizes, uses);
    std::vector<int> first(sizes.size(), -1), last(sizes.size());
    for (size_t i = 0; i < uses.size(); ++i) {
      for (const Use& use : uses[i]) {
        if (first[use.buffer] < 0) first[use.buffer] = i;
        last[use.buffer] = i;
      }
    }
    bool sound = true;
    std::vector<int64_t> live(uses.size());
    for (size_t a = 2; a < sizes.size(); ++a) {
      sound &= plan.offsets[a] % 256 == 0 && plan.offsets[a] >= 0;
      sound &= plan.offsets[a] + sizes[a] <= plan.bytes;
      for (int i = first[a]; i <= last[a]; ++i) live[i] += sizes[a];
      for (size_t b = 2; b < a; ++b) sound &= last[b] < first[a] || !overlap(plan, a, b);
    }
    CHECK(sound);
    CHECK(plan.bytes <= 1.3 * *std::max_element(live.begin(), live.end()) + (16 << 20));
  }
}

TEST_CASE("launches that touch the same memory stay in order, unless both only read") {
  constexpr int kLaunches = 300;
  for (unsigned seed = 0; seed < 12; ++seed) {
    const auto [sizes, uses] = random_program(seed, kLaunches);
    const ArenaPlan plan = plan_arena(sizes, uses);
    const auto follows = dependencies(plan, uses, std::vector{1, 3, 20, kMaxReach}[seed % 4]);
    std::vector<std::vector<bool>> after(kLaunches, std::vector<bool>(kLaunches));
    bool sound = true;
    for (int i = 0; i < kLaunches; ++i) {
      for (int j : follows[i]) {
        after[i][j] = true;
        for (int k = 0; k < j; ++k) after[i][k] = after[i][k] || after[j][k];
      }
      for (int j = 0; j < i; ++j) {
        for (const Use& a : uses[i]) {
          for (const Use& b : uses[j]) {
            sound &= after[i][j] || !(a.writes || b.writes) || !overlap(plan, a.buffer, b.buffer);
          }
        }
      }
    }
    CHECK(sound);
  }
}

TEST_CASE("two branches do not wait for each other") {
  const Uses uses = {{{0, true}},
                     {{0, false}, {1, true}},
                     {{0, false}, {2, true}},
                     {{0, false}, {1, false}, {2, false}}};
  const auto follows = dependencies(plan_arena({8, 8, 8}, uses), uses, 8);
  CHECK(follows == std::vector<std::vector<int>>{{}, {0}, {0}, {2, 1}});
}

TEST_CASE("a launch does not wait for a slow one, to take over its memory") {
  const Uses uses = {{{0, true}}, {{0, false}, {1, true}}, {{2, true}}, {{1, false}, {2, false}}};
  const std::vector<int64_t> sizes(3, 4 << 20);
  CHECK(dependencies(plan_arena(sizes, uses), uses, 8)[2] == std::vector{1});
  CHECK(dependencies(plan_arena(sizes, prolonged(uses, {1}, 8)), uses, 8)[2].empty());
}

TEST_CASE("what a slow launch fetches is freed once it has been used") {
  Uses uses;
  std::vector<int> slow;
  for (int i = 0; i < 20; ++i) {
    slow.push_back(uses.size());
    uses.insert(uses.end(), {{{i, true}}, {{i, false}}});
  }
  CHECK(plan_arena(std::vector<int64_t>(20, 4 << 20), prolonged(uses, slow, 64)).bytes == 4 << 20);
}

TEST_CASE("a chain of any length needs a few buffers") {
  constexpr int kLaunches = 100'000;
  constexpr int64_t kSize = 4 << 20;
  Uses uses;
  for (int i = 0; i < kLaunches; ++i) uses.push_back({{i, false}, {i + 1, true}});
  const ArenaPlan plan = plan_arena(std::vector<int64_t>(kLaunches + 1, kSize), uses);
  CHECK(plan.bytes <= 8 * kSize);
  CHECK(dependencies(plan, uses, 32).back() == std::vector{kLaunches - 2});
}
