// Calls NVRTC, loads the cubins and launches their kernels.
#include "cuda/codegen/compiler.h"

#include <limits>

#include "cuda/api.h"
#include "cuda/codegen/disk_cache.h"
#include "cuda/codegen/source.h"
#include "frazil/cuda/nvrtc.h"
#include "frazil/handle.h"

namespace frazil::tensor::cuda {
namespace {

// Without contraction, a result does not depend on which ops were fused.
frazil::cuda::Nvrtc nvrtc_for(int architecture) {
  return frazil::cuda::Nvrtc(architecture, {"--fmad=false"});
}

void unload(cudaLibrary_t library) { cudaLibraryUnload(library); }

class Kernel final : public Routine {
 public:
  Kernel(std::string source, const char* name, int device, int architecture)
      : name_(name),
        device_(device),
        waits_(architecture >= 90 && name != std::string("frazil_entry") &&
               source.find("griddepcontrol.wait") != std::string::npos),
        cubin_(in_background([source = std::move(source), architecture] {
          return nvrtc_for(architecture).compile(source, disk_cache());
        })) {}

  bool is_built(std::chrono::milliseconds patience) const override {
    return cubin_.wait_for(patience) == std::future_status::ready;
  }

  bool is_loaded() const override { return function_; }

  bool load() override {
    if (function_) return true;
    cudaLibrary_t library;
    check(cudaLibraryLoadData(&library, cubin_.get().data(), nullptr, nullptr, 0, nullptr, nullptr,
                              0),
          "loading a GPU kernel");
    library_ = decltype(library_)(library);
    check(cudaLibraryGetKernel(&function_, library, name_), "loading a GPU kernel");
    return true;
  }

  void validate(const Grid& grid) override {
    load();
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, function_), "loading a GPU kernel");
    const int64_t threads = int64_t{grid.threads.x} * grid.threads.y * grid.threads.z;
    if (threads > attributes.maxThreadsPerBlock) {
      throw std::invalid_argument("this kernel can have at most " +
                                  std::to_string(attributes.maxThreadsPerBlock) +
                                  " threads in a block, got " + std::to_string(threads));
    }
  }

  void run(const Words& words, const Grid& grid, void*, cudaStream_t stream) override {
    load();
    if (grid.shared_bytes > shared_limit_) {
      check(cudaKernelSetAttributeForDevice(function_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            grid.shared_bytes, device_),
            "loading a GPU kernel");
      shared_limit_ = grid.shared_bytes;
    }
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid.blocks, grid.threads, size_t(grid.shared_bytes),
                                    stream,      &early,       grid.early && waits_};
    void* argument = const_cast<int64_t*>(words.data());
    check(cudaLaunchKernelExC(&config, function_, &argument), "launching a GPU kernel");
  }

 private:
  const char* name_;
  int device_;
  bool waits_;  // for the previous kernel, before it touches memory
  std::shared_future<std::string>
      cubin_;  // The driver reads it lazily, so it outlives the library.
  Handle<cudaLibrary_t, unload> library_;
  cudaKernel_t function_ = nullptr;
  int shared_limit_ = 0;
};

}  // namespace

std::string compile(const std::string& source, int architecture) {
  return nvrtc_for(architecture).compile(source);
}

int architecture_of(int device) { return frazil::cuda::architecture_of(device); }

KernelCache::KernelCache(const Queue& queue)
    : device_(queue.device()), architecture_(architecture_of(device_)), kernels_(queue) {}

RoutinePtr KernelCache::kernel(const std::string& source, const char* name) {
  return kernels_.get(
      source, [&] { return std::make_shared<Kernel>(source, name, device_, architecture_); });
}

Command KernelCache::command(const Launch& launch) {
  if (launch.blocks > std::numeric_limits<int>::max()) {
    throw std::overflow_error(std::string(launch.kernel.name) + " of " +
                              std::to_string(launch.elements) +
                              " elements is past CUDA's limit on one launch; work in pieces");
  }
  Command command(kernels_.get(launch.key(), [&] {
    return std::make_shared<Kernel>(source_of(launch), launch.kernel.name, device_, architecture_);
  }));
  command.words = launch.arguments;
  command.constants = launch.constant_words;
  command.grid = {dim3(launch.blocks, launch.splits), dim3(launch.threads), launch.shared_bytes};
  if (launch.checks_indices) command.fault = FaultUse::Reports;
  command.accesses.reserve(launch.operands.size());
  for (const Operand& operand : launch.operands) {
    if (operand.buffer)
      command.accesses.push_back({operand.buffer, operand.role == Operand::Write});
  }
  return command;
}

}  // namespace frazil::tensor::cuda
