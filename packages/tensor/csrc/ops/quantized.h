// Quantised weights, in the format that kernel/quantized.h describes.
#pragma once

#include "graph/array.h"

namespace frazil::tensor {

// The weight, in the dtype of the scales. All three have the same axes but for the last.
Array dequantize(const Array& levels, const Array& scales, const Array& offsets);

// The same result from a kernel that reads the levels, or null unless the node is a linear layer
// of a weight that is yet to be dequantised. Until a graph is lowered such a layer is an ordinary
// one, and so it needs no rules of its own for derivatives or batching.
Array quantized_product(const Node& node);

}  // namespace frazil::tensor
