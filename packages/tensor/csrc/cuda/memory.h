// A GPU's memory, kept safe across streams.
#pragma once

#include "cuda/block_pool.h"
#include "cuda/queue.h"
#include "cuda/runtime.h"

namespace frazil::tensor::cuda {

// All methods need the queue's turn. Buffers take it themselves when they are destroyed.
class Memory {
 public:
  explicit Memory(Queue& queue);

  std::shared_ptr<Buffer> allocate(size_t bytes);
  std::shared_ptr<Buffer> borrow(void* data, size_t bytes, std::function<void()> release);

  // Each comes before work on the current stream that uses a buffer made here, and makes that
  // stream wait for any other that it would race with.
  void will_read(Buffer* buffer);
  void will_write(Buffer* buffer);

  MemoryStatistics statistics() const;
  void reset_peak();
  void empty_cache();

 private:
  struct Tracked;
  struct Pooled;
  struct Borrowed;

  void free(const Pooled& buffer);
  void reclaim_lent();
  [[noreturn]] void out_of_memory(size_t bytes) const;

  Queue& queue_;
  BlockPool pool_;
  // Blocks that another library has seen and let go. Its streams are unknown and may still be
  // reading them, so they are reused only after the whole device has been waited for.
  std::vector<void*> lent_;
  size_t lent_bytes_ = 0;
};

}  // namespace frazil::tensor::cuda
