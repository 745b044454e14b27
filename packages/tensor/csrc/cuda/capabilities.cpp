// What the CUDA back end can do and prefers. It makes no CUDA call, so every build has it.
#include "cuda/libraries/epilogue.h"
#include "cuda/libraries/solvers.h"
#include "kernel/backend.h"

namespace frazil::tensor::cuda {

const Capabilities& capabilities() {
  static const Capabilities all = [] {
    Capabilities gpu;
    gpu.name = "cuda";
    gpu.defers_index_errors = true;
    gpu.records = true;
    gpu.arithmetic_cost = 1;
    gpu.small_write_cost = 16 << 20;
    gpu.name_if_fused = name_if_fused;
    gpu.prefers_channels_last = true;  // For tensor cores.
    gpu.product_alignment = 16;
    gpu.needs_moderate_attention_bias = true;  // For cuDNN.
    gpu.has_recurrent_kernel = true;           // cuDNN's.
    gpu.sums_narrow_floats = true;             // NCCL does.
    gpu.max_batched_svd_rows = linalg::kMaxJacobiOrder;
    return gpu;
  }();
  return all;
}

}  // namespace frazil::tensor::cuda
