// Starts each GPU on first use, and implements its copies, streams and launches.
#include "cuda/runtime/gpu.h"

#include <atomic>
#include <cstdlib>
#include <utility>

#include "cuda/libraries/blas.h"
#include "cuda/libraries/solvers.h"

namespace frazil::tensor::cuda {
namespace {

void (*loader)() = nullptr;

GpuBackend& gpu(int index) {
  static std::atomic<GpuBackend*> started[kMaxDevices];
  static std::mutex mutex;
  if (is_forked_child()) refuse_forked_child();
  const bool in_table = index >= 0 && index < kMaxDevices;
  if (in_table && started[index]) return *started[index];

  // The loader takes the GIL, so it runs before the lock is taken.
  if (loader) loader();
  int count = 0;
  check_start(cudaGetDeviceCount(&count));
  if (!in_table || index >= count) {
    throw std::runtime_error(
        "frazil.tensor cannot use cuda:" + std::to_string(index) +
        ": the last GPU that this process sees is cuda:" + std::to_string(count - 1) +
        ". Choose a lower index, or check CUDA_VISIBLE_DEVICES.");
  }
  const std::lock_guard lock(mutex);
  if (!started[index]) started[index] = new GpuBackend(*new DeviceContext(index));
  return *started[index];
}

bool has_share_of_gpu() {
  const char* percentage = std::getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  return percentage && std::atof(percentage) < 100;
}

bool is_pageable(const void* host) {
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, host), "copying to the GPU");
  return attributes.type == cudaMemoryTypeUnregistered;
}

}  // namespace

void set_loader(void (*load)()) { loader = load; }
Backend& backend(int index) { return gpu(index); }
Runtime& runtime(int index) { return gpu(index); }
DeviceContext& device_context(int index) { return gpu(index).context; }

DeviceContext::DeviceContext(int device)
    : queue(device),
      memory(queue),
      kernels(queue),
      faults(queue),
      platform{architecture_of(device), blas_version(), has_share_of_gpu()} {
  const Queue::Lock lock(queue);
  if (libraries_must_not_overlap(platform)) library_token_ = memory.allocate(0);
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, device), "a GPU query");
  hardware = {gpu.multiProcessorCount, gpu.maxThreadsPerMultiProcessor,
              static_cast<int>(gpu.sharedMemPerBlockOptin), platform.architecture};
  model = gpu.name + (" x" + std::to_string(gpu.multiProcessorCount));
}

void DeviceContext::before_library_call() { memory.will_write(library_token_.get()); }

std::shared_ptr<Buffer> GpuBackend::allocate_bytes(size_t bytes) {
  const Queue::Lock lock(queue_);
  return memory_.allocate(bytes);
}

void GpuBackend::upload(void* device, const void* host, size_t bytes) {
  if (bytes == 0) return;
  refuse_stand_in(device);
  flush();
  const ContextScope scope(queue_.context());
  const cudaStream_t stream = queue_.handle(queue_.current());
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
  // The driver has taken its own copy of pageable memory by now, but reads pinned memory later.
  if (!is_pageable(host)) check(cudaStreamSynchronize(stream), "copying to the GPU");
}

void GpuBackend::download(void* host, const void* device, size_t bytes) {
  refuse_stand_in(device);
  const int current = queue_.current();
  const cudaStream_t stream = queue_.handle(current);
  {
    // A bare pointer does not say which stream wrote it.
    const Queue::Lock lock(queue_);
    queue_.order(stream, queue_.all_streams());
    queue_.flush();
  }
  queue_.wait(stream);  // The copy would wait too, but could not be interrupted.
  const ContextScope scope(queue_.context());
  if (bytes != 0) {
    check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream),
          "copying from the GPU");
  }
  wait_for(StreamSet{1} << current);
}

void GpuBackend::flush() {
  const Queue::Lock lock(queue_);
  queue_.flush();
}

void GpuBackend::synchronize() { wait_for(~StreamSet{0}); }

void GpuBackend::wait_for(StreamSet streams) {
  StreamSet unchecked;
  {
    const Queue::Lock lock(queue_);
    queue_.flush();
    streams &= queue_.all_streams();
    unchecked = context.faults.unchecked & streams;
    context.faults.unchecked &= ~streams;
  }
  try {
    for (StreamSet rest = streams; rest; rest &= rest - 1) {
      queue_.wait(queue_.handle(__builtin_ctzll(rest)));
    }
  } catch (...) {
    const Queue::Lock lock(queue_);
    context.faults.unchecked |= unchecked;
    throw;
  }
  const Queue::Lock lock(queue_);
  context.faults.raise_after_wait(streams);
}

void GpuBackend::submit(Command command) {
  context.faults.before(command.fault);
  if (command.routine->is_library()) context.before_library_call();
  const size_t bytes = command.routine->workspace_bytes();
  const auto workspace = bytes ? memory_.allocate(bytes) : nullptr;
  for (const auto [buffer, writes] : command.accesses) {
    if (writes) {
      memory_.will_write(buffer);
    } else {
      memory_.will_read(buffer);
    }
  }
  const bool hold = !command.routine->is_loaded();
  queue_.submit([routine = std::move(command.routine), words = std::move(command.words),
                 grid = command.grid, data = workspace ? workspace->data : nullptr](
                    cudaStream_t stream) { routine->run(words, grid, data, stream); },
                hold);
}

cudaStream_t GpuBackend::existing_stream(int stream) const {
  if (stream < 0 || stream >= kStreamSlots || !(queue_.all_streams() >> stream & 1)) {
    throw std::invalid_argument("there is no stream " + std::to_string(stream));
  }
  return queue_.handle(stream);
}

void GpuBackend::factor(const linalg::Factoring& work) {
  linalg::run_cusolver(queue_.device(), work);
}

void GpuBackend::substitute(const linalg::Substitution& work) {
  linalg::run_cusolver(queue_.device(), work);
}

void GpuBackend::fourier(linalg::Direction direction, const Shape& lengths, const View& input,
                         const View& output) {
  linalg::run_cufft(queue_.device(), direction, lengths, input, output);
}

int GpuBackend::new_stream() {
  const Queue::Lock lock(queue_);
  return queue_.new_stream();
}

void GpuBackend::set_current_stream(int stream) {
  existing_stream(stream);
  queue_.current() = stream;
}

uintptr_t GpuBackend::stream_handle(int stream) {
  flush();
  return reinterpret_cast<uintptr_t>(existing_stream(stream));
}

void GpuBackend::synchronize_stream(int stream) {
  existing_stream(stream);
  wait_for(StreamSet{1} << stream);
}

void GpuBackend::wait_stream(int waiter, int other) {
  existing_stream(other);
  const Queue::Lock lock(queue_);
  queue_.order(existing_stream(waiter), StreamSet{1} << other);
}

MemoryStatistics GpuBackend::memory_statistics() {
  const Queue::Lock lock(queue_);
  return memory_.statistics();
}

void GpuBackend::reset_peak_memory() {
  const Queue::Lock lock(queue_);
  memory_.reset_peak();
}

void GpuBackend::empty_cache() {
  const Queue::Lock lock(queue_);
  memory_.empty_cache();
}

std::shared_ptr<Buffer> GpuBackend::borrow(void* data, size_t bytes,
                                           std::function<void()> release) {
  const Queue::Lock lock(queue_);
  return memory_.borrow(data, bytes, std::move(release));
}

void GpuBackend::call_library(const std::vector<const View*>& reads,
                              const std::vector<const View*>& writes,
                              const std::function<void(uintptr_t stream)>& work) {
  const Queue::Lock lock(queue_);
  for (const View* view : reads) memory_.will_read(view->buffer.get());
  for (const View* view : writes) memory_.will_write(view->buffer.get());
  context.before_library_call();
  queue_.flush();
  work(reinterpret_cast<uintptr_t>(queue_.handle(queue_.current())));
}

void GpuBackend::lend(Buffer& buffer, uintptr_t consumer_stream) {
  StreamSet unchecked;
  {
    const Queue::Lock lock(queue_);
    memory_.will_read(&buffer);
    if (consumer_stream != 0) {
      queue_.order(reinterpret_cast<cudaStream_t>(consumer_stream),
                   StreamSet{1} << queue_.current());
    }
    queue_.flush();
    unchecked = context.faults.unchecked;
  }
  // The other library would never hear of a bad index.
  if (unchecked) wait_for(unchecked);
}

}  // namespace frazil::tensor::cuda
