// The three passes of a convolution in which each channel has one filter of its own, with the
// channels last in memory. A thread takes kLanes channels and kTile columns. It loads the part of a
// row that those need, once for each row of the filter, and keeps it in registers.
//
// Settings: Element; kLanes; kTile; kTransposed, for the input's gradient; kSums, for the weight's;
// the filter's kRows and kColumns, each with a stride and a dilation; Threads, the loop over
// threads; and Items, the loop over the tiles that the weight's gradient sums.

// The filters are the other image in the weight's gradient. The last four operands only count.
enum { kSource, kFilters, kTarget, kChannel, kRow, kFirstColumn, kTap };

struct Arguments {
  Operands operands;
  Threads threads;
  Items items;
  i64 channels;
  i64 height, width;  // of the source
  i64 tiled_width;    // of the image that is cut into tiles
  i64 row_padding, column_padding;
  i64 items_a_thread;
};

using Piece = Lanes<Element, kLanes>;
using Values = Lanes<float, kLanes>;

// A transposed tile starts where its padded column is a multiple of the stride, and reaches this
// many of the source's columns back.
constexpr int kBack = ((kColumns - 1) * kColumnDilation + kColumnStride - 1) / kColumnStride;

// Which of a row's loaded columns a tile's column j takes for a filter's column, or -1.
constexpr int place_of(int j, int tap) {
  if (!kTransposed) return j * kColumnStride + tap * kColumnDilation;
  const int scaled = j - tap * kColumnDilation + kBack * kColumnStride;
  return scaled % kColumnStride == 0 ? scaled / kColumnStride : -1;
}
constexpr int kSpan =
    1 + (kTransposed ? (kTile - 1) / kColumnStride + kBack : place_of(kTile - 1, kColumns - 1));

// Zeros stand in for the columns outside the row.
template <int Count>
inline void load_row(const Element* row, I first, I width, I channels, Values (&values)[Count]) {
  const Element* start = row + first * channels;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    Piece piece{};
    if (unsigned(first + i) < unsigned(width)) {
      piece = *reinterpret_cast<const Piece*>(start + i * channels);
    }
    values[i] = convert_lanes<float>(piece);
  }
}

inline void add_product(Values& sums, const Values& a, const Values& b) {
#pragma unroll
  for (int i = 0; i < kLanes; ++i) sums.set(i, fmaf(a[i], b[i], sums[i]));
}

inline void filter(const Arguments& p, const Offsets& at) {
  const Operands& operands = p.operands;
  const I channels = p.channels, width = p.width, row = operands.counter(kRow, at, 0);
  const I column = operands.counter(kFirstColumn, at, 0);
  const I first = kTransposed ? (column + I(p.column_padding)) / kColumnStride - kBack
                              : column * kColumnStride - I(p.column_padding);
  Values sums[kTile] = {};
#pragma unroll 1
  for (int r = 0; r < kRows; ++r) {
    I from = kTransposed ? row + I(p.row_padding) - r * kRowDilation
                         : row * kRowStride - I(p.row_padding) + r * kRowDilation;
    if (from < 0 || (kTransposed && from % kRowStride != 0)) continue;
    if (kTransposed) from /= kRowStride;
    if (from >= I(p.height)) continue;
    Values source[kSpan], weights[kColumns];
    load_row(operands.pointer<Element>(kSource, at) + from * width * channels, first, width,
             channels, source);
    load_row(operands.pointer<Element>(kFilters, at) + r * kColumns * channels, 0, kColumns,
             channels, weights);
#pragma unroll
    for (int tap = 0; tap < kColumns; ++tap) {
#pragma unroll
      for (int j = 0; j < kTile; ++j) {
        if (place_of(j, tap) >= 0) add_product(sums[j], source[place_of(j, tap)], weights[tap]);
      }
    }
  }
  Element* target = operands.pointer<Element>(kTarget, at) + column * channels;
#pragma unroll
  for (int j = 0; j < kTile; ++j) {
    if (unsigned(column + j) < unsigned(p.tiled_width)) {
      *reinterpret_cast<Piece*>(target + j * channels) = convert_lanes<Element>(sums[j]);
    }
  }
}

// A thread sums one row of the filter over a run of tiles, and writes floats for a later sum.
inline void sum_tiles(const Arguments& p, const Offsets& own) {
  const Operands& operands = p.operands;
  const I channels = p.channels, width = p.width, tap_and_run = operands.counter(kTap, own, 0);
  const I begin = tap_and_run / kRows * I(p.items_a_thread);
  const I end = min(begin + I(p.items_a_thread), I(p.items.count));
  const I shift = tap_and_run % kRows * kRowDilation - I(p.row_padding);
  Values sums[kColumns] = {};
#pragma unroll 1
  for (I item = begin; item < end; ++item) {
    const Offsets at = p.items.find(item, own);
    const I from = operands.counter(kRow, at, 0) * kRowStride + shift;
    const I column = operands.counter(kFirstColumn, at, 0);
    if (from < 0 || from >= I(p.height)) continue;
    Values source[kSpan], other[kTile];
    load_row(operands.pointer<Element>(kSource, at) + from * width * channels,
             column * kColumnStride - I(p.column_padding), width, channels, source);
    load_row(operands.pointer<Element>(kFilters, at), column, p.tiled_width, channels, other);
#pragma unroll
    for (int j = 0; j < kTile; ++j) {
      // A zero times a NaN outside every window would reach the sum.
      const bool inside = column + j < I(p.tiled_width);
#pragma unroll
      for (int tap = 0; tap < kColumns; ++tap) {
        if (inside) add_product(sums[tap], source[place_of(j, tap)], other[j]);
      }
    }
  }
  float* target = operands.pointer<float>(kTarget, own);
#pragma unroll
  for (int tap = 0; tap < kColumns; ++tap) {
    *reinterpret_cast<Values*>(target + tap * channels) = sums[tap];
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    depthwise(const __grid_constant__ Arguments p) {
  if (thread_number() >= p.threads.count) return;
  const Offsets at = p.threads.find(I(thread_number()));
  if (p.operands.counter(kChannel, at, 0) >= I(p.channels)) return;
  await_earlier_kernels();
  if constexpr (kSums) {
    sum_tiles(p, at);
  } else {
    filter(p, at);
  }
}
