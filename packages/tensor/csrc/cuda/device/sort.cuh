// A merge sort of (key, position) pairs. No two pairs are equal, which makes it stable.
// Operands: the input and the output.
//
// The first launch sorts runs of up to kTile pairs in shared memory, and each later one merges
// neighbouring runs. The launch that has no `to` writes the positions to the output.
//
// Settings: kRank; Element; Key, an unsigned type as wide as its compute type; kTile.

struct alignas(sizeof(Key) + sizeof(I) > 8 ? 16 : 8) Pair {
  Key key;
  I position;

  bool operator<(Pair other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

struct Arguments {
  Operands operands;
  Loop<kRank> lines;
  i64 length, input_stride, output_stride, descending;
  i64 run;  // a power of two: the length of the runs to make, or of those in `from`
  const Pair* from;
  Pair* to;
};

// Keys compare as their values do, with NaN above all and the two zeros equal.
template <class T>
inline Key key_of(T value) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (kIsFloat<T>) {
    if (value != value) return ~Key(0);
    if (value == 0) return kSign;
    Key bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & kSign ? ~bits : bits | kSign;
  } else {
    return T(-1) < T(1) ? Key(value) ^ kSign : Key(value);
  }
}

inline void emit(const Arguments& p, i64 line, i64 j, Pair pair) {
  if (p.to) {
    p.to[line * p.length + j] = pair;
  } else {
    Offsets at = {};
    p.lines.advance(at, I(line));
    p.operands.pointer<i64>(1, at)[j * p.output_stride] = pair.position;
  }
}

// A bitonic network. Short lines share a tile, and the padding of a run sorts to its end.
inline void make_runs(const Arguments& p, Pair* tile) {
  const int run = p.run;
  const unsigned runs_a_line = (p.length + kTile - 1) / kTile;
  const auto for_each_slot = [&](auto visit) {
#pragma unroll 1
    for (int slot = threadIdx.x; slot < kTile; slot += kThreads) {
      const i64 line = i64(blockIdx.x / runs_a_line) * (kTile / run) + slot / run;
      const i64 j = i64(blockIdx.x % runs_a_line) * kTile + slot % run;
      visit(tile[slot], line, j, line < p.lines.count && j < p.length);
    }
  };
  for_each_slot([&](Pair& pair, i64 line, i64 j, bool inside) {
    pair = {~Key(0), I(j)};
    if (!inside) return;
    Offsets at = {};
    p.lines.advance(at, I(line));
    const Key key = key_of(widen(p.operands.pointer<Element>(0, at)[j * p.input_stride]));
    pair.key = p.descending ? ~key : key;
  });
  __syncthreads();
  for (int size = 2; size <= run; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
#pragma unroll 1
      for (int i = threadIdx.x; i < kTile / 2; i += kThreads) {
        const int low = 2 * i - (i & (distance - 1)), high = low + distance;
        const Pair a = tile[low], b = tile[high];
        if ((b < a) == (size == run || (low & size) == 0)) {
          tile[low] = b;
          tile[high] = a;
        }
      }
      __syncthreads();
    }
  }
  for_each_slot([&](Pair& pair, i64 line, i64 j, bool inside) {
    if (inside) emit(p, line, j, pair);
  });
}

// How many of the first `count` pairs of two merged runs come from the left one.
template <class N>
inline N left_share(const Pair* left, N left_size, const Pair* right, N right_size, N count) {
  N low = max(N(0), count - right_size);
  for (N high = min(count, left_size); low < high;) {
    const N middle = low + (high - low) / 2;
    if (left[middle] < right[count - 1 - middle]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A block makes one tile of a merged run. It fetches the pieces of the two halves that belong
// there, and its threads divide those among themselves in the same way.
inline void merge_runs(const Arguments& p, Pair* tile) {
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
  if (threadIdx.x < 2) {
    from_left[threadIdx.x] =
        left_share(left, left_size, right, right_size, I(before + (threadIdx.x ? size : 0)));
  }
  __syncthreads();
  const int split = from_left[1] - from_left[0];
  left += from_left[0];
  right += before - from_left[0];
  for (int i = threadIdx.x; i < size; i += kThreads) {
    tile[i] = i < split ? left[i] : right[i - split];
  }
  __syncthreads();

  const int begin = min(int(threadIdx.x) * (kTile / kThreads), size);
  int i = left_share(tile, split, tile + split, size - split, begin), k = split + begin - i;
#pragma unroll 1
  for (int j = begin; j < min(begin + kTile / kThreads, size); ++j) {
    const bool take_left = k == size || (i < split && tile[i] < tile[k]);
    emit(p, line, first + j, tile[take_left ? i++ : k++]);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) sort(const __grid_constant__ Arguments p) {
  __shared__ Pair tile[kTile];
  if (p.from) {
    merge_runs(p, tile);
  } else {
    make_runs(p, tile);
  }
}
