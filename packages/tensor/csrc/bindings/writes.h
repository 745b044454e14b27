// A user's writes without jit, which a bad index must not spoil: see exec/guarded_writes.h.
#pragma once

#include "bindings/handle.h"

namespace frazil::tensor {

// Is told just before a handle gets a new value.
void note_assignment(nb::handle object, const Array& value);

// `assign`, which raises or is held back after a bad index.
void write(nb::handle object, const Array& value);

void bind_writes(nb::module_& module);

}  // namespace frazil::tensor
