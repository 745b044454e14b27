// Finds the first few positions of a sort, as for top_k. A warp reads a chunk of a line, and keeps
// the best pairs so far in order in its registers; few of the later ones get among them. A line of
// several chunks leaves each one's best in `to`, and the next launch selects among those.
//
// Settings: those of keys.cuh; kSlots, the best pairs that a lane keeps; kItems, the loads that it
// has in flight.

struct Arguments : Sorting {
  i64 count;          // of a line's candidates: its length, or its pairs in `from`
  i64 chunk, chunks;  // a warp's share of those, and how many shares there are
  const Pair* from;
  Pair* to;
};

inline Pair pair_of_lane(Pair pair, int lane) {
  return {__shfl_sync(~0u, pair.position, lane), __shfl_sync(~0u, pair.key, lane)};
}

// Moves the pairs that come after `pair` up by one, to make room for it.
__forceinline__ void insert(Pair (&best)[kSlots], Pair pair) {
  const Pair below = pair_of_lane(best[kSlots - 1], (lane_number() + 31) % 32);
#pragma unroll
  for (int s = kSlots - 1; s >= 0; --s) {
    const Pair previous = s > 0 ? best[s - (s > 0)] : lane_number() > 0 ? below : pair;
    if (pair < best[s]) best[s] = pair < previous ? previous : pair;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) select(const __grid_constant__ Arguments p) {
  const i64 warp = thread_number() / 32, line = warp / p.chunks;
  if (line >= p.lines.count) return;
  const I begin = (warp - line * p.chunks) * p.chunk, end = min(begin + p.chunk, p.count);
  const Element* input = p.input(line);
  const int last = p.needed - 1;
  const Pair none{greatest<I>(), ~Key(0)};
  Pair best[kSlots], bar = none;
#pragma unroll
  for (Pair& pair : best) pair = none;
  await_earlier_kernels();

#pragma unroll 1
  for (I tile = begin; tile < end; tile += 32 * kItems) {
    Pair pairs[kItems];
    const auto place = [&](int i) { return min(tile + 32 * i + lane_number(), end - 1); };
    if (p.from) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) pairs[i] = p.from[line * p.count + place(i)];
    } else {
      Element given[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i) given[i] = input[place(i) * I(p.input_stride)];
      issue_loads();
#pragma unroll
      for (int i = 0; i < kItems; ++i) pairs[i] = {place(i), p.key(given[i])};
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const bool inside = tile + 32 * i + lane_number() < end;
      unsigned better = __ballot_sync(~0u, inside && pairs[i] < bar);
      while (better) {
        insert(best, pair_of_lane(pairs[i], __ffs(better) - 1));
        bar = pair_of_lane(last % kSlots ? best[kSlots - 1] : best[0], last / kSlots);
        better &= (better - 1) & __ballot_sync(~0u, pairs[i] < bar);
      }
    }
  }
  static_assert(kSlots <= 2);
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
    const int rank = lane_number() * kSlots + s;
    if (rank > last) continue;
    if (p.to) {
      p.to[warp * p.needed + rank] = best[s];
    } else {
      p.output(line)[rank * I(p.output_stride)] = best[s].position;
    }
  }
}
