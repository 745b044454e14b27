// The known faults of the supported versions of cuBLAS and cuDNN that our calls could meet.
// Numbers in brackets are those of NVIDIA's release notes. It makes no CUDA call, so it is tested
// without a GPU.
#pragma once

#include <string>

#include "cuda/libraries/product.h"
#include "kernel/kernels.h"

namespace frazil::tensor::cuda {

struct Platform {
  int architecture;            // 90 for sm_90.
  int64_t cublas;              // 130100 for cuBLAS 13.1.0, which came with CUDA 13.0 Update 2.
  bool shares_by_mps = false;  // The process may use only some of the GPU's processors.
};

// What cuBLASLt says of one of its algorithms.
struct AlgorithmTraits {
  int id;
  int splits;          // Of the inner axis.
  bool small_cluster;  // Its clusters have one or two blocks.
};

// Whether this algorithm may get the product wrong, or fail at it.
bool is_faulty(const Platform& platform, const Product& product, const AlgorithmTraits& algorithm);

// Whether cuBLASLt may read out of bounds unless this operand's matrices lie one after another.
bool needs_separate_matrices(const Platform& platform, const View& operand);

// Whether a product may go wrong while another library's kernel runs beside it.
bool libraries_must_not_overlap(const Platform& platform);

// Whether a sum of so many terms may lose its last ones, if cuDNN has cuBLASLt compute it.
bool may_lose_tail(const Platform& platform, DType dtype, int64_t terms);

// A pass of a convolution, each of whose results sums `terms` products.
struct ConvolutionTraits {
  Convolution::Pass pass;
  DType dtype;
  int64_t terms;
};

// Whether a cuDNN engine, by a name such as "eng5_k2=1", may get that wrong, or fail at it.
bool is_faulty(const Platform& platform, int64_t cudnn, const ConvolutionTraits& convolution,
               const std::string& engine);

}  // namespace frazil::tensor::cuda
