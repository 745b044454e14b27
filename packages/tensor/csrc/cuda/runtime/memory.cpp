// Allocates GPU buffers, and tracks which streams read and write each.
#include "cuda/runtime/memory.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "kernel/recording.h"

namespace frazil::tensor::cuda {
namespace {

constexpr size_t kMaxLentBytes = size_t{256} << 20;
constexpr size_t kRoomForLibraries = size_t{1} << 30;

bool wants_exact_allocations() {
  const char* setting = std::getenv("FRAZIL_EXACT_ALLOCATIONS");
  return setting && std::string_view(setting) == "1";
}

std::string gibibytes(size_t bytes) {
  char text[32];
  std::snprintf(text, sizeof text, "%.3f GiB", static_cast<double>(bytes) / (1 << 30));
  return text;
}

}  // namespace

struct Memory::Tracked : Buffer {
  explicit Tracked(Memory& memory)
      : memory(memory), writer(memory.queue_.current()), users(StreamSet{1} << writer) {}

  Memory& memory;
  int writer;       // the stream of the last write
  StreamSet users;  // it, and the streams that have waited for that write
};

struct Memory::Pooled : Tracked {
  using Tracked::Tracked;
  ~Pooled() override {
    if (data && !is_forked_child()) memory.free(*this);
  }

  const int home = writer;  // the stream whose pool it came from
};

struct Memory::Borrowed : Tracked {
  using Tracked::Tracked;
  ~Borrowed() override {
    if (is_forked_child()) return;
    Queue& queue = memory.queue_;
    {
      const Queue::Lock lock(queue);
      queue.drain();
    }
    // The owner may reuse the memory at once, on a stream of its own.
    const ContextScope scope(queue.context());
    for (StreamSet rest = users; rest; rest &= rest - 1) {
      cudaStreamSynchronize(queue.handle(__builtin_ctzll(rest)));
    }
    if (release) release();
  }

  std::function<void()> release;
};

struct Memory::Supplied : Tracked {
  using Tracked::Tracked;
  ~Supplied() override {
    if (owner.use_count() == 0 || is_forked_child()) return;
    // The owner may reuse the memory at once, on the home stream.
    Queue& queue = memory.queue_;
    const Queue::Lock lock(queue);
    try {
      queue.order(queue.handle(home), users);
    } catch (const std::runtime_error&) {
      // The context is broken or the process is ending.
    }
    queue.drain();
  }

  const int home = writer;
  std::shared_ptr<void> owner;
};

void refuse_stand_in(const void* address) {
  if (reinterpret_cast<int64_t>(address) & kStandInBit) throw NotRecordable();
}

size_t free_bytes() {
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  return free;
}

Memory::Memory(Queue& queue)
    : queue_(queue),
      pool_({[this](size_t bytes) { return acquire(bytes); },
             [this](void* segment) { release(segment); }},
            wants_exact_allocations()) {}

void* Memory::acquire(size_t bytes) {
  void* segment = nullptr;
  const cudaError_t status = cudaMalloc(&segment, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "allocating GPU memory");
  return segment;
}

void Memory::release(void* segment) {
  queue_.drain();
  queue_.wait_for_all();
  cudaFree(segment);
}

void Memory::release_arena(int stream) {
  if (arenas_[stream].data) release(arenas_[stream].data);
  arenas_[stream] = {};
}

Memory::Supplier*& Memory::supplier() const {
  thread_local Supplier* by_device[kMaxDevices];
  return by_device[queue_.device()];
}

std::shared_ptr<Buffer> Memory::wrap(std::shared_ptr<void> data, size_t bytes) {
  auto buffer = std::make_shared<Supplied>(*this);
  buffer->data = data.get();
  buffer->bytes = bytes;
  buffer->owner = std::move(data);
  return buffer;
}

char* Memory::arena(size_t bytes) {
  if (Supplier* other = supplier()) {
    if (!other->arena || other->arena->bytes < bytes) {
      other->arena = nullptr;
      other->arena = allocate(bytes);
    }
    return static_cast<char*>(other->arena->data);
  }
  Arena& arena = arenas_[queue_.current()];
  if (bytes > arena.bytes) {
    // Growing waits for the GPU, so one that keeps growing leaves room.
    size_t size = std::max(bytes, arena.bytes + arena.bytes / 8);
    release_arena(queue_.current());
    void* data = acquire(size);
    if (!data) {
      empty_cache();
      data = acquire(size = bytes);
    }
    if (!data) out_of_memory(bytes);
    arena = {data, size};
  }
  peak_with_arena_ = std::max(peak_with_arena_, pool_.allocated_bytes() + bytes);
  return static_cast<char*>(arena.data);
}

std::shared_ptr<Buffer> Memory::allocate(size_t bytes) {
  if (const Supplier* other = supplier(); other && bytes != 0) {
    return wrap(other->allocate(bytes), bytes);
  }
  auto buffer = std::make_shared<Pooled>(*this);
  if (bytes == 0) return buffer;
  if (lent_bytes_ > kMaxLentBytes) reclaim_lent();
  buffer->data = pool_.allocate(bytes, buffer->home);
  if (!buffer->data) {
    empty_cache();
    buffer->data = pool_.allocate(bytes, buffer->home);
  }
  if (!buffer->data) out_of_memory(bytes);
  buffer->bytes = bytes;
  return buffer;
}

void Memory::make_room_for_libraries() {
  empty_cache();
  // Were all that is dropped next kept for reuse, no library could start or load a kernel.
  pool_.owe(kRoomForLibraries - std::min(free_bytes(), kRoomForLibraries));
}

void Memory::out_of_memory(size_t bytes) {
  make_room_for_libraries();
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  throw OutOfMemory("out of memory on cuda:" + std::to_string(queue_.device()) + ": " +
                    gibibytes(bytes) + " was asked for; of " + gibibytes(total) + ", " +
                    gibibytes(pool_.allocated_bytes()) + " is in tensors and " + gibibytes(free) +
                    " is free. Use a smaller batch or dtype, drop tensors that are no longer "
                    "needed, or recompute activations with checkpoint");
}

std::shared_ptr<Buffer> Memory::borrow(void* data, size_t bytes, std::function<void()> release) {
  auto buffer = std::make_shared<Borrowed>(*this);
  buffer->data = data;
  buffer->bytes = bytes;
  buffer->shared = true;
  buffer->release = std::move(release);
  return buffer;
}

void Memory::free(const Pooled& buffer) {
  const Queue::Lock lock(queue_);
  if (buffer.shared) {
    lent_.push_back(buffer.data);
    lent_bytes_ += pool_.block_bytes(buffer.bytes);
    return;
  }
  try {
    queue_.order(queue_.handle(buffer.home), buffer.users);
  } catch (const std::runtime_error&) {
    return;  // The context is broken or the process is ending; the block is never reused.
  }
  pool_.free(buffer.data);
}

void Memory::reclaim_lent() {
  if (lent_.empty()) return;
  queue_.drain();
  check(cudaDeviceSynchronize(), "waiting for the GPU");
  for (void* block : lent_) pool_.free(block);
  lent_.clear();
  lent_bytes_ = 0;
}

void Memory::will_read(Buffer* buffer) {
  if (!buffer) return;
  refuse_stand_in(buffer->data);
  auto& tracked = static_cast<Tracked&>(*buffer);
  const int stream = queue_.current();
  if (tracked.users >> stream & 1) return;
  queue_.order(queue_.handle(stream), StreamSet{1} << tracked.writer);
  tracked.users |= StreamSet{1} << stream;
}

void Memory::will_write(Buffer* buffer) {
  if (!buffer) return;
  refuse_stand_in(buffer->data);
  auto& tracked = static_cast<Tracked&>(*buffer);
  const int stream = queue_.current();
  queue_.order(queue_.handle(stream), tracked.users);
  tracked.writer = stream;
  tracked.users = StreamSet{1} << stream;
}

MemoryStatistics Memory::statistics() const {
  size_t reserved = pool_.reserved_bytes();
  for (const Arena& arena : arenas_) reserved += arena.bytes;
  return {pool_.allocated_bytes() - lent_bytes_, std::max(pool_.peak_bytes(), peak_with_arena_),
          reserved};
}

void Memory::reset_peak() {
  reclaim_lent();
  pool_.reset_peak();
  peak_with_arena_ = 0;
}

void Memory::empty_cache() {
  reclaim_lent();
  pool_.trim();
  for (int stream = 0; stream < kMaxStreams; ++stream) release_arena(stream);
}

}  // namespace frazil::tensor::cuda
