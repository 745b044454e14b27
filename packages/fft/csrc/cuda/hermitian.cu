#include <algorithm>

#include "core/roots.h"
#include "cuda/transforms.h"
#include "frazil/cuda/check.h"

namespace frazil::fft::cuda {
namespace {

constexpr int kBlock = 256;

// The spectrum is (outer, first, second, length / 2 + 1). Of two mirrored rows, the thread of the
// lower one writes both.
template <typename T>
__global__ void hermitian_kernel(Complex<T>* spectrum, int64_t rows, int64_t first, int64_t second,
                                 int64_t length) {
  const int64_t row = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (row >= rows) return;
  const int64_t j = row % second, i = row / second % first, half = length / 2 + 1;
  const int64_t mirror = row + ((first - i) % first - i) * second + (second - j) % second - j;
  if (mirror < row) return;
  const auto average = [&](int64_t k) {
    const Complex<T> a = spectrum[row * half + k], b = spectrum[mirror * half + k];
    const T re = a.re / 2 + b.re / 2, im = a.im / 2 - b.im / 2;
    spectrum[row * half + k] = {re, im};
    spectrum[mirror * half + k] = {re, -im};
  };
  average(0);
  if (length % 2 == 0) average(half - 1);
}

}  // namespace

void make_hermitian(const Dense& dense, void* spectrum, cudaStream_t stream) {
  int64_t n[3] = {1, 1, 1};
  std::copy_backward(dense.lengths.begin(), dense.lengths.end(), n + 3);
  const int64_t rows = dense.outer * n[0] * n[1];
  const auto blocks = static_cast<unsigned>(block_length(rows, kBlock));
  if (dense.precision == Precision::kSingle) {
    hermitian_kernel<<<blocks, kBlock, 0, stream>>>(static_cast<Complex<float>*>(spectrum), rows,
                                                    n[0], n[1], n[2]);
  } else {
    hermitian_kernel<<<blocks, kBlock, 0, stream>>>(static_cast<Complex<double>*>(spectrum), rows,
                                                    n[0], n[1], n[2]);
  }
  frazil::cuda::check(cudaGetLastError(), "launching the Hermitian kernel");
}

}  // namespace frazil::fft::cuda
