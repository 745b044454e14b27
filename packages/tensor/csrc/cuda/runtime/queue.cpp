// Context switching, streams, deferred launches, and the check for a forked child.
#include "cuda/runtime/queue.h"

#include <cuda.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "cuda/api.h"
#include "frazil/cuda/library.h"

namespace frazil::tensor::cuda {
namespace {

bool forked = false;
std::atomic<CUcontext> first_gpu{nullptr};

CUcontext current_context() {
  CUcontext context = nullptr;
  FRAZIL_CUDA_FUNCTION(driver, cuCtxGetCurrent)(&context);
  return context;
}

void set_context(CUcontext context) { FRAZIL_CUDA_FUNCTION(driver, cuCtxSetCurrent)(context); }

// To other libraries a thread without a context is on GPU 0, so that one may as well stay current.
bool must_restore(CUcontext previous, CUcontext ours) {
  return previous != ours && (previous || ours != first_gpu);
}

int exchange_capture_mode(int wanted) {
  auto mode = static_cast<CUstreamCaptureMode>(wanted);
  FRAZIL_CUDA_FUNCTION(driver, cuThreadExchangeStreamCaptureMode)(&mode);
  return mode;
}

// The one that every library on the CUDA runtime shares.
CUcontext primary_context(int device) {
  const CUcontext previous = current_context();
  check_start(cudaSetDevice(device));
  const CUcontext context = current_context();
  if (device == 0) first_gpu = context;
  if (must_restore(previous, context)) set_context(previous);
  return context;
}

// Non-blocking, so that other libraries' work on the legacy stream does not hold ours up.
cudaStream_t make_stream() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

}  // namespace

bool is_forked_child() { return forked; }

void refuse_forked_child() {
  throw std::runtime_error(
      "frazil.tensor cannot use a GPU: this process was forked after its parent started CUDA. "
      "Start child processes with multiprocessing's 'spawn' or 'forkserver' method.");
}

void check_start(cudaError_t status) {
  // Any other failure of the driver to start has been reported by the loader.
  if (status == cudaErrorInitializationError) refuse_forked_child();
  check(status, "starting the GPU");
}

// Not cudaSetDevice: going back to device 0 with it would start a context there.
ContextScope::ContextScope(CUctx_st* context)
    : previous_(current_context()), switched_(must_restore(previous_, context)) {
  if (previous_ != context) set_context(context);
  capture_mode_ = exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

ContextScope::~ContextScope() {
  if (capture_mode_ != CU_STREAM_CAPTURE_MODE_RELAXED) exchange_capture_mode(capture_mode_);
  if (switched_) set_context(previous_);
}

Queue::Queue(int device) : device_(device), context_(primary_context(device)) {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  const ContextScope scope(context_);
  streams_[0] = make_stream();
  idle_stream_ = make_stream();
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
}

int& Queue::current() const {
  // Plain data, which stays usable while thread-local tensors are being destroyed.
  thread_local int by_device[kMaxDevices];
  return by_device[device_];
}

void Queue::wait(cudaStream_t stream) const {
  const ContextScope scope(context_);
  if (!interruption || Lock::is_held())
    return check(cudaStreamSynchronize(stream), "work on the GPU");
  // It spins as the driver would, until a nap's delay no longer matters.
  const auto tired = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  cudaError_t status;
  while ((status = cudaStreamQuery(stream)) == cudaErrorNotReady) {
    (*interruption)();
    if (std::chrono::steady_clock::now() > tired)
      std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  check(status, "work on the GPU");
}

cudaError_t Queue::wait_for_all() const {
  for (int i = 0; i < slots_used_; ++i) {
    if (i < kMaxStreams && !streams_[i]) continue;  // An adopted null is the legacy stream.
    if (const cudaError_t status = cudaStreamSynchronize(streams_[i])) return status;
  }
  return cudaSuccess;
}

int Queue::new_stream() {
  const int stream = 1 + streams_given_++ % (kMaxStreams - 1);
  if (!streams_[stream]) streams_[stream] = make_stream();
  return stream;
}

StreamSet Queue::all_streams() const {
  StreamSet all = StreamSet{1} << current();
  for (int i = 0; i < kMaxStreams; ++i) all |= StreamSet{streams_[i] != nullptr} << i;
  return all;
}

int Queue::adopt(cudaStream_t stream) {
  const auto first = streams_.begin();
  int slot = std::find(first + kMaxStreams, first + slots_used_, stream) - first;
  if (slot == kStreamSlots) {
    slot = std::find(adopters_.begin() + kMaxStreams, adopters_.end(), 0) - adopters_.begin();
    if (slot == kStreamSlots) {
      throw std::runtime_error("frazil.tensor cannot run on more than " +
                               std::to_string(kStreamSlots - kMaxStreams) +
                               " streams of another library at once");
    }
    // What is known to be ready on the slot's old stream must be so on the new one.
    flush();
    check(wait_for_all(), "work on the GPU");
  }
  slots_used_ = std::max(slots_used_, slot + 1);
  streams_[slot] = stream;
  ++adopters_[slot];
  return slot;
}

void Queue::order(cudaStream_t waiter, StreamSet others) {
  for (; others; others &= others - 1) {
    const cudaStream_t other = streams_[__builtin_ctzll(others)];
    if (other == waiter) continue;
    // A wait takes the event as it is then, so one event serves for all.
    submit([this, waiter, other](cudaStream_t) {
      check(cudaEventRecord(event_, other), "ordering two streams");
      check(cudaStreamWaitEvent(waiter, event_), "ordering two streams");
    });
  }
}

void Queue::drain() noexcept {
  for (const auto& work : std::exchange(held_, {})) {
    try {
      work();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }
}

void Queue::flush() {
  drain();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace frazil::tensor::cuda
