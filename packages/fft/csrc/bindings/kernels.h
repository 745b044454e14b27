#pragma once

#include <nanobind/nanobind.h>

namespace frazil::fft {

// The plans of the CUDA kernels: what lowering needs of them, and what tests need to run them.
void bind_kernels(nanobind::module_& m);

}  // namespace frazil::fft
