// The back end that runs kernels on one GPU as they are given, and manages its streams.
#pragma once

#include "cuda/runtime/dispatcher.h"

namespace frazil::tensor::cuda {

class GpuBackend final : public Dispatcher, public Runtime {
 public:
  explicit GpuBackend(DeviceContext& context)
      : Dispatcher(context, false, false), queue_(context.queue), memory_(context.memory) {}

  std::shared_ptr<Buffer> allocate_bytes(size_t bytes) override;
  void upload(void* device, const void* host, size_t bytes) override;
  void download(void* host, const void* device, size_t bytes) override;
  void flush() override;
  void synchronize() override;
  void submit(Command command) override;
  void factor(const linalg::Factoring& work) override;
  void substitute(const linalg::Substitution& work) override;
  void fourier(linalg::Direction direction, const Shape& lengths, const View& input,
               const View& output) override;
  std::unique_ptr<Recorder> make_recorder(const RecorderSettings& settings) override;

  int new_stream() override;
  int current_stream() override { return queue_.current(); }
  void set_current_stream(int stream) override;
  uintptr_t stream_handle(int stream) override;
  void synchronize_stream(int stream) override;
  void wait_stream(int waiter, int other) override;
  MemoryStatistics memory_statistics() override;
  void reset_peak_memory() override;
  void empty_cache() override;
  std::shared_ptr<Buffer> borrow(void* data, size_t bytes, std::function<void()> release) override;
  void lend(Buffer& buffer, uintptr_t consumer_stream) override;
  std::unique_ptr<Visit> visit(uintptr_t stream, Allocator allocate) override;
  void call_library(const std::vector<const View*>& reads, const std::vector<const View*>& writes,
                    const std::function<void(uintptr_t stream)>& work) override;

 private:
  // Waits for these streams, then throws if a kernel met a bad index.
  void wait_for(StreamSet streams);
  cudaStream_t existing_stream(int stream) const;

  Queue& queue_;
  Memory& memory_;
};

}  // namespace frazil::tensor::cuda
