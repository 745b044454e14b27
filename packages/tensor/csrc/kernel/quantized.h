// The product with a weight that is stored as small integers.
#pragma once

#include "kernel/view.h"

namespace frazil::tensor {

// Each row of a quantised weight is cut into equal groups, and a value is level * scale + offset,
// with the scale and the offset of its group. int8 holds one level. uint8 holds two, of four bits:
// the low bits of a group's bytes are its first half, and the high bits its second.
constexpr int levels_per_byte(DType dtype) { return dtype == DType::UInt8 ? 2 : 1; }

// output[m, n] = x[m, k] @ weight[n, k].T + bias[n], accumulated in float32. It may be declined,
// and its output arrives without memory, as Matmul's does.
struct QuantizedMatmul {
  View x;
  View levels;   // (n, k / levels_per_byte)
  View scales;   // (n, groups)
  View offsets;  // (n, groups)
  View bias;     // Absent if it has no buffer.
  View output;
};

}  // namespace frazil::tensor
