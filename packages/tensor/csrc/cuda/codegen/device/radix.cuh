// A radix sort of long lines, a byte at a time from the lowest. Each pass takes three launches:
// blocks count the digits in groups of tiles, the counts are summed, and a block for each tile
// deals its entries out. No block waits for another.
//
// The time goes into writing short stretches for 256 digits. So tiles are large, neighbouring tiles
// are dealt at the same time, and a position lies beside the half of its key that is in use.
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

struct alignas(8) Entry {
  unsigned word;  // of the key: the low one for four passes, and then the high one
  int position;
};

struct Arguments : Sorting {
  i64 tiles, groups;   // of a line
  i64 group_size;      // in tiles
  Entry* entries[2];   // written by the even passes, and by the odd
  unsigned* highs[2];  // the words that wait for the fifth pass
  int* in_group;       // by line, tile and digit: the count in the group's earlier tiles
  int* counts;         // by line, digit and group; once summed, those of the groups before
  int* totals;         // by line and digit
  u64* range;          // max(~key) and max(key)
  i64 passes, pass;
};

extern __shared__ Entry sorted[];  // a tile of them, and then their high words

// What a block needs to know of its line in one pass.
struct Pass {
  const Arguments& p;
  int line, length, passes;
  Key least = 0;

  Pass(const Arguments& p, int line) : p(p), line(line), length(p.length), passes(p.passes) {
    if constexpr (kRanged && kPhase != kMeasure) {
      least = ~Key(p.range[0]);
      passes = (71 - __clzll((p.range[1] - least) | 1)) / 8;
    }
  }

  int digit(Entry entry) const { return (entry.word >> 8 * int(p.pass & 3)) % kDigits; }
  // This thread's number is its digit in these two.
  int& in_group(int tile) const {
    return p.in_group[(line * p.tiles + tile) * kDigits + threadIdx.x];
  }
  int& count(int group) const {
    return p.counts[(i64(line) * kDigits + threadIdx.x) * p.groups + group];
  }

  // Each warp has a stretch of the tile, and takes 32 neighbours at a time.
  static int place(int tile, int i) {
    return tile * kTile + (warp_number() * kItems + i) * 32 + lane_number();
  }

  // Calls visit(i, key) for the input's elements. Past the end, the last one is repeated.
  template <class Visit>
  __forceinline__ void for_each_key(int tile, Visit visit) const {
    const Element* input = p.input(line);
    Element given[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      given[i] = input[min(place(tile, i), length - 1) * int(p.input_stride)];
    }
    issue_loads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) visit(i, Key((p.key(given[i]) >> kLowBits) - least));
  }

  // Entries past the end have the greatest digit, and so stay at the end.
  __forceinline__ void load(int tile, Entry (&entries)[kItems]) const {
    if (p.pass == 0) {
      for_each_key(tile, [&](int i, Key key) {
        entries[i] = {place(tile, i) < length ? unsigned(key) : ~0u, place(tile, i)};
      });
    } else {
      const Entry* from = p.entries[~p.pass & 1] + line * p.length + place(tile, 0);
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        entries[i] = {~0u, 0};
        if (place(tile, i) < length) entries[i] = from[32 * i];
      }
    }
  }
};

__forceinline__ void measure(const Arguments& p, const Pass& pass, int first, int end) {
  Key most[2] = {};
#pragma unroll 1
  for (int tile = first; tile < end; ++tile) {
    pass.for_each_key(tile, [&](int, Key key) {
      most[0] = max(most[0], ~key);
      most[1] = max(most[1], key);
    });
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

// Returns how many entries have this thread's digit.
__forceinline__ int count(const Pass& pass, int first, int end) {
  __shared__ int counts[kDigits];
  counts[threadIdx.x] = 0;
#pragma unroll 1
  for (int tile = first; tile < end; ++tile) {
    Entry entries[kItems];
    pass.load(tile, entries);
    pass.in_group(tile) = counts[threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (pass.place(tile, i) < pass.length) atomicAdd(counts + pass.digit(entries[i]), 1);
    }
    __syncthreads();
  }
  return counts[threadIdx.x];
}

// A block has one digit of one line.
__forceinline__ void sum(const Arguments& p) {
  int* counts = p.counts + blockIdx.x * p.groups;
  const int each = (int(p.groups) + kThreads - 1) / kThreads;
  const int begin = threadIdx.x * each, end = min(begin + each, int(p.groups));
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

// The tile is first sorted in shared memory, so that entries with one digit are written together.
__forceinline__ void deal(const Arguments& p, const Pass& pass, int tile) {
  __shared__ int counts[kWarps][kDigits];  // and then where a warp's entries of each digit start
  __shared__ int shifts[kDigits];          // from a place in the tile to one in the line
  int* own = counts[warp_number()];
  unsigned* sorted_highs = reinterpret_cast<unsigned*>(sorted + kTile);
  const bool has_highs = sizeof(Key) == 8 && pass.passes > 4 && p.pass < 4;
  const i64 start = pass.line * p.length;
  const int in_line = p.totals[pass.line * kDigits + threadIdx.x];
  const int in_earlier_tiles = pass.count(tile / unsigned(p.group_size)) + pass.in_group(tile);
  Entry entries[kItems];
  pass.load(tile, entries);

  int slots[kItems];
#pragma unroll
  for (int i = 0; i < kDigits; i += 32) own[i + lane_number()] = 0;
  shifts[threadIdx.x] = block_prefix(in_line).before + in_earlier_tiles;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int digit = pass.digit(entries[i]);
    const unsigned peers = peers_of(digit, 8);
    __syncwarp();
    slots[i] = own[digit] + __popc(peers & lower_lanes());
    __syncwarp();
    if (peers >> lane_number() == 1) own[digit] = slots[i] + 1;
  }
  __syncthreads();

  int total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) total += counts[warp][threadIdx.x];
  int before = block_prefix(total).before;
  shifts[threadIdx.x] -= before;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const int count = counts[warp][threadIdx.x];
    counts[warp][threadIdx.x] = before;
    before += count;
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    slots[i] += own[pass.digit(entries[i])];
    sorted[slots[i]] = entries[i];
  }
  if (has_highs && p.pass == 0) {
    pass.for_each_key(tile, [&](int i, Key key) { sorted_highs[slots[i]] = u64(key) >> 32; });
  } else if (has_highs) {
    const unsigned* from = p.highs[~p.pass & 1] + start;
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      entries[i].word = from[min(pass.place(tile, i), pass.length - 1)];
    issue_loads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) sorted_highs[slots[i]] = entries[i].word;
  }
  __syncthreads();

  const auto for_each_slot = [&](auto write) {
#pragma unroll 8
    for (int i = 0; i < kItems; ++i) {
      const int slot = i * kThreads + threadIdx.x;
      const Entry entry = sorted[slot];
      const int place = shifts[pass.digit(entry)] + slot;
      if (slot < pass.length - tile * kTile) write(slot, entry, place);
    }
  };
  if (p.pass + 1 == pass.passes) {
    i64* output = p.output(pass.line);
    for_each_slot([&](int, Entry entry, int place) {
      if (place < int(p.needed)) output[place * int(p.output_stride)] = entry.position;
    });
    return;
  }
  Entry* to = p.entries[p.pass & 1] + start;
  unsigned* highs = p.highs[p.pass & 1] + start;
  const bool switches = has_highs && p.pass == 3;
  for_each_slot([&](int slot, Entry entry, int place) {
    if (switches) entry.word = sorted_highs[slot];
    to[place] = entry;
    if (has_highs && !switches) highs[place] = sorted_highs[slot];
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    radix(const __grid_constant__ Arguments p) {
  const unsigned blocks_a_line = kPhase == kDeal ? p.tiles : p.groups;
  const int number = blockIdx.x % blocks_a_line;
  await_earlier_kernels();
  const Pass pass(p, blockIdx.x / blocks_a_line);
  if (p.pass >= pass.passes) return;
  const int first = number * p.group_size, end = min(first + p.group_size, p.tiles);
  if constexpr (kPhase == kMeasure) measure(p, pass, first, end);
  if constexpr (kPhase == kCount) pass.count(number) = count(pass, first, end);
  if constexpr (kPhase == kSum) sum(p);
  if constexpr (kPhase == kDeal) deal(p, pass, number);
}
