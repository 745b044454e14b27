// A Scatter whose lines have indices of their own. A warp applies one line's updates in order, 32
// at a time, so nothing is sorted and the bits are always the same. Of the lanes that share an
// index, the first combines their updates and alone writes.
//
// Settings: Lines, the loop; Element; Value, its compute type; Combine; kLocal, if the warp keeps
// its line of the target in shared memory; kMaySkip, as in scatter.cuh.

enum { kUpdates, kTarget, kIndices, kSkip };
constexpr int kItems = 4;  // loads of each operand in flight

struct Arguments {
  Operands operands;
  Lines lines;
  i64 stride[kSkip];  // along the indexed axis
  i64 length, extent, index_bits;
  Fault* fault;
};

extern __shared__ Value local[];

// Returns whether this lane is the first with its index, in which case `value` becomes their total.
__forceinline__ bool combine_peers(unsigned index, bool valid, int bits, Value& value) {
  const unsigned peers = peers_of(index, bits) & __ballot_sync(~0u, valid);
  const bool leads = valid && (peers & lower_lanes()) == 0;
  const Value own = value;
  for (unsigned rest = leads ? peers & (peers - 1) : 0; __any_sync(~0u, rest); rest &= rest - 1) {
    const Value other = from_lane(own, rest ? __ffs(rest) - 1 : 0);
    if (rest) value = Combine<Value>::apply(value, other);
  }
  return leads;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    scatter_lines(const __grid_constant__ Arguments p) {
  if (thread_number() / 32 >= p.lines.count) return;
  const Offsets at = p.lines.find(I(thread_number() / 32));
  const int length = p.length, extent = p.extent;
  const auto target = [&](int j) -> Element& {
    return p.operands.pointer<Element>(kTarget, at)[j * I(p.stride[kTarget])];
  };
  Value* own = local + (kLocal ? warp_number() * extent : 0);
  await_earlier_kernels();
  if (kMaySkip && *p.operands.pointer<bool>(kSkip, {})) return;

  i64 next_indices[kItems];
  Element next_updates[kItems];
  const auto fetch = [&](int tile) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int j = min(tile + 32 * i + lane_number(), length - 1);
      next_indices[i] = p.operands.pointer<i64>(kIndices, at)[j * I(p.stride[kIndices])];
      next_updates[i] = p.operands.pointer<Element>(kUpdates, at)[j * I(p.stride[kUpdates])];
    }
  };
  fetch(0);
  if constexpr (kLocal) {
#pragma unroll 16
    for (int j = lane_number(); j < extent; j += 32) own[j] = convert<Value>(target(j));
  }
#pragma unroll 1
  for (int tile = 0; tile < length; tile += 32 * kItems) {
    int indices[kItems];  // negative where there is nothing to do
    Value values[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const i64 given = next_indices[i], index = given < 0 ? given + extent : given;
      const bool valid = u64(index) < u64(extent);
      if (!valid) *p.fault = {given, extent};
      indices[i] = valid && tile + 32 * i + lane_number() < length ? int(index) : -1;
      values[i] = convert<Value>(next_updates[i]);
    }
    if (tile + 32 * kItems < length) fetch(tile + 32 * kItems);
    issue_loads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (tile + 32 * i >= length) break;
      const int index = indices[i];
      const bool leads = combine_peers(index, index >= 0, p.index_bits, values[i]);
      __syncwarp();
      if (leads && kLocal) {
        own[index] = Combine<Value>::apply(own[index], values[i]);
      } else if (leads) {
        target(index) =
            convert<Element>(Combine<Value>::apply(convert<Value>(target(index)), values[i]));
      }
    }
  }
  if constexpr (kLocal) {
    __syncwarp();
#pragma unroll 8
    for (int j = lane_number(); j < extent; j += 32) target(j) = convert<Element>(own[j]);
  }
}
