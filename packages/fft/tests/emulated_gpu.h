// Stands in for codegen/device/gpu.cuh, so that a host compiler can build the CUDA kernels.
// A block's threads are coroutines, which change over at barriers. Blocks run one at a time
// and the last first, since a GPU promises no order.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)

static struct {
  unsigned x;
} threadIdx, blockIdx, blockDim;
static ucontext_t scheduler, contexts[1024];
static bool has_returned[1024], failed, backwards;
static char* shared_memory;
static void (*body)();

static unsigned fresh_thread_index() { return threadIdx.x; }
static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }

template <int, bool, class C>
C load(const C* cell) {
  failed |= uintptr_t(cell) % sizeof(C) != 0;
  return *cell;
}
template <class C>
C load_root(const C* cell) {
  return *cell;
}
template <int, class T>
T load_real(const T* cell) {
  return *cell;
}
template <int, class C>
void store(C* cell, C value) {
  failed |= uintptr_t(cell) % sizeof(C) != 0;
  *cell = value;
}
template <class T>
T reciprocal(T x) {
  return 1 / x;
}
static unsigned take_ticket(unsigned* counter) {
  backwards = !backwards;
  return (*counter)++;
}
static void signal(unsigned* counter) { ++*counter; }
// Nothing that comes later may be waited for.
static void wait_for(const unsigned* counter, unsigned count) { failed |= *counter != count; }

static void run_thread() {
  body();
  has_returned[threadIdx.x] = true;
}

// False after a misaligned access, a barrier that some threads miss, a wait that would not end, or
// a write beyond the shared memory. Every other block or ticket runs its threads backwards, so that
// a missing barrier gives wrong values.
static bool launch(void (*kernel)(), unsigned blocks, unsigned threads, unsigned shared_bytes) {
  constexpr size_t kStack = 64 << 10, kGuard = 4096;
  static char* stacks = static_cast<char*>(malloc(1024 * kStack));
  shared_memory = static_cast<char*>(malloc(shared_bytes + kGuard));
  body = kernel, failed = false, blockDim.x = threads;
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
    backwards = blockIdx.x % 2 == 0;
    memset(shared_memory, 0xff, shared_bytes + kGuard);
    for (unsigned thread = 0; thread < threads; ++thread) {
      getcontext(&contexts[thread]);
      contexts[thread].uc_stack = {stacks + thread * kStack, 0, kStack};
      contexts[thread].uc_link = &scheduler;
      makecontext(&contexts[thread], run_thread, 0);
      has_returned[thread] = false;
    }
    for (unsigned returned = 0; returned == 0;) {
      const bool reversed = backwards;
      for (unsigned turn = 0; turn < threads; ++turn) {
        threadIdx.x = reversed ? threads - 1 - turn : turn;
        swapcontext(&scheduler, &contexts[threadIdx.x]);
        returned += has_returned[threadIdx.x];
      }
      failed |= returned != 0 && returned != threads;
    }
    for (size_t at = 0; at < kGuard; ++at) failed |= shared_memory[shared_bytes + at] != char(0xff);
  }
  free(shared_memory);
  return !failed;
}
