// Keeps each thread's freed small blocks for its next `new`. An operation on a small tensor makes
// dozens of shapes, nodes and lists, and would spend over a third of its time in malloc.
//
// The linker sends this module's own calls here (see CMakeLists.txt). Every block comes from the
// process's operator new with exactly the size asked for, so any library may free it as usual.
#ifdef FRAZIL_WRAPS_NEW

#include <cstddef>

// operator new(size_t) and operator delete(void*, size_t).
extern "C" void* __real__Znwm(size_t bytes);
extern "C" void __real__ZdlPvm(void* block, size_t bytes) noexcept;

namespace {

constexpr size_t kStep = sizeof(void*), kLargest = 1024;
constexpr size_t kMostHeld = 256 << 10;  // In bytes, for each thread.

// It has no destructor, so it can be used while the thread's other objects are destroyed.
struct FreeLists {
  struct Block {
    Block* next;
  };

  void release_all() {
    for (size_t i = 1; i <= kLargest / kStep; ++i) {
      while (Block* block = first[i]) {
        first[i] = block->next;
        __real__ZdlPvm(block, i * kStep);
      }
    }
  }

  size_t room;
  bool is_closed;
  Block* first[kLargest / kStep + 1];  // By size.
};
thread_local FreeLists lists;

bool is_kept(size_t bytes) { return bytes - 1 < kLargest && bytes % kStep == 0; }

// Starts afresh, so that sizes which are no longer used do not keep the room.
__attribute__((noinline)) void make_room() {
  struct Closer {
    ~Closer() { lists.release_all(), lists.room = 0, lists.is_closed = true; }
  };
  if (lists.is_closed) return;
  thread_local Closer closer;
  lists.release_all();
  lists.room = kMostHeld;
}

}  // namespace

extern "C" void* __wrap__Znwm(size_t bytes) {
  if (is_kept(bytes)) {
    FreeLists& own = lists;
    if (FreeLists::Block* block = own.first[bytes / kStep]) {
      own.first[bytes / kStep] = block->next;
      own.room += bytes;
      return block;
    }
  }
  return __real__Znwm(bytes);
}

extern "C" void __wrap__ZdlPvm(void* block, size_t bytes) noexcept {
  if (block && is_kept(bytes)) {
    FreeLists& own = lists;
    if (own.room >= bytes) {
      own.room -= bytes;
      auto* const freed = static_cast<FreeLists::Block*>(block);
      freed->next = own.first[bytes / kStep];
      own.first[bytes / kStep] = freed;
      return;
    }
    make_room();
  }
  __real__ZdlPvm(block, bytes);
}

#endif
