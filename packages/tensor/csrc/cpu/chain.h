// Runs of cheap float32 operations, whose values stay in registers. A loop for each operation would
// spend its time storing and loading them. An accumulator machine instead holds a strip of up to 16
// vectors, which repays the jump from one operation to the next.
#pragma once

#include <cstdint>

#include "frazil/simd.h"

namespace frazil::tensor::cpu {

// One instruction of the machine. `x` is the accumulator, and `a`, `b` and `c` are in memory.
struct Link {
  // clang-format off
  enum Code : uint8_t {
    // These take `a` as elements, or as a single value.
    Load,                                               // x = a
    Add, Subtract, Multiply, Divide, Maximum, Minimum,  // x = op(x, a)
    SubtractFrom, DivideInto, MaximumOf, MinimumOf,     // x = op(a, x)
    Equal, NotEqual, Less, LessEqual,                   // The mask b = op(x, a)
    Greater, GreaterEqual,                              // The mask b = op(a, x)
    KeepIf,                                             // x = b ? x : a
    KeepUnless,                                         // x = b ? a : x

    Negative, Abs, Square,  // x = op(x)
    Store,                  // a = x
    Sum,                    // The float64 `a` is the sum of x along the row.
    And, Or,                // The mask b = op(a, c), of masks
    FromBools,              // The mask b = a
    ToBools,                // a = the mask b
    Prefetch,               // Asks for the part of `a` that the next block will need.
  };
  // clang-format on

  // Element i is at index i & moves. That is 0 for a constant, and for a temporary, which holds one
  // strip. A single value for each row is indexed by row. A mask is a temporary of 32-bit lanes.
  struct Operand {
    int slot;
    int moves = -1;
  };

  Code code;
  bool single = false;
  Operand a = {0, 0}, b = {0, 0}, c = {0, 0};
};

constexpr int64_t kShortestChain = 64;  // In elements of a row.
constexpr int kMostChainSums = 8;
constexpr int kStripBytes = 1024;  // At most.

// What a chain writes must overlap nothing that it reads, other than its own results.
FRAZIL_SIMD_DECLARE(void run_chain(const Link* first, const Link* last, void* const* slots,
                                   int64_t rows, int64_t length);)

}  // namespace frazil::tensor::cpu
