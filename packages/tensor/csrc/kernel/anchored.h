// Anchored fusion: a matrix product or a convolution (the anchor) in one kernel with elementwise
// code on its operands (the prologues) and on its result (the epilogue).
#pragma once

#include <variant>

#include "kernel/kernels.h"

namespace frazil::tensor {

// What the compiler offers a back end: see Capabilities::name_if_fused. It holds no memory.
struct AnchoredFusion {
  // The operands are a and b of a Matmul.
  struct MatmulAnchor {
    bool transposed;  // b is given as (n, k).
    bool tf32 = false;
  };
  // The operands are the two of x, w and y that the pass reads, in that order. Padding is applied
  // after the prologue.
  struct ConvolutionAnchor {
    Convolution::Pass pass;
    Convolution::Geometry geometry;
  };
  using Anchor = std::variant<MatmulAnchor, ConvolutionAnchor>;

  struct Input {
    DType dtype;
    // The shape that the array has in memory. It is reshaped to the stage's axes other than
    // `broadcast_axes`, and then repeated along those.
    Shape shape;
    Axes broadcast_axes;
  };
  // A program that runs at each element of `shape`, as in a Map. It has no Index instruction.
  struct Stage {
    Shape shape;
    Program program;
    std::vector<Input> inputs;

    // Whether it only passes its input on.
    bool is_identity() const { return program.code.size() == 1 && inputs.size() == 1; }
  };

  Anchor anchor;
  DType dtype;         // Of the anchor's operands and result.
  bool has_bias;       // Matmul's own bias, which is part of the anchor.
  Stage prologues[2];  // The one result of each is an operand.
  // Input 0 is the anchor's result, which a back end need not round to `dtype` first. The program's
  // results are the kernel's outputs.
  Stage epilogue;
};

// One run of a fusion that the back end has accepted. It may still be declined, as a Matmul may,
// and the core then runs the anchor and its stages apart.
struct Anchored {
  const AnchoredFusion& fusion;
  // Each has its stage's shape: broadcasting is a stride of zero.
  std::vector<View> prologue_inputs[2];
  std::vector<View> epilogue_inputs;  // The first has no memory.
  View bias;                          // Absent if it has no buffer.
  std::vector<View> outputs;          // For the back end to allocate.
};

}  // namespace frazil::tensor
