// The compiler's options: which passes are switched on, and which inputs are donated.
#pragma once

#include <bitset>
#include <iterator>
#include <utility>
#include <vector>

namespace frazil::tensor {

// Each can be switched off, which changes the speed and at most the rounding of sums.
enum class Pass {
  Simplify,
  Subexpressions,
  Constants,
  Layout,
  Pointwise,
  Reductions,
  Recompute,
  Batching,
  Epilogues,
  Autotune,
  Arena,
  Donation,
  CudaGraph,
};
inline constexpr const char* kPassNames[] = {
    "simplify", "cse",       "constants", "layout", "pointwise", "reductions", "recompute",
    "batching", "epilogues", "autotune",  "arena",  "donation",  "cuda_graph"};

struct PlanOptions {
  std::bitset<std::size(kPassNames)> disabled;
  // Positions of an input, and of the output that replaces it. That output is written over the
  // input, if by then nothing else owns the input's buffer.
  std::vector<std::pair<int, int>> donations;
  // Whether some outputs replace state, which must then change on all of a job's ranks or on none.
  bool is_step = false;

  bool has(Pass pass) const { return !disabled[static_cast<size_t>(pass)]; }
};

}  // namespace frazil::tensor
