// Checks the results of cuBLASLt's and cuDNN's candidate algorithms, before one may be chosen.
#pragma once

#include "cuda/runtime/dispatcher.h"

namespace frazil::tensor::cuda {

// What a routine should compute: a pass of a grouped convolution, which a product of matrices is
// too. Its words are the addresses of x, w, y, the bias, the addend and the activation's argument.
struct Contraction {
  struct Layout {
    static constexpr int kRank = 6;
    int64_t shape[kRank], strides[kRank];
  };

  // How many products one result sums.
  int64_t terms() const;

  DType dtype;
  Convolution::Pass pass;  // The layout that it writes is dense.
  Layout x;                // (N, G, C, H, W, D), where an image has a depth D of one
  Layout w;                // (G, K, C, R, S, T)
  Layout y;                // (N, G, K, P, Q, O)
  int64_t padding[3] = {0, 0, 0}, stride[3] = {1, 1, 1}, dilation[3] = {1, 1, 1};
  // Only in the forward pass: y = gelu(... + bias[k] + addend). The last two are laid out like y.
  bool bias = false, gelu = false, addend = false, keeps_argument = false;
};

// Operands for trying routines on, in the stream's arena. The caller must hold Queue::Lock
// for as long as it lives.
class TestBench {
 public:
  // Each operand is aligned as its word in `like` is. Throws OutOfMemory.
  TestBench(DeviceContext& context, const Contraction& problem, const Words& like,
            size_t workspace_bytes);

  // On noise, until the first call of verify().
  void run(Routine& routine) const;

  // Whether each routine is right, on inputs of 1 and -1, whose sums are exact in any order. A
  // sample of its results must equal sums by a kernel of ours, and all of them those of the largest
  // group of routines that pass that test. It waits.
  std::vector<bool> verify(const std::vector<Routine*>& routines) const;

 private:
  // As in device/verify.cuh.
  struct Verdict {
    uint64_t checksum, errors;
  };
  enum Mode { Expect, Judge };

  const Contraction::Layout& output() const;
  void launch(Mode mode, dim3 blocks, const Verdict* verdict) const;

  DeviceContext& context_;
  const Contraction problem_;
  const cudaStream_t stream_;
  Words words_;
  int64_t operand_bytes_ = 0, terms_, samples_;
  char *operands_, *expected_, *workspace_;
  Verdict* verdicts_;
};

}  // namespace frazil::tensor::cuda
