#include "cuda/kernels.h"

#include <algorithm>
#include <cstdlib>
#include <future>

#include "core/cache.h"
#include "frazil/cuda/nvrtc.h"

namespace frazil::fft::cuda {
namespace {

using frazil::cuda::check;
using frazil::cuda::device_attribute;

constexpr size_t kCubins = 256, kTransformsPerDevice = 128;

struct Cubin {
  Cubin(const std::string& source, int architecture) {
    static auto& disk = *new DiskCache(DiskCache::of_package("fft"));
    bytes = frazil::cuda::Nvrtc(architecture).compile(codegen::library_source() + source, disk);
  }

  std::string bytes;
};

std::shared_ptr<const Cubin> cubin_of(const codegen::Launch& launch, Precision precision,
                                      int architecture) {
  static auto& cache = *new Cache<std::pair<int, std::string>, Cubin>(kCubins);
  const std::string source = codegen::kernel_source(launch, precision);
  return cache.get({architecture, source}, source, architecture);
}

// The graph, its copies and its executables share a reference, which a thread of the driver drops.
void keep_alive(const std::shared_ptr<const Kernels>& kernels, cudaGraph_t graph) {
  using Reference = std::shared_ptr<const Kernels>;
  auto reference = std::make_unique<Reference>(kernels);
  const auto drop = [](void* held) { delete static_cast<Reference*>(held); };
  cudaUserObject_t object;
  check(cudaUserObjectCreate(&object, reference.get(), drop, 1, cudaUserObjectNoDestructorSync),
        "keeping an FFT kernel for a graph");
  reference.release();
  const cudaError_t status = cudaGraphRetainUserObject(graph, object);
  cudaUserObjectRelease(object);
  check(status, "keeping an FFT kernel for a graph");
}

int device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError(), count = 0;
  return count;
}

codegen::Gpu find_smallest_gpu() {
  codegen::Gpu gpu;
  for (int device = 0; device < device_count(); ++device) {
    const auto lower = [&](int64_t& limit, cudaDeviceAttr attribute) {
      const int64_t value = device_attribute(attribute, device);
      limit = device == 0 ? value : std::min(limit, value);
    };
    lower(gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin);
    lower(gpu.l2_bytes, cudaDevAttrL2CacheSize);
    lower(gpu.processors, cudaDevAttrMultiProcessorCount);
    lower(gpu.threads, cudaDevAttrMaxThreadsPerMultiProcessor);
  }
  if (const char* text = std::getenv("FRAZIL_FFT_SHARED_BYTES"); text && *text) {
    char* end;
    const int64_t cap = std::strtoll(text, &end, 10);
    if (*end != '\0' || cap < 1024) {
      throw std::invalid_argument(
          std::string("expected FRAZIL_FFT_SHARED_BYTES to be a number from 1024, got ") + text);
    }
    gpu.shared_bytes = std::min(gpu.shared_bytes, cap);
  }
  return gpu;
}

}  // namespace

codegen::Gpu smallest_gpu() {
  static const codegen::Gpu gpu = find_smallest_gpu();
  return gpu;
}

void compile(const codegen::Program& program, std::optional<int> architecture) {
  if (!architecture && device_count() == 0) return;
  const int target = architecture ? *architecture : frazil::cuda::architecture_of(0);
  std::vector<std::future<void>> pending;
  for (const codegen::Launch& launch : program.launches) {
    pending.push_back(
        std::async(std::launch::async, [&] { cubin_of(launch, program.precision, target); }));
  }
  for (auto& kernel : pending) kernel.get();
}

// Runs on a thread of its own, which a capture on the caller's thread does not restrict.
Kernels::Loaded Kernels::load(const codegen::Launch& launch, Precision precision, int device) {
  check(cudaSetDevice(device), "cudaSetDevice");
  const auto cubin = cubin_of(launch, precision, frazil::cuda::architecture_of(device));
  cudaLibrary_t library;  // The driver keeps its own copy of the cubin.
  check(
      cudaLibraryLoadData(&library, cubin->bytes.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "loading an FFT kernel");
  Loaded loaded{decltype(Loaded::library)(library), nullptr};
  check(cudaLibraryGetKernel(&loaded.kernel, library, "frazil_fft"), "loading an FFT kernel");
  check(cudaKernelSetAttributeForDevice(loaded.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        launch.shared_bytes, device),
        "reserving shared memory for an FFT kernel");
  cudaFuncAttributes attributes;  // Asking for them puts the kernel on the device now.
  check(cudaFuncGetAttributes(&attributes, loaded.kernel), "loading an FFT kernel");
  return loaded;
}

Kernels::Kernels(const std::vector<int64_t>& words, int device)
    : transform_(codegen::Transform::decode(words)) {
  const auto planned = codegen::plan(transform_, smallest_gpu());
  if (!planned) throw std::invalid_argument("expected lengths that have a kernel on this GPU");
  program_ = *planned;
  std::vector<std::future<Loaded>> pending;
  for (const codegen::Launch& launch : program_.launches) {
    pending.push_back(std::async(std::launch::async, load, launch, program_.precision, device));
  }
  for (auto& kernel : pending) loaded_.push_back(kernel.get());
}

Kernels::~Kernels() {
  // This thread may be capturing another transform, which by default forbids it to wait.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  for (const auto& [stream, end] : ends_) cudaEventSynchronize(end.get());
  ends_.clear();
  loaded_.clear();
  cudaThreadExchangeStreamCaptureMode(&mode);
}

std::shared_ptr<const Kernels> Kernels::of(const std::vector<int64_t>& words) {
  // A cache for each device, so that one device's thread never waits for another's launches.
  // Never destroyed: at exit the driver may be gone first.
  using Transforms = Cache<std::vector<int64_t>, Kernels>;
  static auto& by_device = *new std::map<int, Transforms>;
  static std::mutex mutex;
  int device;
  check(cudaGetDevice(&device), "cudaGetDevice");
  std::unique_lock lock(mutex);
  Transforms& cache = by_device.try_emplace(device, kTransformsPerDevice).first->second;
  lock.unlock();
  return cache.get(words, words, device);
}

cudaError_t Kernels::launch(size_t index, const codegen::Operands& operands,
                            cudaStream_t stream) const {
  const codegen::Launch& launch = program_.launches[index];
  codegen::Arguments arguments = program_.arguments(launch, operands);
  if (const size_t bytes = launch.counters() * sizeof(unsigned); bytes > 0) {
    const cudaError_t status = cudaMemsetAsync(arguments.finished, 0, bytes, stream);
    if (status != cudaSuccess) return status;
  }
  void* argument = &arguments;
  return cudaLaunchKernel(loaded_[index].kernel, dim3(launch.blocks), dim3(launch.threads),
                          &argument, launch.shared_bytes, stream);
}

cudaEvent_t Kernels::end_on(cudaStream_t stream) const {
  const std::lock_guard lock(mutex_);
  if (ends_.count(stream) == 0) {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    ends_.emplace(stream, event);
  }
  return ends_[stream].get();
}

void Kernels::run(const std::shared_ptr<const Kernels>& kernels, const codegen::Operands& operands,
                  size_t first, size_t end, cudaStream_t stream) {
  cudaStreamCaptureStatus capture;
  cudaGraph_t graph;
  check(cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph), "asking about a capture");
  if (capture == cudaStreamCaptureStatusActive) keep_alive(kernels, graph);
  const cudaEvent_t event =
      capture == cudaStreamCaptureStatusNone ? kernels->end_on(stream) : nullptr;
  // Nothing throws from the first launch to the event: those before a failed one still run.
  cudaError_t launched = cudaSuccess;
  for (size_t index = first; index < end && launched == cudaSuccess; ++index) {
    launched = kernels->launch(index, operands, stream);
  }
  const cudaError_t recorded = event ? cudaEventRecord(event, stream) : cudaSuccess;
  check(launched, "launching an FFT kernel");
  check(recorded, "recording an event");
}

}  // namespace frazil::fft::cuda
