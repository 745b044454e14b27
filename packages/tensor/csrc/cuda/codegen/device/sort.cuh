// A merge sort of (key, position) pairs.
//
// The first launch sorts runs of up to kTile pairs in shared memory, and each later one merges
// neighbouring runs. The launch that has no `to` writes the positions to the output.
//
// Settings: those of keys.cuh; kItems, the pairs that a thread has, a power of two.

constexpr int kTile = kItems * kThreads;

struct Arguments : Sorting {
  i64 run;  // a power of two: the length of the runs to make, or of those in `from`
  const Pair* from;
  Pair* to;
};

// A gap after each thread's pairs puts those of its neighbours in other banks.
struct Tile {
  Pair pairs[kTile + kThreads + 1];

  Pair& operator[](unsigned i) { return pairs[i + i / kItems]; }
};

inline void emit(const Arguments& p, i64 line, i64 j, Pair pair) {
  if (p.to) {
    p.to[line * p.length + j] = pair;
  } else if (j < p.needed) {
    p.output(line)[j * p.output_stride] = pair.position;
  }
}

// Merges the sorted pairs from `begin` to `middle` with those from there to `end`, in place. A
// thread finds where its own part of the result starts in each, and takes kItems from there.
inline void merge_in_tile(Tile& tile, int begin, int middle, int end) {
  const int first = threadIdx.x * kItems, before = min(first, end) - begin;
  int left = max(begin, begin + before - (end - middle));
  for (int high = min(begin + before, middle); left < high;) {
    const int i = (left + high) / 2;
    if (tile[i] < tile[middle + before - 1 - (i - begin)]) {
      left = i + 1;
    } else {
      high = i;
    }
  }
  int right = middle + before - (left - begin);
  Pair items[kItems], a = tile[left], b = tile[right];
#pragma unroll
  for (Pair& item : items) {
    const bool take_left = right >= end || (left < middle && a < b);
    item = take_left ? a : b;
    left += take_left;
    right += !take_left;
    const Pair next = tile[min(take_left ? left : right, kTile)];
    a = take_left ? next : a;
    b = take_left ? b : next;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) tile[first + i] = items[i];
  __syncthreads();
}

// Sorts each thread's pairs by a bitonic network, in runs of no more than `run`.
inline void sort_items(Tile& tile, int run) {
  Pair items[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) items[i] = tile[threadIdx.x * kItems + i];
#pragma unroll
  for (int size = 2; size <= kItems; size *= 2) {
    if (size > run) continue;
#pragma unroll
    for (int distance = size / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const int partner = i ^ (distance == size / 2 ? size - 1 : distance);
        if (partner < i) continue;
        const Pair a = items[i], b = items[partner];
        items[i] = b < a ? b : a;
        items[partner] = b < a ? a : b;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) tile[threadIdx.x * kItems + i] = items[i];
}

// Short lines share a tile, and the padding of a run sorts to its end.
inline void make_runs(const Arguments& p, Tile& tile) {
  const int run = p.run, bits = __ffs(run) - 1;
  const unsigned runs_a_line = (p.length + kTile - 1) / kTile;
  const auto for_each_slot = [&](auto visit) {
#pragma unroll 4
    for (int i = 0; i < kItems; ++i) {
      const int slot = i * kThreads + threadIdx.x;
      const i64 line = i64(blockIdx.x / runs_a_line) * (kTile >> bits) + (slot >> bits);
      const i64 j = i64(blockIdx.x % runs_a_line) * kTile + (slot & (run - 1));
      visit(tile[slot], line, j, line < p.lines.count && j < p.length);
    }
  };
  for_each_slot([&](Pair& pair, i64 line, i64 j, bool inside) {
    const Key key = p.key(p.input(inside ? line : 0)[inside ? j * p.input_stride : 0]);
    pair = {I(j), inside ? key : ~Key(0)};
  });
  __syncthreads();
  sort_items(tile, run);
  __syncthreads();
#pragma unroll 1
  for (int size = kItems; size < run; size *= 2) {
    const int begin = int(threadIdx.x * kItems) & -(2 * size);
    merge_in_tile(tile, begin, begin + size, begin + 2 * size);
  }
  for_each_slot([&](Pair& pair, i64 line, i64 j, bool inside) {
    if (inside) emit(p, line, j, pair);
  });
}

// How many of the first `count` pairs of two merged runs come from the left one. A warp tries 32
// places at once, since each try waits for memory.
inline I left_share(const Pair* left, I left_size, const Pair* right, I right_size, I count) {
  I low = max(I(0), count - right_size);
  for (I high = min(count, left_size); low < high;) {
    const I gap = (high - low + 31) / 32, i = low + I(threadIdx.x % 32) * gap;
    const int below = __popc(__ballot_sync(~0u, i < high && left[i] < right[count - 1 - i]));
    high = min(high, low + below * gap);
    if (below > 0) low += (below - 1) * gap + 1;
  }
  return low;
}

// A block makes one tile of a merged run, from the pieces of the two halves that belong there.
inline void merge_runs(const Arguments& p, Tile& tile) {
  __shared__ I from_left[2];
  const unsigned tiles_a_line = (p.length + kTile - 1) / kTile;
  const i64 line = blockIdx.x / tiles_a_line, first = i64(blockIdx.x % tiles_a_line) * kTile;
  const i64 start = first & -(2 * p.run);
  const int size = min(i64(kTile), p.length - first);
  const I left_size = min(p.run, p.length - start);
  const I right_size = min(p.run, p.length - start - left_size);
  const Pair* left = p.from + line * p.length + start;
  const Pair* right = left + left_size;
  const I before = first - start;
  if (const int warp = threadIdx.x / 32; warp < 2) {
    const I share = left_share(left, left_size, right, right_size, before + warp * size);
    if (threadIdx.x % 32 == 0) from_left[warp] = share;
  }
  __syncthreads();
  const int split = from_left[1] - from_left[0];
  left += from_left[0];
  right += before - from_left[0] - split;
  Pair items[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int slot = min(int(i * kThreads + threadIdx.x), size - 1);
    items[i] = (slot < split ? left : right)[slot];
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) tile[i * kThreads + threadIdx.x] = items[i];
  __syncthreads();
  merge_in_tile(tile, 0, split, size);
#pragma unroll 4
  for (int slot = threadIdx.x; slot < size; slot += kThreads) {
    emit(p, line, first + slot, tile[slot]);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) sort(const __grid_constant__ Arguments p) {
  __shared__ Tile tile;
  await_earlier_kernels();
  if (p.from) {
    merge_runs(p, tile);
  } else {
    make_runs(p, tile);
  }
}
