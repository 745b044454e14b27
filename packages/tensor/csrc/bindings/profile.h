// Gives the times of an executable's kernels to Python.
#pragma once

#include <nanobind/stl/string.h>

#include "bindings/bindings.h"
#include "exec/executable.h"

namespace frazil::tensor {

// A tuple a kernel: its name, the specs of its inputs and of its outputs, its seconds and its
// bytes.
inline nb::list rows_of(const std::vector<KernelTime>& kernels) {
  const auto texts = [](const Specs& specs) {
    nb::list list;
    for (const Spec& spec : specs) list.append(name_of(spec.dtype) + text(spec.shape));
    return nb::tuple(list);
  };
  nb::list rows;
  for (const KernelTime& k : kernels) {
    rows.append(nb::make_tuple(k.name, texts(k.inputs), texts(k.outputs), k.seconds, k.bytes));
  }
  return rows;
}

}  // namespace frazil::tensor
