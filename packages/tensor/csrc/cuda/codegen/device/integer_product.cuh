// Matrix products of integers, which wrap round. A block makes a square tile of the result, and a
// thread 4 x 4 of that. Where 64-bit operands are small, a slab is multiplied in 32 bits, which
// gives the same sums and is several times faster.
//
// Settings: Batch, the loop; Element, the unsigned type of the right size; Total, that or unsigned,
// whichever is wider; kDeepA and kDeepB, if neighbours in an operand's memory differ in depth.

enum { kA, kB, kOutput };
constexpr int kSide = 64, kDepth = 16, kEach = 4;
constexpr int kLoads = kSide * kDepth / kThreads, kWords = sizeof(Total) / 4;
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

// kDepth steps of kSide lines, with the low and the high words apart.
struct Slab {
  Lanes<unsigned, kEach> words[kWords][kDepth][kSide / kEach + 1];

  template <class T>
  void read(int step, int group, T (&values)[kEach]) const {
    const auto low = words[0][step][group], high = words[sizeof(T) / 8][step][group];
#pragma unroll
    for (int i = 0; i < kEach; ++i) values[i] = T(u64(high[i]) << 32 | low[i]);
  }
};

// A thread's share of an operand's next slab, on its way to shared memory.
template <bool Deep>
struct Share {
  const Element* first;
  const Matrix& matrix;
  I lines;  // from the tile's first to the end of the matrix
  Total values[kLoads];

  static int line(int i) {
    return Deep ? threadIdx.x / kDepth + i * (kThreads / kDepth) : threadIdx.x % kSide;
  }
  static int step(int i) {
    return Deep ? threadIdx.x % kDepth : threadIdx.x / kSide + i * (kThreads / kSide);
  }

  void fetch(I start, I depth) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const I k = start + step(i);
      const bool inside = line(i) < lines && k < depth;
      values[i] = inside ? first[line(i) * I(matrix.line_stride) + k * I(matrix.depth_stride)] : 0;
    }
  }
  // Returns whether any of the values is large.
  bool store(Slab& slab) const {
    Total all = 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      all |= values[i] + kSmall;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        slab.words[w][step(i)][line(i) / kEach].set(line(i) % kEach, u64(values[i]) >> 32 * w);
      }
    }
    return all >= 2 * kSmall;
  }
};

template <class T>
__forceinline__ void multiply(const Slab (&slabs)[2], T (&sums)[kEach][kEach]) {
#pragma unroll(sizeof(T) == 4 ? kDepth : 2)
  for (int step = 0; step < kDepth; ++step) {
    T a[kEach], b[kEach];
    slabs[kA].read(step, threadIdx.x / (kSide / kEach), a);
    slabs[kB].read(step, threadIdx.x % (kSide / kEach), b);
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i)
      sums[i / kEach][i % kEach] += a[i / kEach] * b[i % kEach];
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    integer_product(const __grid_constant__ Arguments p) {
  __shared__ Slab slabs[2];
  const I m = p.matrices[kA].lines, n = p.matrices[kB].lines, depth = p.depth;
  const unsigned down = (m + kSide - 1) / kSide, across = (n + kSide - 1) / kSide;
  const I row = I(blockIdx.x / across % down) * kSide, column = I(blockIdx.x % across) * kSide;
  const Offsets at = p.batch.find(blockIdx.x / across / down);
  const auto start_of = [&](int operand, I line) {
    return p.operands.pointer<Element>(operand, at) + line * p.matrices[operand].line_stride;
  };
  Share<kDeepA> a{start_of(kA, row), p.matrices[kA], m - row};
  Share<kDeepB> b{start_of(kB, column), p.matrices[kB], n - column};
  Total totals[kEach][kEach] = {};
  await_earlier_kernels();

  a.fetch(0, depth);
  b.fetch(0, depth);
#pragma unroll 1
  for (I start = 0; start < depth; start += kDepth) {
    __syncthreads();
    const bool large = __syncthreads_or(a.store(slabs[kA]) | b.store(slabs[kB]));
    a.fetch(start + kDepth, depth);
    b.fetch(start + kDepth, depth);
    issue_loads();
    if (kWords == 1 || large) {
      multiply(slabs, totals);
    } else {
      unsigned sums[kEach][kEach] = {};
      multiply(slabs, sums);
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i) {
        totals[i / kEach][i % kEach] += int(sums[i / kEach][i % kEach]);
      }
    }
  }

  Element* output = p.operands.pointer<Element>(kOutput, at);
#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i) {
    const I y = row + threadIdx.x / (kSide / kEach) * kEach + i / kEach;
    const I x = column + threadIdx.x % (kSide / kEach) * kEach + i % kEach;
    if (y < m && x < n) output[y * n + x] = Element(totals[i / kEach][i % kEach]);
  }
}
