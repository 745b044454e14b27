// Matrix products of integers, which wrap round. A block makes a square tile of the result, a slab
// of the depth at a time. Where a slab's values are small, each is cut into two bytes and the
// tensor cores multiply those, which gives the same sums several times faster.
//
// Settings: Batch, the loop; Element, the signed type of the right size; Total, the unsigned one,
// of 32 bits at least; kDeepA and kDeepB, if neighbours in an operand's memory differ in depth.

enum { kA, kB, kOutput };
constexpr int kSide = 64, kDepth = 16;
constexpr int kDown = 2,
              kAcross = 4;         // a warp's squares of 8 x 8, of which a lane has two sums each
constexpr Total kSmall = 1 << 13;  // kDepth products of such numbers fit in 31 bits

// A matrix as lines along the depth: the rows of a, or the columns of b.
struct Matrix {
  i64 lines, line_stride, depth_stride;
};

struct Arguments {
  Operands operands;
  Batch batch;
  Matrix matrices[2];
  i64 depth;
};

union Slab {
  Total values[kDepth][kSide + 4];
  unsigned bytes[2][kSide][kDepth / 4];  // low and high, both signed
};

// A thread's four values from one line of an operand's next slab, on their way to shared memory.
template <bool Deep>
struct Share {
  const Element* first;
  I stride;
  Total values[4];

  static int line() { return Deep ? threadIdx.x / 4 : threadIdx.x % kSide; }
  static int quarter() { return Deep ? threadIdx.x % 4 : threadIdx.x / kSide; }

  // Lines past the end repeat the last. Their sums are not stored.
  Share(const Element* data, const Matrix& matrix, I start)
      : first(data + min(i64(start) + line(), matrix.lines - 1) * matrix.line_stride),
        stride(matrix.depth_stride) {}

  void fetch(I start, I depth) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const I k = start + quarter() + 4 * i;
      values[i] = k < depth ? Total(first[k * stride]) : 0;
    }
  }
  bool is_large() const {
    Total all = 0;
#pragma unroll
    for (const Total value : values) all |= value + kSmall;
    return all >= 2 * kSmall;
  }
  void store(Slab& slab, bool large) const {
    unsigned low = 0, high = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (large) slab.values[quarter() + 4 * i][line()] = values[i];
      low |= (unsigned(values[i]) & 255) << 8 * i;
      high |= (unsigned(values[i] + 128) >> 8 & 255) << 8 * i;
    }
    if (large) return;
    slab.bytes[0][line()][quarter()] = low;
    slab.bytes[1][line()][quarter()] = high;
  }
};

// The warp's first row and column in the tile, and the place of a lane's sums in each square.
inline int warp_row() { return warp_number() / 2 * 8 * kDown; }
inline int warp_column() { return warp_number() % 2 * 8 * kAcross; }
inline int row_of(int i) { return warp_row() + 8 * i + lane_number() / 4; }
inline int column_of(int j) { return warp_column() + j / 2 * 8 + lane_number() % 4 * 2 + j % 2; }

using Totals = Total[kDown][2 * kAcross];

// Adds the product of 8 x 16 by 16 x 8 signed bytes.
inline void multiply_bytes(unsigned a, unsigned b, int (&sums)[2]) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(sums[0]), "+r"(sums[1])
               : "r"(a), "r"(b));
}

__forceinline__ void add_small(const Slab (&slabs)[2], Totals& totals) {
  const auto word = [&](int operand, int high, int first_line) {
    return slabs[operand].bytes[high][first_line + lane_number() / 4][lane_number() % 4];
  };
#pragma unroll
  for (int n = 0; n < kDown * kAcross; ++n) {
    const int i = n / kAcross, j = n % kAcross;
    int sums[3][2] = {};  // by the power of 256
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      multiply_bytes(word(kA, part / 2, warp_row() + 8 * i),
                     word(kB, part % 2, warp_column() + 8 * j), sums[part / 2 + part % 2]);
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      totals[i][2 * j + c] += (sums[2][c] * 256 + sums[1][c]) * 256 + sums[0][c];
    }
  }
}

__forceinline__ void add_large(const Slab (&slabs)[2], Totals& totals) {
#pragma unroll 2
  for (int step = 0; step < kDepth; ++step) {
#pragma unroll
    for (int n = 0; n < kDown * 2 * kAcross; ++n) {
      const int i = n % kDown, j = n / kDown;
      totals[i][j] += slabs[kA].values[step][row_of(i)] * slabs[kB].values[step][column_of(j)];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    integer_product(const __grid_constant__ Arguments p) {
  __shared__ Slab slabs[2];
  const I m = p.matrices[kA].lines, n = p.matrices[kB].lines, depth = p.depth;
  const unsigned down = (m + kSide - 1) / kSide, across = (n + kSide - 1) / kSide;
  const I row = I(blockIdx.x / across % down) * kSide, column = I(blockIdx.x % across) * kSide;
  const Offsets at = p.batch.find(blockIdx.x / across / down);
  Share<kDeepA> a(p.operands.pointer<Element>(kA, at), p.matrices[kA], row);
  Share<kDeepB> b(p.operands.pointer<Element>(kB, at), p.matrices[kB], column);
  Totals totals = {};
  await_earlier_kernels();

  a.fetch(0, depth);
  b.fetch(0, depth);
#pragma unroll 1
  for (I start = 0; start < depth; start += kDepth) {
    const bool large = __syncthreads_or(a.is_large() | b.is_large());
    a.store(slabs[kA], large);
    b.store(slabs[kB], large);
    a.fetch(start + kDepth, depth);
    b.fetch(start + kDepth, depth);
    __syncthreads();
    if (large) {
      add_large(slabs, totals);
    } else {
      add_small(slabs, totals);
    }
  }

  Element* output = p.operands.pointer<Element>(kOutput, at);
#pragma unroll
  for (int k = 0; k < kDown * 2 * kAcross; ++k) {
    const int i = k / (2 * kAcross), j = k % (2 * kAcross);
    const I y = row + row_of(i), x = column + column_of(j);
    if (y < m && x < n) output[y * n + x] = Element(totals[i][j]);
  }
}
