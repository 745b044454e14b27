// Finds the runs of equal indices for scatter.cuh, once for each distinct line of indices. kKeys
// are the indices counted from the start, and kOrder sorts them. All but kIndices are row-major.
//
// The loop moves no operand along the indexed axis except kPosition, which counts along it.
// Settings: Elements, the loop; Key.

enum { kIndices, kKeys, kOrder, kRuns, kPosition };

struct Arguments {
  Operands operands;
  Elements loop;
  i64 index_stride, stride;  // along the indexed axis
  i64 length, extent, chunk;
};

extern "C" __global__ void __launch_bounds__(kThreads) runs(const __grid_constant__ Arguments p) {
  if (thread_number() >= p.loop.count) return;
  const Offsets at = p.loop.find(I(thread_number()));
  const I j = p.operands.counter(kPosition, at, 0), length = p.length, stride = p.stride;
  const auto source = [&](I n) { return I(p.operands.pointer<i64>(kOrder, at)[n * stride]); };
  const auto key_at = [&](I n) { return p.operands.pointer<Key>(kKeys, at)[source(n) * stride]; };
  await_earlier_kernels();

  const Key key = key_at(j), before = key_at(max(j - 1, I(0)));
  const Key after = key_at(min(j + 1, length - 1));
  const I chunk_end = min(length, (j | I(p.chunk - 1)) + 1);
  const bool heads = j == 0 || before != key, leads = heads || (j & I(p.chunk - 1)) == 0;
  I end = j + 1;
  for (I high = leads && after == key ? chunk_end : end; end < high;) {
    const I middle = end + (high - end) / 2;
    if (key_at(middle) == key) {
      end = middle + 1;
    } else {
      high = middle;
    }
  }
  const bool spills = leads && end == chunk_end && end < length && key_at(end) == key;
  const i64 index =
      key < p.extent ? key : p.operands.pointer<i64>(kIndices, at)[source(j) * p.index_stride];
  p.operands.pointer<Run>(kRuns, at)[j * stride] = {
      index, unsigned(source(j)), unsigned(u64(source(j)) >> 32), unsigned(end - j), heads, spills};
}
