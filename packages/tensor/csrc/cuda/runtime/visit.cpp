// Runs a thread's work on another library's stream, and in memory from its allocator.
#include <utility>

#include "cuda/runtime/gpu.h"
#include "cuda/runtime/utility_kernels.h"

namespace frazil::tensor::cuda {
namespace {

class StreamVisit final : public Visit {
 public:
  StreamVisit(Dispatcher& backend, cudaStream_t stream, Allocator allocate)
      : backend_(backend), context_(backend.context), supplier_{std::move(allocate), nullptr} {
    const Queue::Lock lock(context_.queue);
    stream_ = context_.queue.adopt(stream);
    outer_stream_ = std::exchange(context_.queue.current(), stream_);
    outer_supplier_ = std::exchange(context_.memory.supplier(), &supplier_);
  }

  ~StreamVisit() override {
    const Queue::Lock lock(context_.queue);
    context_.queue.drain();
    supplier_.arena = nullptr;
    context_.memory.supplier() = outer_supplier_;
    context_.queue.current() = outer_stream_;
    context_.queue.disown(stream_);
  }

  std::shared_ptr<Buffer> wrap(std::shared_ptr<void> data, size_t bytes) override {
    return context_.memory.wrap(std::move(data), bytes);
  }

  void finish() override {
    const Queue::Lock lock(context_.queue);
    if (const StreamSet own = StreamSet{1} << stream_; context_.faults.unchecked & own) {
      context_.faults.unchecked &= ~own;
      Command command(utility_kernel(context_, UtilityKernel::AssertNoFault));
      command.words.push_back(context_.faults.address());
      backend_.submit(std::move(command));
    }
    context_.queue.flush();
  }

 private:
  Dispatcher& backend_;
  DeviceContext& context_;
  Memory::Supplier supplier_;
  Memory::Supplier* outer_supplier_;
  int stream_, outer_stream_;
};

}  // namespace

std::unique_ptr<Visit> GpuBackend::visit(uintptr_t stream, Allocator allocate) {
  return std::make_unique<StreamVisit>(*this, reinterpret_cast<cudaStream_t>(stream),
                                       std::move(allocate));
}

}  // namespace frazil::tensor::cuda
