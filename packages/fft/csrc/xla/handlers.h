#pragma once

#include "codegen/program.h"
#include "frazil/targets.h"

namespace frazil::fft {

Targets cpu_handlers();
Targets cuda_handlers();  // None in a build without CUDA.

// What the CUDA kernels are planned for. Without a GPU, the smallest that is supported.
codegen::Gpu planned_gpu();
// See cuda::compile. A build without CUDA does nothing.
void compile_kernels(const codegen::Program& program, std::optional<int> architecture);

}  // namespace frazil::fft
