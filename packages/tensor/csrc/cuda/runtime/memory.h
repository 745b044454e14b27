// The GPU's caching allocator, which also orders streams that use the same buffer.
#pragma once

#include "cuda/api.h"
#include "cuda/runtime/block_pool.h"
#include "cuda/runtime/queue.h"

namespace frazil::tensor::cuda {

// A recorder's buffers have addresses with this bit set, which no real one has.
constexpr int64_t kStandInBit = int64_t{1} << 62;
// Throws NotRecordable.
void refuse_stand_in(const void* address);

// What the driver has left on the current GPU. It needs no lock.
size_t free_bytes();

// All methods need Queue::Lock. Buffers take it themselves when they are destroyed.
class Memory {
 public:
  explicit Memory(Queue& queue);

  std::shared_ptr<Buffer> allocate(size_t bytes);
  std::shared_ptr<Buffer> borrow(void* data, size_t bytes, std::function<void()> release);

  // While a thread has one, its buffers and its arena come from another library.
  struct Supplier {
    Allocator allocate;
    std::shared_ptr<Buffer> arena;
  };
  Supplier*& supplier() const;  // This thread's. It needs no lock.
  // As Visit::wrap.
  std::shared_ptr<Buffer> wrap(std::shared_ptr<void> data, size_t bytes);

  // Each comes before work on the current stream that uses a buffer made here, and makes that
  // stream wait for any other that it would race with.
  void will_read(Buffer* buffer);
  void will_write(Buffer* buffer);

  // Scratch memory for the work that is put on the current stream before the next call of any
  // method. Each stream has one arena, which all recordings share. It moves only when it grows,
  // or has been given up for lack of memory or by empty_cache().
  char* arena(size_t bytes);

  MemoryStatistics statistics() const;
  void reset_peak();
  void empty_cache();
  // Empties the cache, and gives back what is freed next until NVIDIA's libraries have some room.
  void make_room_for_libraries();

 private:
  struct Tracked;
  struct Pooled;
  struct Borrowed;
  struct Supplied;

  void free(const Pooled& buffer);
  void reclaim_lent();
  void* acquire(size_t bytes);
  void release(void* segment);
  void release_arena(int stream);
  [[noreturn]] void out_of_memory(size_t bytes);

  Queue& queue_;
  BlockPool pool_;
  // Blocks that another library has seen and let go. Its streams are unknown and may still be
  // reading them, so they are reused only after the whole device has been waited for.
  std::vector<void*> lent_;
  size_t lent_bytes_ = 0;

  struct Arena {
    void* data = nullptr;
    size_t bytes = 0;
  };
  std::array<Arena, kMaxStreams> arenas_;
  size_t peak_with_arena_ = 0;
};

}  // namespace frazil::tensor::cuda
