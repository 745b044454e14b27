#include "xla/handlers.h"

frazil::Targets frazil::fft::cuda_handlers() { return {}; }
frazil::fft::codegen::Gpu frazil::fft::planned_gpu() { return {}; }
void frazil::fft::compile_kernels(const codegen::Program&, std::optional<int>) {}
