// The versions, GPUs and shapes for which each known fault of cuBLAS and cuDNN must be avoided.
#include "cuda/libraries/errata.h"

#include <algorithm>
#include <cstdlib>

namespace frazil::tensor::cuda {
namespace {

// cuBLASLt's main family of kernels on Hopper and on Blackwell in data centres.
constexpr int kMainFamily = 66;
constexpr int64_t kSplitsFixed = 130800;
constexpr int64_t kUsualStage = 64;  // Of the main family in 16 bits, in elements.

bool is_geforce_blackwell(const Platform& platform) { return platform.architecture / 10 == 12; }

// Reads out of bounds where small matrices of a batch overlap, or are one repeated. [6040940]
bool misreads_batches(const Platform& platform) {
  return is_geforce_blackwell(platform) && platform.cublas >= 130100 && platform.cublas <= 130600;
}

// The main family's clusters of four blocks or more. [6862950]
bool breaks_large_clusters(const Platform& platform) {
  return platform.architecture == 90 && platform.shares_by_mps;
}

// The elements past the last whole split are left out, if the splits are whole stages. [6580689]
// A stage is a multiple of the 32 bytes that one tensor core instruction takes.
bool loses_tail(const Product& product, int splits) {
  const int64_t least_stage = 32 / size_of(DType(product.dtype));
  return splits > 1 && product.k % splits != 0 && product.k / splits % least_stage == 0;
}

// A row's size in bytes is held in 32 bits. [CUB-9572]
bool overflows_row(const Product& product) {
  const int64_t longest = std::max({product.a.leading, product.b.leading, product.n});
  return longest * size_of(DType(product.dtype)) > INT32_MAX;
}

bool spans_over_32_bits(const Product& p) {
  return std::max(p.a.leading * (p.a.transposed ? p.k : p.m),
                  p.b.leading * (p.b.transposed ? p.n : p.k)) > INT32_MAX;
}

}  // namespace

bool is_faulty(const Platform& platform, const Product& product, const AlgorithmTraits& algorithm) {
  if (algorithm.id == kMainFamily) {
    if (platform.cublas < kSplitsFixed && loses_tail(product, algorithm.splits)) return true;
    if (platform.cublas < 130300 && overflows_row(product)) return true;
    if (breaks_large_clusters(platform) && !algorithm.small_cluster) return true;
  }
  // It is proposed for such operands, and then fails to launch.
  if (algorithm.id == 68 && platform.cublas >= 130600 && spans_over_32_bits(product)) return true;
  // A matrix by a vector, with a sum. [CUB-10445]
  return is_geforce_blackwell(platform) && platform.cublas / 100 == 1306 &&
         product.addend_leading && std::min(product.m, product.n) == 1 &&
         std::max(product.m, product.n) > 3145680;
}

bool needs_separate_matrices(const Platform& platform, const View& operand) {
  if (!misreads_batches(platform)) return false;
  const int row = operand.rank() - 2;
  // NVIDIA's bound is "a few hundred KB".
  if (operand.shape[row] * operand.shape[row + 1] * size_of(operand.dtype) > 1 << 20) return false;
  int64_t span = 1;
  for (int axis : {row, row + 1}) {
    span += (operand.shape[axis] - 1) * std::abs(operand.strides[axis]);
  }
  for (int axis = 0; axis < row; ++axis) {
    if (operand.shape[axis] > 1 && operand.strides[axis] < span) return true;
  }
  return false;
}

// The main family misuses tensor memory, which only these GPUs have. [5807900]
bool libraries_must_not_overlap(const Platform& platform) {
  const int major = platform.architecture / 10;
  return (major == 10 || major == 11) && platform.cublas < 130300;
}

bool may_lose_tail(const Platform& platform, DType dtype, int64_t terms) {
  const int major = platform.architecture / 10;
  return major >= 9 && major <= 11 && platform.cublas < kSplitsFixed && size_of(dtype) == 2 &&
         terms > 2 * kUsualStage && terms % kUsualStage != 0;
}

bool is_faulty(const Platform& platform, int64_t cudnn, const ConvolutionTraits& convolution,
               const std::string& engine) {
  const std::string family = engine.substr(0, engine.find('_'));
  // By pass, the engines that give a 1 x 1 convolution to cuBLASLt. They carry no note that says
  // so, and do not tell which of its algorithms they take.
  static constexpr const char* kAsProduct[] = {"eng58", "eng63", "eng62"};
  if (family == kAsProduct[convolution.pass]) {
    return may_lose_tail(platform, convolution.dtype, convolution.terms) ||
           misreads_batches(platform) || breaks_large_clusters(platform);
  }
  // It gives other bits from run to run, without saying so.
  return family == "eng5" && convolution.pass == Convolution::Forward &&
         platform.architecture == 86 && cudnn / 100 == 923;
}

}  // namespace frazil::tensor::cuda
