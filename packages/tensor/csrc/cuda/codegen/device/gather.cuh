// The Gather kernel. Operands: the output, the indices, and the source, which the loop does not
// move along the indexed axis. A thread's lanes share one index.
//
// Settings: Elements, the loop; Element, any type of the right size; kUnroll, the pieces that a
// thread takes.

struct Arguments {
  Operands operands;
  Elements loop;
  i64 extent, source_stride;
  i64 filler;  // the byte that fills an element whose index is bad
  Fault* fault;
};

extern "C" __global__ void __launch_bounds__(kThreads) gather(const __grid_constant__ Arguments p) {
  const auto start = [](int u) {
    return ((I(blockIdx.x) * kUnroll + u) * kThreads + I(threadIdx.x)) * kWidth;
  };
  const I count = p.loop.count;
  if (start(0) >= count) return;
  Offsets at[kUnroll];
  i64 given[kUnroll];
  Lanes<Element, kWidth> values[kUnroll];
  await_earlier_kernels();
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    at[u] = p.loop.find(min(start(u), count - kWidth));
    given[u] = *p.operands.pointer<i64>(1, at[u]);
  }
  const auto index = [&](int u) { return given[u] < 0 ? given[u] + p.extent : given[u]; };
  const auto is_valid = [&](int u) { return u64(index(u)) < u64(p.extent); };
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    const I shift = is_valid(u) ? I(index(u)) * I(p.source_stride) : 0;
    values[u] = p.operands.load<Element, 2, kWidth>(at[u], shift);
  }
  issue_loads();
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (!is_valid(u)) {
      *p.fault = {given[u], p.extent};
      memset(values + u, int(p.filler), sizeof values[u]);
    }
    if (start(u) < count) p.operands.store<0>(at[u], values[u]);
  }
}
