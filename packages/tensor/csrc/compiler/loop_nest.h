// A generated kernel as a schedule holds it: a program, the loops that it runs in, and how its
// operands map onto them.
#pragma once

#include "compiler/schedule.h"

namespace frazil::tensor {

struct LoopNest {
  enum Kind : uint8_t { Map, Reduce, Fused };
  // Each operand has a shape of its own, which the loops that it spans divide further.
  struct Output {
    tensor::Fused::Extent extent = tensor::Fused::Full;
    int donor = -1;      // The input that it replaces, and so should overwrite.
    Axes order;          // The memory order that a later kernel prefers, if any does.
    int64_t margin = 0;  // Room after each row, for a concatenation to fill in place.
  };
  struct Input {
    tensor::Fused::Extent extent = tensor::Fused::Full;
    bool reserved = false;  // It is donated, so only the output that replaces it may overwrite it.
  };

  Kind kind = Map;
  Program program;
  Shape shape;
  Axes axes;
  Reduction reduction = Reduction::Sum;  // Of a Reduce.
  std::vector<Input> inputs;
  Views indices;  // The program's further inputs, which have no memory. They have `shape`.
  std::vector<Output> outputs;
};

// `view` with the nest's rank. Along the loops that it does not span, its stride is zero and its
// extent is the loop's if `repeat`, or else 1.
View on_loops(View view, const LoopNest& nest, Fused::Extent extent, bool repeat);

}  // namespace frazil::tensor
