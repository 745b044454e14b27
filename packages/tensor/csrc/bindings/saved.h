// Hands the values that a forward pass saves to the host library, and takes them back.
//
// The host keeps them as tensors of its own, so that its hooks can move or drop them and it notices
// a write to one. There is a tensor for each buffer. The first tensor is a table of int64, which
// starts with the caller's tag, and says where each value lies in the others.
#pragma once

#include "bindings/guest.h"
#include "graph/array.h"

namespace frazil::tensor {

// A value in the memory of one of the `operands`, whose views are `given`, is saved as that tensor.
nb::list pack_saved(const Guest& guest, int64_t tag, const Views& values, const Specs& specs,
                    const nb::list& operands, const Views& given);

// The values keep their tensors alive, so the caller may drop those.
Views unpack_saved(Guest& guest, const nb::list& tensors, const Specs& specs);

}  // namespace frazil::tensor
