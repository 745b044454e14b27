// What the bindings ask of the CUDA back end, in terms that need no CUDA header. A build without
// CUDA defines all of it in no_cuda.cpp.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "kernel/backend.h"

namespace frazil::tensor::cuda {

// `load` runs before a GPU is first used. It loads NVIDIA's libraries, or throws to say why no GPU
// can be used.
void set_loader(void (*load)());

// While it is set, this thread calls it as it waits for a GPU. It throws to abandon the wait.
inline thread_local const std::function<void()>* interruption = nullptr;

// Waits for the threads that compile, which must not outlast the libraries that they are in.
void finish_background_work();

struct MemoryStatistics {
  size_t allocated, peak_allocated, reserved;
};

// Gives memory of another library's, aligned to 256 bytes, for as long as the pointer is held. Both
// taking and dropping it are ordered on the stream of a Visit, and need no GIL.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes)>;

// While it lives, this thread's work on a GPU is done as another library would do it: on that
// library's stream, and in memory from its allocator.
class Visit {
 public:
  virtual ~Visit() = default;

  // Wraps memory that is ready on the stream, and that stays valid for work put on it while the
  // buffer lives. Unlike Runtime::borrow, it never waits.
  virtual std::shared_ptr<Buffer> wrap(std::shared_ptr<void> data, size_t bytes) = 0;
  // Puts all work given so far on the stream. That library would never hear of a bad index, so one
  // then fails an assertion on the GPU, as it does in PyTorch's own kernels.
  virtual void finish() = 0;
};

// One GPU. Its streams are numbered from 0, the default, and each thread has its own current one.
class Runtime {
 public:
  virtual int new_stream() = 0;
  virtual int current_stream() = 0;
  virtual void set_current_stream(int stream) = 0;
  // The cudaStream_t, once all work given so far has been put on it.
  virtual uintptr_t stream_handle(int stream) = 0;
  virtual void synchronize_stream(int stream) = 0;
  virtual void wait_stream(int waiter, int other) = 0;

  virtual MemoryStatistics memory_statistics() = 0;
  virtual void reset_peak_memory() = 0;
  virtual void empty_cache() = 0;

  // Wraps another library's memory, which must be ready on the current stream. `release` runs
  // when the buffer is gone and our work on it has finished.
  virtual std::shared_ptr<Buffer> borrow(void* data, size_t bytes,
                                         std::function<void()> release) = 0;
  // Makes another library's stream wait until `buffer` is written; 0 asks for no waiting.
  virtual void lend(Buffer& buffer, uintptr_t consumer_stream) = 0;

  // `stream` is a cudaStream_t that is never destroyed.
  virtual std::unique_ptr<Visit> visit(uintptr_t stream, Allocator allocate) = 0;

  // Calls work(cudaStream_t) now, with this thread's stream, which by then has all work given so
  // far and waits for any other that uses these views. The GPU's context is current and its other
  // users are locked out, so `work` may keep handles, and may allocate from the back end and drop
  // that on return. It must not take the GIL. Only for primitives that are not replayable.
  virtual void call_library(const std::vector<const View*>& reads,
                            const std::vector<const View*>& writes,
                            const std::function<void(uintptr_t stream)>& work) = 0;

 protected:
  ~Runtime() = default;
};

Runtime& runtime(int index);

// Whether that GPU has been given work that may meet a bad index, since it was last waited for.
bool has_unchecked_lookups(int index);

// CUDA source from outside the library. It defines `extern "C" __global__ void frazil_entry`, whose
// one argument is a struct of int64: the addresses of the inputs, those of the outputs, the
// scalars.
struct UserKernel {
  const std::string& source;
  std::array<unsigned, 3> grid, block;
  std::vector<View> inputs, outputs;
  std::vector<int64_t> scalars;
};
// Replayable. It waits for the compiler, and throws with its log.
void launch_user(Backend& backend, const UserKernel& kernel);

// These two need NVRTC, but no GPU and no driver.

// The source of every form of kernel, and of every elementwise op, for one dtype.
std::vector<std::string> example_sources(DType dtype);
// A cubin for an architecture such as 90. Throws with NVRTC's log.
std::string compile(const std::string& source, int architecture);

}  // namespace frazil::tensor::cuda
