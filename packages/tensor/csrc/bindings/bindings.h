// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>

#include "bindings/typing.h"
#include "frazil/gil.h"
#include "kernel/view.h"

namespace frazil::tensor {

namespace nb = nanobind;
using namespace nb::literals;

// Computes a Python Tensor, releasing the GIL meanwhile, and returns its memory. Throws if it is
// not a Tensor, or has no value because jit or vmap is tracing it.
View view_of(nb::handle tensor);
Device device_of(nb::handle tensor);

// A new Python Tensor on existing memory.
nb::object tensor_from(View view, Device device);

// DType and Device are bound by bind_tensor, which runs first. A Device converts as any bound class
// does. DType is a Python class with one object a dtype, so use these two.
DType dtype_from(nb::handle dtype);
DTypeObject dtype_object(DType dtype);

void bind_tensor(nb::module_& module);
void bind_flat_trees(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_compiled(nb::module_& module);
void bind_graph_cache(nb::module_& module);
void bind_hosted(nb::module_& module);
void bind_pattern(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_collectives(nb::module_& module);
void bind_inspection(nb::module_& module);
void bind_control(nb::module_& module);
void bind_extension(nb::module_& module);
void bind_nodes(nb::module_& module);
void bind_linalg(nb::module_& module);

}  // namespace frazil::tensor
