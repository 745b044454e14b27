// Tile shapes, and the step from a length known at run time to its kernel.
#pragma once

#include <algorithm>
#include <iterator>

#include "cuda/columns.cuh"
#include "cuda/rows.cuh"
#include "cuda/transforms.h"
#include "frazil/cuda/check.h"

namespace frazil::fft::cuda {

template <typename T, int kLength>
struct Tile {
  static constexpr bool kSingle = sizeof(T) == 4, kPowerOfTwo = kLength % 3 != 0;

  static constexpr int kColumnPoints = !kPowerOfTwo               ? (kSingle ? 24 : 12)
                                       : kLength <= 64            ? 8
                                       : kSingle && kLength > 256 ? 32
                                                                  : 16;
  // A tile's rows should be whole 128-byte lines, as far as the registers of one SM allow.
  static constexpr int kLanes =
      std::clamp<int>(64 / sizeof(T), 256 * kColumnPoints / kLength, 512 * kColumnPoints / kLength);
  static constexpr int kColumnThreads = kLength / kColumnPoints * kLanes;
  static constexpr int kColumnResident = 512 / kColumnThreads;

  static constexpr int kRowPoints = !kPowerOfTwo ? 12 : kSingle && kLength > 128 ? 16 : 8;
  static constexpr int kRows = std::max(1, 128 * kRowPoints / kLength);
  static constexpr int kRowThreads = kLength / kRowPoints * kRows;
  static constexpr int kRowResident = (kSingle ? 768 : 512) / kRowThreads;
};

template <typename T, int kLength, bool kFused>
void launch_columns(const ColumnArguments<T>& args, cudaStream_t stream) {
  using Is = Tile<T, kLength>;
  constexpr auto kernel =
      column_kernel<T, kLength, Is::kColumnPoints, Is::kLanes, Is::kColumnResident, kFused>;
  constexpr int kBytes = Line<T, kLength, Is::kColumnPoints, Is::kLanes>::kWords * sizeof(T);
  if constexpr (kBytes > 48 * 1024) {
    frazil::cuda::check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
        "reserving shared memory for an FFT tile (backend='xla' needs none)");
  }
  kernel<<<block_length(args.columns, Is::kLanes), Is::kColumnThreads, kBytes, stream>>>(args);
}

template <typename T, size_t kIndex = 0>
void launch(const Pass& pass, const Multiplier* multiplier, const void* in, void* out,
            cudaStream_t stream) {
  if constexpr (kIndex < std::size(kKernelLengths)) {
    constexpr int kLength = kKernelLengths[kIndex];
    using Is = Tile<T, kLength>;
    if (pass.length != (pass.kind == Kind::kComplex ? kLength : 2 * kLength)) {
      launch<T, kIndex + 1>(pass, multiplier, in, out, stream);
    } else if (multiplier != nullptr) {
      launch_columns<T, kLength, true>({pass, multiplier, in, out}, stream);
    } else if (pass.inner > 1) {
      launch_columns<T, kLength, false>({pass, nullptr, in, out}, stream);
    } else {
      row_kernel<T, kLength, Is::kRowPoints, Is::kRows, Is::kRowResident>
          <<<block_length(pass.outer, Is::kRows), Is::kRowThreads, 0, stream>>>({pass, in, out});
    }
  }
}

template <typename T>
void run_pass(const Pass& pass, const Multiplier* multiplier, const void* in, void* out,
              cudaStream_t stream) {
  validate(pass, multiplier);
  const int64_t padded = std::max(pass.in.padded(), pass.out.padded());
  if (!has_kernel(pass.kind, pass.length) || padded > Addressing::kMaxPadded) {
    throw std::invalid_argument("expected a length that has a CUDA kernel, got " +
                                std::to_string(pass.length) + " padded to " +
                                std::to_string(padded));
  }
  launch<T>(pass, multiplier, in, out, stream);
  frazil::cuda::check(cudaGetLastError(), "launching an FFT kernel");
}

}  // namespace frazil::fft::cuda
