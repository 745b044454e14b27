// Sorts long lines of bools, which is also how nonzero elements are found. Each warp has a chunk of
// a line. One launch counts the elements there that come first, and a second writes the positions.
//
// Settings: those of keys.cuh; kItems, the loads that a thread has in flight; kDense, for a stride
// of one.

struct Arguments : Sorting {
  i64 chunk, blocks_a_line;
  I* counts;  // by warp
  i64 writes;
};

// Calls visit(j, first) for each 32 neighbours of a chunk, even those past its end.
template <class Visit>
__forceinline__ void walk(const Arguments& p, const bool* input, I begin, I end, Visit visit) {
  const unsigned char* bytes = reinterpret_cast<const unsigned char*>(input);
  const unsigned first = p.descending;
#pragma unroll 1
  for (I tile = begin + lane_number(); tile - lane_number() < end; tile += 32 * kItems) {
    unsigned given[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const I j = tile + 32 * i;
      given[i] = j < end ? bytes[j * (kDense ? 1 : I(p.input_stride))] : !first;
    }
    issue_loads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) visit(tile + 32 * i, (given[i] != 0) == first);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    partition(const __grid_constant__ Arguments p) {
  const unsigned line = blockIdx.x / unsigned(p.blocks_a_line);
  const int block = blockIdx.x % unsigned(p.blocks_a_line), warps = p.blocks_a_line * kWarps;
  const int warp = block * kWarps + warp_number();
  const I begin = min(warp * p.chunk, p.length), end = min(begin + p.chunk, p.length);
  I* counts = p.counts + i64(line) * warps;
  await_earlier_kernels();
  if (!p.writes) {
    I count = 0;
    walk(p, p.input(line), begin, end, [&](I, bool first) { count += first; });
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
      count += __shfl_xor_sync(~0u, count, distance);
    }
    if (lane_number() == 0) counts[warp] = count;
    return;
  }

  I before = 0, total = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < warps; i += kThreads) {
    total += counts[i];
    if (i < block * kWarps) before += counts[i];
  }
  total = block_prefix(total).total;
  __syncthreads();
  before = block_prefix(before).total;
  for (int i = block * kWarps; i < warp; ++i) before += counts[i];
  i64* output = p.output(line);
  walk(p, p.input(line), begin, end, [&](I j, bool first) {
    const unsigned firsts = __ballot_sync(~0u, first);
    const I rank = before + __popc(firsts & lower_lanes());
    const I place = first ? rank : total + (j - rank);
    if (j < end && place < I(p.needed)) output[place * I(p.output_stride)] = j;
    before += __popc(firsts);
  });
}
