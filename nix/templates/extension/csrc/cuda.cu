#include "frazil/cuda/check.h"
#include "kernel.cuh"
#include "softplus.h"

void softplus::on_gpu(const float* x, float* y, int64_t n, void* stream) {
  if (n == 0) return;
  constexpr int kBlock = 256;
  const unsigned blocks = (n + kBlock - 1) / kBlock;
  softplus_kernel<<<blocks, kBlock, 0, static_cast<cudaStream_t>(stream)>>>(x, y, n);
  frazil::cuda::check(cudaGetLastError(), "launching softplus");
}
