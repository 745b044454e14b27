// Merges equal operations in a graph, for transforms whose results would otherwise grow too fast
// to reach the compiler.
#pragma once

#include "graph/array.h"

namespace frazil::tensor {

// `outputs`, with one node for each set of equal, pure ones that have been made since `since`.
Arrays merge_equal(const Arrays& outputs, uint64_t since);

}  // namespace frazil::tensor
