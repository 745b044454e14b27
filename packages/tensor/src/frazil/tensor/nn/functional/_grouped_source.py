"""The CUDA source of grouped products of 16-bit floats, for compute capability 8.0 and later."""

TILE, THREADS = 128, 128

# A block computes TILE x TILE results, and each of its four warps a quarter of them. Three stages
# of both operands fill the 48 KiB of static shared memory. A row's length must be a multiple of 8.
#
# It needs FORMAT, "f16" or "bf16", and FORM, one of the enum's names.
SOURCE = r"""
enum Form { kPlain, kTransposed, kInner };
using Half = unsigned short;
constexpr int kTile = 128, kDepth = 32, kStages = 3, kThreads = 128;
constexpr int kChunks = kTile * kDepth / 8;  // Of 16 bytes, in one stage of one operand.

__device__ inline void copy_or_clear(uint4* to, const Half* from, bool copies) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::
               "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(copies ? 16 : 0)
               : "memory");
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kLeft>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(kLeft) : "memory");
}
template <bool kTransposes>
__device__ inline void load_matrices(unsigned (&r)[4], const uint4* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  if (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
  }
}
__device__ inline void multiply_add(float (&c)[4], const unsigned (&a)[4], const unsigned* b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." FORMAT "." FORMAT ".f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
__device__ inline unsigned narrowed(float first, float second) {
  unsigned pair;
  asm("cvt.rn." FORMAT "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Where a chunk lies in shared memory. The same chunk of eight rows lies in different banks.
template <int kAcross>
__device__ inline int place(int row, int chunk) {
  return row * kAcross + (chunk ^ (kAcross == 4 ? row >> 1 & 3 : row & 7));
}

// Reads a part of a row-major matrix, a stage at a time. What lies outside that part is zero. The
// product sums over its rows if kSumsRows, and else over its columns.
template <bool kSumsRows>
struct Operand {
  static constexpr int kAcross = (kSumsRows ? kTile : kDepth) / 8, kDown = kThreads / kAcross;

  __device__ Operand(const Half* corner, long long width, int all_rows, int all_columns)
      : stride(width) {
    const int row = threadIdx.x / kAcross, chunk = threadIdx.x % kAcross;
    at = corner + row * stride + 8 * chunk;
    rows = all_rows - row;
    columns = all_columns - 8 * chunk;
  }

  __device__ void fetch(uint4* stage) {
    stage += place<kAcross>(threadIdx.x / kAcross, threadIdx.x % kAcross);
#pragma unroll
    for (int i = 0; i < kChunks / kThreads; ++i) {
      copy_or_clear(stage + i * kThreads, at + i * kDown * stride, i * kDown < rows && columns > 0);
    }
    at += kSumsRows ? kDepth * stride : kDepth;
    (kSumsRows ? rows : columns) -= kDepth;
  }

  // Each eight lanes name an 8 x 8 matrix, by its first free index and its first summed one.
  __device__ static void load(unsigned (&r)[4], const uint4* stage, int outer, int inner) {
    const int row = (kSumsRows ? inner : outer) + threadIdx.x % 8;
    load_matrices<kSumsRows>(r, stage + place<kAcross>(row, (kSumsRows ? outer : inner) / 8));
  }

  const Half* at;
  long long stride;
  int rows, columns;
};

// Writes as much of a tile as lies within `rows` and `columns`.
template <class A, class B>
__device__ inline void multiply(A a, B b, int depth, Half* out, long long stride, int rows,
                                int columns) {
  __shared__ uint4 shared[kStages * 2 * kChunks];
  const auto fetch = [&](int stage) {
    a.fetch(shared + 2 * stage * kChunks);
    b.fetch(shared + (2 * stage + 1) * kChunks);
    commit_copies();
  };
  const int lane = threadIdx.x % 32, top = threadIdx.x / 64 * 64, left = (threadIdx.x & 32) * 2;
  const int odd = lane & 8, late = (lane & 16) / 2;
  float sums[4][8][4] = {};
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage);
  for (int stage = 0; depth > 0; depth -= kDepth, stage = stage == kStages - 1 ? 0 : stage + 1) {
    await_copies<kStages - 2>();
    __syncthreads();
    const uint4* now = shared + 2 * stage * kChunks;
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      unsigned of_a[4][4], of_b[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        A::load(of_a[i], now, top + 16 * i + odd, k + late);
        B::load(of_b[i], now + kChunks, left + 16 * i + late, k + odd);
      }
      if (k == 0) fetch(stage == 0 ? kStages - 1 : stage - 1);
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        multiply_add(sums[i / 8][i % 8], of_a[i / 8], of_b[i % 8 / 2] + i % 2 * 2);
      }
    }
  }
  await_copies<0>();
  __syncthreads();

  // The results pass through shared memory, so that they are stored in whole lines.
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const float* pair = sums[i / 16][i % 8] + i / 8 % 2 * 2;
    uint4* chunk = shared + place<16>(top + i / 8 * 8 + lane / 4, left / 8 + i % 8);
    reinterpret_cast<unsigned*>(chunk)[lane % 4] = narrowed(pair[0], pair[1]);
  }
  __syncthreads();
  const int chunk = threadIdx.x % 16;
  for (int row = threadIdx.x / 16; row < min(rows, kTile) && 8 * chunk < columns; row += 8) {
    reinterpret_cast<uint4*>(out + row * stride)[chunk] = shared[place<16>(row, chunk)];
  }
}

// `ends` divides the rows of a, which is (m, k). For kPlain b is (groups, k, n), for kTransposed
// (groups, n, k), and the result (m, n). For kInner b is (m, n), and the result (groups, k, n).
__global__ void grouped_product(const Half* a, const Half* b, const long long* ends, Half* out,
                                long long groups, long long m, long long k, long long n) {
  // The rows past the last group are one more. A bad offset is reported later, so it is bounded.
  const auto start_of = [&](long long group) {
    return group == 0 ? 0 : group > groups ? m : min(max(ends[group - 1], 0LL), m);
  };
  const unsigned across = (n + kTile - 1) / kTile;
  const long long tile = blockIdx.x / across, column = blockIdx.x % across * kTile;
  if constexpr (FORM == kInner) {
    const long long down = (k + kTile - 1) / kTile, group = tile / down, row = tile % down * kTile;
    const long long start = start_of(group), depth = start_of(group + 1) - start;
    multiply(Operand<true>(a + start * k + row, k, depth, k - row),
             Operand<true>(b + start * n + column, n, depth, n - column), depth,
             out + (group * k + row) * n + column, n, k - row, n - column);
  } else {
    // This numbering leaves each group enough tiles, and at most one that is not used.
    const auto first_tile = [&](long long group) { return start_of(group) / kTile + group; };
    long long group = 0;
    for (long long high = groups; group < high;) {
      const long long middle = (group + high + 1) / 2;
      if (first_tile(middle) <= tile) {
        group = middle;
      } else {
        high = middle - 1;
      }
    }
    const long long row = start_of(group) + (tile - first_tile(group)) * kTile;
    const long long rows = start_of(group + 1) - row, depth = group < groups ? k : 0;
    if (rows <= 0) return;
    b += group * k * n;
    using B = Operand<FORM == kPlain>;
    multiply(Operand<false>(a + row * k, k, rows, depth),
             FORM == kPlain ? B(b + column, n, depth, n - column)
                            : B(b + column * k, k, n - column, depth),
             depth, out + row * n + column, n, rows, n - column);
  }
}
"""
