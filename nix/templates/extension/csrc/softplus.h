// y = softplus(x) on n floats, in terms that need no header of Python, XLA or CUDA.
#pragma once

#include <cstdint>

#include "frazil/targets.h"

namespace softplus {

void on_cpu(const float* x, float* y, int64_t n);

// Queues the work on a CUDA stream of the current GPU.
void on_gpu(const float* x, float* y, int64_t n, void* stream);

// The handlers that JAX calls.
frazil::Platforms xla_handlers();

}  // namespace softplus
