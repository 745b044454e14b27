// The CPU back end. Kernels have finished when they return. Each is defined in a file of its own.
#pragma once

#include "kernel/backend.h"
#include "kernel/max_pooling.h"
#include "kernel/prepared.h"

namespace frazil::tensor::cpu {

class CpuBackend final : public Backend, public PreparesKernels, public PoolsMaxima {
 public:
  std::shared_ptr<Buffer> allocate_bytes(size_t bytes) override;
  void upload(void* device, const void* host, size_t bytes) override;
  void download(void* host, const void* device, size_t bytes) override;

  void run(const Map& kernel) override;
  void run(const Reduce& kernel) override;
  void run(const Scan& kernel) override;
  void run(const ArgSort& kernel) override;
  void run(const Gather& kernel) override;
  void run(const Scatter& kernel) override;

  void run_together(const std::vector<Map>& kernels) override;

  bool try_run(const Fused& kernel) override;
  bool try_run(Search& kernel) override;
  bool try_run(Resample& kernel) override;
  bool try_run(Matmul& kernel) override;
  bool try_run(QuantizedMatmul& kernel) override;
  bool try_run(Convolution& kernel) override;
  bool try_run(Attention& kernel) override;
  bool try_run(AttentionGradient& kernel) override;
  bool try_pool(const PoolingRegion& kernel) override;

  void factor(const linalg::Factoring& work) override;
  void substitute(const linalg::Substitution& work) override;

  void prepare(const Map& kernel, Prepared& later) override;
  void prepare(const Reduce& kernel, Prepared& later) override;
  bool try_prepare(const Fused& kernel, Prepared& later) override;
};

// The forward pass in float32, and the input's gradient at a stride of 1. False declines.
bool convolve_directly(Convolution& kernel);

// `view` if it has this dtype and is dense in this order, and else a copy that does and is.
View dense_as(const View& view, DType dtype, const Axes& order = {});

// Where a kernel computes `output` in this dtype: `output` itself, or else row-major memory that
// deliver() then converts.
View staging_for(const View& output, DType dtype);
void deliver(const View& staged, const View& output);

// The offset of the element at a row-major position in the first `rank` axes.
int64_t offset_at(int64_t position, const Shape& shape, const Strides& strides, int rank);

}  // namespace frazil::tensor::cpu
