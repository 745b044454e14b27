// Compiles, loads and launches frazil's own kernels. Free of XLA and Python; failures throw.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "codegen/program.h"
#include "frazil/handle.h"

namespace frazil::fft::cuda {

// The least of each limit among the visible GPUs, so that one plan suits them all.
// FRAZIL_FFT_SHARED_BYTES lowers that of shared memory, to try the plans of a smaller GPU.
codegen::Gpu smallest_gpu();

// Compiles a program's kernels ahead of their first launch, for an architecture such as 90, or else
// for that of the first GPU if there is one.
void compile(const codegen::Program& program, std::optional<int> architecture);

// A transform's kernels on one device.
class Kernels {
 public:
  // For the words of Transform::decode, on the current device. The first call compiles what the
  // caches lack.
  static std::shared_ptr<const Kernels> of(const std::vector<int64_t>& words);

  // Queues the launches from `first` and before `end`. If the stream is capturing, its graph keeps
  // the kernels loaded.
  static void run(const std::shared_ptr<const Kernels>& kernels, const codegen::Operands& operands,
                  size_t first, size_t end, cudaStream_t stream);

  Kernels(const std::vector<int64_t>& words, int device);
  ~Kernels();  // Waits for the launches that are queued.

  const codegen::Transform& transform() const { return transform_; }
  const codegen::Program& program() const { return program_; }

 private:
  struct Loaded {
    Handle<cudaLibrary_t, cudaLibraryUnload> library;
    cudaKernel_t kernel;
  };
  static Loaded load(const codegen::Launch& launch, Precision precision, int device);
  cudaError_t launch(size_t index, const codegen::Operands& operands, cudaStream_t stream) const;
  cudaEvent_t end_on(cudaStream_t stream) const;

  codegen::Transform transform_;
  codegen::Program program_;
  std::vector<Loaded> loaded_;
  mutable std::mutex mutex_;
  // After the last launch on each stream.
  mutable std::map<cudaStream_t, Handle<cudaEvent_t, cudaEventDestroy>> ends_;
};

}  // namespace frazil::fft::cuda
