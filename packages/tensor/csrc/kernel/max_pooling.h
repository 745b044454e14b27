// Max pooling with the choice of each window, and its gradient, for a back end whose elementwise
// programs take many passes over them.
#pragma once

#include "kernel/view.h"

namespace frazil::tensor {

// A part of the output, each element of which has the same taps. All views have one shape. Tap i
// reads `source` offsets[i] elements further on, and stands at positions[i] in the window.
struct PoolingRegion {
  // Forward sets `output` to the maximum and `choices` to the position of the first. Gradient sums
  // the taps whose own choice, choice_offsets[i] further on, is their position.
  enum Pass : uint8_t { Forward, Gradient };

  Pass pass;
  View source, choices, output;  // `choices` is uint8.
  Shape positions = {}, offsets = {}, choice_offsets = {};
};

// What a back end may offer besides Backend.
class PoolsMaxima {
 public:
  virtual bool try_pool(const PoolingRegion& kernel) = 0;  // False declines it.

 protected:
  ~PoolsMaxima() = default;
};

}  // namespace frazil::tensor
