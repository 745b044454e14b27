// A decomposition of the norms that suits only some back ends, and so is the compiler's choice.
#pragma once

#include "graph/array.h"

namespace frazil::tensor {

// The node's results from sums in float64, or none unless it is a norm that gains by that.
Arrays normalized_in_float64(const Node& node);

}  // namespace frazil::tensor
