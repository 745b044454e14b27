// A Scatter that adds integers of 32 or 64 bits. Their sum is the same in any order, so atomics
// serve and nothing is sorted. Each block first adds up a small target by itself.
//
// The loop does not move the target along the indexed axis. Settings: Elements, the loop; Element,
// the unsigned type of the right size; kLocal, for a small target; kMaySkip, as in scatter.cuh.

enum { kUpdates, kTarget, kIndices, kSkip };

struct Arguments {
  Operands operands;
  Elements loop;
  i64 extent, target_stride, target_size;
  Fault* fault;
};

extern __shared__ Element local[];

// Shared memory has fast atomics for 32 bits only.
inline void add_locally(Element* total, Element value) {
  unsigned* words = reinterpret_cast<unsigned*>(total);
  const unsigned low = unsigned(value), old = atomicAdd(words, low);
  if constexpr (sizeof(Element) == 8) {
    const unsigned high = unsigned(u64(value) >> 32) + (old + low < old);
    if (high) atomicAdd(words + 1, high);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) tally(const __grid_constant__ Arguments p) {
  await_earlier_kernels();
  if (kMaySkip && *p.operands.pointer<bool>(kSkip, {})) return;
  Element* target = p.operands.pointer<Element>(kTarget, {});
  if constexpr (kLocal) {
    for (int i = threadIdx.x; i < p.target_size; i += kThreads) local[i] = 0;
    __syncthreads();
  }
#pragma unroll 4
  for (i64 n = thread_number(); n < p.loop.count; n += i64(gridDim.x) * kThreads) {
    const Offsets at = p.loop.find(I(n));
    const i64 given = *p.operands.pointer<i64>(kIndices, at);
    const i64 index = given < 0 ? given + p.extent : given;
    const Element value = *p.operands.pointer<Element>(kUpdates, at);
    const i64 place = at.of[layout_of(kTarget)] + index * p.target_stride;
    if (u64(index) >= u64(p.extent)) {
      *p.fault = {given, p.extent};
    } else if (value != 0 && kLocal) {
      add_locally(local + place, value);
    } else if (value != 0) {
      atomicAdd(target + place, value);
    }
  }
  if constexpr (kLocal) {
    __syncthreads();
    for (int i = threadIdx.x; i < p.target_size; i += kThreads) {
      if (local[i] != 0) atomicAdd(target + i, local[i]);
    }
  }
}
