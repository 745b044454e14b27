// A GPU's CUDA context and streams, the lock on them, and the queue of launches that wait for a
// kernel to be compiled.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "frazil/cuda/check.h"

struct CUctx_st;

namespace frazil::tensor::cuda {

using ::frazil::cuda::check;

constexpr int kMaxDevices = 64;

// Streams are never destroyed, and a set of them is the bits of a word.
// The first kMaxStreams are ours, and the rest are adopted from other libraries.
constexpr int kMaxStreams = 32, kStreamSlots = 64;
using StreamSet = uint64_t;

// Surrounds every call of CUDA. It makes a context current, and lets the thread allocate and wait
// while another library captures a graph, which our work is no part of. It puts both back.
class ContextScope {
 public:
  explicit ContextScope(CUctx_st* context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  CUctx_st* previous_;
  bool switched_;
  int capture_mode_;
};

// Work normally goes straight to a stream. While a kernel is being compiled, it and all that
// follows are held back, in order, so that the host can go on to find and compile the next ones.
class Queue {
 public:
  explicit Queue(int device);

  // Locks the GPU's host-side state and makes its context current. Every method below needs it
  // unless it says otherwise. It may be nested. Its holder never takes the GIL.
  class Lock {
   public:
    explicit Lock(Queue& queue) : lock_(queue.mutex_), scope_(queue.context_) { ++held_; }
    ~Lock() { --held_; }
    // By this thread, on any GPU.
    static bool is_held() { return held_ != 0; }

   private:
    static inline thread_local int held_ = 0;
    std::lock_guard<std::recursive_mutex> lock_;
    ContextScope scope_;
  };

  // These need no lock.
  int device() const { return device_; }
  CUctx_st* context() const { return context_; }
  int& current() const;  // this thread's stream
  cudaStream_t handle(int stream) const { return streams_[stream]; }

  // Waits for a stream, without the lock, in a way that `interruption` can end.
  void wait(cudaStream_t stream) const;

  // Waits for what has reached any of these streams. A wait for the whole device would fail while
  // any thread captures a graph, and spoil that graph.
  cudaError_t wait_for_all() const;

  // Nothing ever runs on it: it is for captures.
  cudaStream_t idle_stream() const { return idle_stream_; }

  // Past kMaxStreams, earlier ones are given out again.
  int new_stream();
  // Ours, and this thread's current one.
  StreamSet all_streams() const;

  // Gives another library's stream a number, which is good until the matching disown().
  int adopt(cudaStream_t stream);
  void disown(int stream) { --adopters_[stream]; }

  // Calls work(cudaStream_t) with the current stream, now or later, so it must own what it uses.
  template <class Work>
  void submit(Work work, bool hold = false) {
    const cudaStream_t stream = handle(current());
    if (held_.empty() && !hold) return work(stream);
    held_.push_back([work = std::move(work), stream] { work(stream); });
  }
  // Later work on `waiter` follows all work so far on `others`.
  void order(cudaStream_t waiter, StreamSet others);

  // Sends on the held work. Its first failure is kept for flush() to throw.
  void drain() noexcept;
  void flush();

 private:
  int device_;
  CUctx_st* context_;
  std::recursive_mutex mutex_;
  std::array<cudaStream_t, kStreamSlots> streams_{};
  std::array<int, kStreamSlots> adopters_{};
  int slots_used_ = kMaxStreams;
  int64_t streams_given_ = 0;
  cudaStream_t idle_stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
  std::vector<std::function<void()>> held_;
  std::exception_ptr failure_;
};

// Whether this process was forked from one that had started a GPU. CUDA does not work in it, and
// the parent's threads may have left any lock held.
bool is_forked_child();
[[noreturn]] void refuse_forked_child();
// As check(), for the first calls of CUDA. They fail if a parent process had only started the
// driver, as cuda.is_available() does.
void check_start(cudaError_t status);

}  // namespace frazil::tensor::cuda
