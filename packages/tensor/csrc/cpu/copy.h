// Copies between views of one dtype, which need no program.
#pragma once

#include "kernel/view.h"

namespace frazil::tensor::cpu {

// A loop along an axis with this stride, in elements, uses one element of each cache line.
constexpr int64_t kFarStride = 16;

// Declines unless the elements lie in long runs on both sides, along one axis or along two.
bool try_copy(const View& from, const View& to);

// Whether some elements of a view are the same element of memory, through a stride of zero.
bool repeats(const View& view);

// Whether a row-major loop would take just a few elements from each cache line of a large view.
bool is_transposed(const View& view);

// A row-major copy of such a view, and any other as it is.
View untransposed(const View& view);

}  // namespace frazil::tensor::cpu
