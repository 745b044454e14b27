// A radix sort of long lines, a byte at a time from the lowest. Each pass takes three launches:
// blocks count the digits in their chunks, the counts are summed, and the blocks deal their keys
// and positions out. No block waits for another.
//
// Integers are sorted by their distance from the least, which a first launch finds. Passes over
// bytes that are then zero in all keys return at once.
//
// Settings: those of keys.cuh; kPhase; kItems, the keys that a thread takes at once; kRanged, for
// integers; kLowBits, the bits of a key that a narrow float does not fill; kResident, the blocks
// that must fit on a processor.

enum { kMeasure, kCount, kSum, kDeal };
constexpr int kDigits = 256, kTile = kItems * kThreads;
static_assert(kDigits == kThreads && sizeof(I) == 4);

struct Arguments : Sorting {
  i64 chunk, chunks;  // a block's share of a line, and how many of those a line has
  Key* keys[2];       // written by the even passes, and by the odd
  int* positions[2];
  int* counts;  // by line, digit and chunk; once summed, those of the chunks before
  int* totals;  // by line and digit
  u64* range;   // the greatest key's complement is the least: {max(~key), max(key)}
  i64 passes, pass;
};

// A block's chunk in one pass.
struct Chunk {
  const Arguments& p;
  int line, number, begin, end, passes;
  Key least = 0;

  explicit Chunk(const Arguments& p) : p(p), passes(p.passes) {
    line = blockIdx.x / unsigned(p.chunks);
    number = blockIdx.x % unsigned(p.chunks);
    begin = number * int(p.chunk);
    end = min(begin + int(p.chunk), int(p.length));
    if constexpr (kRanged && kPhase != kMeasure) {
      least = ~Key(p.range[0]);
      passes = (71 - __clzll((p.range[1] - least) | 1)) / 8;
    }
  }

  int digit(Key key) const { return unsigned(key >> 8 * int(p.pass)) % kDigits; }
  i64 slot_of(int digit) const { return (i64(line) * kDigits + digit) * p.chunks + number; }

  // Each warp has a stretch of the tile, and takes 32 neighbours at a time.
  static int place(int tile, int i) {
    return tile + (warp_number() * kItems + i) * 32 + lane_number();
  }

  // Keys past the end are the greatest, and so stay at the end.
  __forceinline__ void load(int tile, Key (&keys)[kItems]) const {
    if (p.pass == 0) {
      const Element* input = p.input(line);
      Element given[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        given[i] = input[min(place(tile, i), end - 1) * int(p.input_stride)];
      issue_loads();
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        keys[i] = place(tile, i) < end ? (p.key(given[i]) >> kLowBits) - least : ~Key(0);
      }
    } else {
      const Key* from = p.keys[~p.pass & 1] + line * p.length + place(tile, 0);
#pragma unroll
      for (int i = 0; i < kItems; ++i) keys[i] = place(tile, i) < end ? from[32 * i] : ~Key(0);
    }
  }
};

__forceinline__ void measure(const Arguments& p, const Chunk& chunk) {
  Key most[2] = {};
#pragma unroll 1
  for (int tile = chunk.begin; tile < chunk.end; tile += kTile) {
    Key keys[kItems];
    chunk.load(tile, keys);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      most[0] = max(most[0], ~keys[i]);
      if (chunk.place(tile, i) < chunk.end) most[1] = max(most[1], keys[i]);
    }
  }
#pragma unroll
  for (int k = 0; k < 2; ++k) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
      most[k] = max(most[k], __shfl_xor_sync(~0u, most[k], distance));
    }
    if (lane_number() == 0 && most[k] > p.range[k]) atomicMax(p.range + k, u64(most[k]));
  }
}

__forceinline__ void count(const Arguments& p, const Chunk& chunk) {
  __shared__ int counts[kDigits];
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (int tile = chunk.begin; tile < chunk.end; tile += kTile) {
    Key keys[kItems];
    chunk.load(tile, keys);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (chunk.place(tile, i) < chunk.end) atomicAdd(counts + chunk.digit(keys[i]), 1);
    }
  }
  __syncthreads();
  p.counts[chunk.slot_of(threadIdx.x)] = counts[threadIdx.x];
}

// A block has one digit of one line.
__forceinline__ void sum(const Arguments& p) {
  int* counts = p.counts + blockIdx.x * p.chunks;
  const int each = (int(p.chunks) + kThreads - 1) / kThreads;
  const int begin = threadIdx.x * each, end = min(begin + each, int(p.chunks));
  int own = 0;
  for (int i = begin; i < end; ++i) own += counts[i];
  auto [before, total] = block_prefix(own);
  for (int i = begin; i < end; ++i) {
    const int count = counts[i];
    counts[i] = before;
    before += count;
  }
  if (threadIdx.x == 0) p.totals[blockIdx.x] = total;
}

// A tile is first sorted in shared memory, so that keys with one digit are written together.
__forceinline__ void deal(const Arguments& p, const Chunk& chunk) {
  __shared__ Key sorted_keys[kTile];
  __shared__ int sorted_positions[kTile];
  __shared__ int counts[kWarps][kDigits];  // and then where a warp's keys of each digit start
  __shared__ int shifts[kDigits];          // from a place in the tile to one in the line
  int* own = counts[warp_number()];
  const i64 start = chunk.line * p.length;
  // Where the next key goes that has this thread's number as its digit.
  int next = p.counts[chunk.slot_of(threadIdx.x)] +
             block_prefix(p.totals[chunk.line * kDigits + threadIdx.x]).before;
#pragma unroll 1
  for (int tile = chunk.begin; tile < chunk.end; tile += kTile) {
    Key keys[kItems];
    int ranks[kItems], positions[kItems];
    chunk.load(tile, keys);
#pragma unroll
    for (int i = 0; i < kDigits; i += 32) own[i + lane_number()] = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int digit = chunk.digit(keys[i]);
      const unsigned peers = peers_of(digit, 8);
      __syncwarp();
      ranks[i] = own[digit] + __popc(peers & lower_lanes());
      __syncwarp();
      if (peers >> lane_number() == 1) own[digit] = ranks[i] + 1;
    }
    const int* from = p.positions[~p.pass & 1] + start + chunk.place(tile, 0);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int place = chunk.place(tile, i);
      positions[i] = p.pass > 0 && place < chunk.end ? from[32 * i] : place;
    }
    __syncthreads();

    int total = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += counts[warp][threadIdx.x];
    int before = block_prefix(total).before;
    shifts[threadIdx.x] = next - before;
    next += total;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const int count = counts[warp][threadIdx.x];
      counts[warp][threadIdx.x] = before;
      before += count;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int slot = own[chunk.digit(keys[i])] + ranks[i];
      sorted_keys[slot] = keys[i];
      sorted_positions[slot] = positions[i];
    }
    __syncthreads();

    const auto for_each_slot = [&](auto write) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const int slot = i * kThreads + threadIdx.x;
        const int place = shifts[chunk.digit(sorted_keys[slot])] + slot;
        if (slot < chunk.end - tile) write(place, sorted_keys[slot], sorted_positions[slot]);
      }
    };
    if (p.pass + 1 == chunk.passes) {
      i64* output = p.output(chunk.line);
      for_each_slot([&](int place, Key, int position) {
        if (place < int(p.needed)) output[place * int(p.output_stride)] = position;
      });
    } else {
      Key* to_keys = p.keys[p.pass & 1] + start;
      int* to_positions = p.positions[p.pass & 1] + start;
      for_each_slot([&](int place, Key key, int position) {
        to_keys[place] = key;
        to_positions[place] = position;
      });
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    radix(const __grid_constant__ Arguments p) {
  await_earlier_kernels();
  const Chunk chunk(p);
  if (p.pass >= chunk.passes) return;
  if constexpr (kPhase == kMeasure) measure(p, chunk);
  if constexpr (kPhase == kCount) count(p, chunk);
  if constexpr (kPhase == kSum) sum(p);
  if constexpr (kPhase == kDeal) deal(p, chunk);
}
