// Static memory planning for a recording: gives each temporary buffer an offset in one arena, and
// finds the dependencies between launches. It makes no CUDA call, so it is tested without a GPU.
#pragma once

#include <cstdint>
#include <vector>

namespace frazil::tensor::cuda {

struct Use {
  int buffer;
  bool writes;
};
// For each launch, in order, the buffers that it uses.
using Uses = std::vector<std::vector<Use>>;

struct ArenaPlan {
  static constexpr int64_t kAlignment = 512;
  static constexpr int64_t kOutside = -1;

  std::vector<int64_t> sizes, offsets;  // By buffer.
  int64_t bytes = 0;
};

constexpr int64_t aligned_in_arena(int64_t bytes) {
  return (bytes + ArenaPlan::kAlignment - 1) & -ArenaPlan::kAlignment;
}

// Buffers share memory only if no launch uses both, or one between two uses of the other. Those of
// size kOutside, and those that nothing uses, get that offset.
ArenaPlan plan_arena(std::vector<int64_t> sizes, const Uses& uses);

// For plan_arena: keeps the buffers of each slow launch, as one that took over their memory would
// have to wait for it. They are kept until its result is used, or two more slow launches or `reach`
// of any kind have begun.
Uses prolonged(const Uses& uses, const std::vector<int>& slow, int reach);

// For each launch, the earlier ones that it must follow, less those that this implies. A launch
// also follows all that are `reach` or more before it, so 1 gives a chain.
constexpr int kMaxReach = 64;
std::vector<std::vector<int>> dependencies(const ArenaPlan& plan, const Uses& uses, int reach);

}  // namespace frazil::tensor::cuda
