// Tiles of 64 rows in shared memory, and their products by a block of four warps.
//
// A product is started, and its registers may be used once it is finished. Hopper runs it meanwhile
// with wgmma. Other GPUs compute it at once, a warp at a time.
//
// Settings: kFeatures, a tile's width, which is a multiple of 16; and kUsesWgmma.

#if __CUDA_ARCH__ == 900
constexpr bool kAsynchronous = kUsesWgmma;
#else
constexpr bool kAsynchronous = false;
#endif

constexpr int kBlock = 128, kSide = 64, kPanels = (kFeatures + kSide - 1) / kSide;

// Panels of 64 columns. Each row's pieces of 16 bytes are shuffled, as wgmma expects, so that a
// column of pieces lies in all banks.
struct alignas(1024) Tile {
  Element panels[kPanels][kSide][kSide];

  const Element* piece(int row, int column) const {
    return &panels[column / kSide][row][column % kSide ^ row % 8 * 8];
  }
};

using Square = Rows<kSide>;

// A Square in 16 bits, as the left factor of a product.
struct Factor {
  unsigned pairs[kSide / 16][4];

  // Rounds value(tile, i) for each of this thread's places.
  template <class Value>
  explicit Factor(Value value) {
#pragma unroll
    for (int n = 0; n < kSide / 4; ++n) {
      pairs[n / 4][n % 4] =
          round_pair<Element>(value(n / 2, n % 2 * 2), value(n / 2, n % 2 * 2 + 1));
    }
  }
};

// Starts to copy 16 bytes into shared memory, or zeros.
inline void start_copy(const void* to, const void* from, bool zeros = false) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
      "l"(from), "r"(zeros ? 0 : 16)
      : "memory");
}

// Afterwards the whole block's copies have arrived.
inline void finish_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  if constexpr (kAsynchronous) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// Starts to fill a tile. What lies beyond `rows` and `columns` is zero.
inline void start_load(Tile& tile, const Element* first, I stride, int rows, int columns) {
  const int thread = threadIdx.x;
#pragma unroll
  for (int step = 0; step < kPanels * kSide; step += kBlock / 8) {
    const int row = step % kSide + thread / 8, column = step / kSide * kSide + thread % 8 * 8;
    const bool inside = row < rows && column < columns;
    start_copy(tile.piece(row, column), first + (inside ? row * stride + column : 0), !inside);
  }
}

// Calls visit(tile, i) for each of this thread's places in a Square.
template <class Visit>
inline void each_place(Visit visit) {
#pragma unroll
  for (int n = 0; n < kSide / 2; ++n) visit(n / 4, n % 4);
}

#define GROUP_STEP(instruction) \
  if constexpr (kAsynchronous) asm volatile("wgmma." instruction ";" ::: "memory")

#define FOUR(tile) \
  "+f"(s.at[tile][0]), "+f"(s.at[tile][1]), "+f"(s.at[tile][2]), "+f"(s.at[tile][3])
#define GROUP_PRODUCT_OF(type, factors, ...)                                                     \
  asm volatile(                                                                                  \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "            \
      "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " factors ";" \
      : FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)                   \
      : __VA_ARGS__                                                                              \
      : "memory")
#define GROUP_PRODUCT(...)                 \
  if constexpr (kSame<Element, Float16>) { \
    GROUP_PRODUCT_OF("f16", __VA_ARGS__);  \
  } else {                                 \
    GROUP_PRODUCT_OF("bf16", __VA_ARGS__); \
  }

// How wgmma finds a tile's entries from one on: eight rows are 1,024 bytes, and are shuffled.
inline u64 describe(const Tile& tile, int row, int column) {
  const unsigned first = unsigned(__cvta_generic_to_shared(&tile)) >> 4 & 0x3fff;
  const unsigned offset = ((column / kSide * kSide + row) * kSide + column % kSide) / 8;
  return u64(1 << 30 | 1024 >> 4) << 32 | (1024 >> 4 << 16 | first) + offset;
}

// Keeps the compiler from moving other uses of these registers across this point.
inline void pin(Square& s) {
  if constexpr (kAsynchronous) {
    each_place([&](int tile, int i) { asm volatile("" : "+f"(s.at[tile][i])::"memory"); });
  }
}

// s = a @ b.T
inline void start_dots(Square& s, const Tile& a, const Tile& b) {
  const int line = threadIdx.x % 8, odd = threadIdx.x / 8 % 2 * 8, late = threadIdx.x / 16 % 2 * 8;
  if constexpr (!kAsynchronous) s = {};
  GROUP_STEP("fence.sync.aligned");
#pragma unroll
  for (int k = 0; k < kFeatures; k += 16) {
    if constexpr (!kAsynchronous) {
      unsigned left[4], right[4];
      load_fragments<false>(a.piece(threadIdx.x / 32 * 16 + odd + line, k + late), left);
#pragma unroll
      for (int n = 0; n < kSide; n += 16) {
        load_fragments<false>(b.piece(n + late + line, k + odd), right);
        add_product(s.at[n / 8], left, right[0], right[1]);
        add_product(s.at[n / 8 + 1], left, right[2], right[3]);
      }
    } else if (k == 0) {
      GROUP_PRODUCT("%32, %33, 0, 1, 1, 0, 0", "l"(describe(a, 0, k)), "l"(describe(b, 0, k)))
    } else {
      GROUP_PRODUCT("%32, %33, 1, 1, 1, 0, 0", "l"(describe(a, 0, k)), "l"(describe(b, 0, k)))
    }
  }
  GROUP_STEP("commit_group.sync.aligned");
}

// sums += a @ b
inline void start_sums(Square (&sums)[kPanels], Factor a, const Tile& b) {
  const int line = threadIdx.x % 8, odd = threadIdx.x / 8 % 2 * 8, late = threadIdx.x / 16 % 2 * 8;
  if constexpr (kAsynchronous) {
#pragma unroll
    for (int n = 0; n < kSide / 4; ++n) asm volatile("" : "+r"(a.pairs[n / 4][n % 4])::"memory");
#pragma unroll
    for (Square& s : sums) pin(s);
  }
  GROUP_STEP("fence.sync.aligned");
#pragma unroll
  for (int step = 0; step < kPanels * kSide; step += 16) {
    const int k = step % kSide, first = step - k;
    const unsigned (&left)[4] = a.pairs[k / 16];
    Square& s = sums[first / kSide];
    if constexpr (kAsynchronous) {
      GROUP_PRODUCT("{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(left[0]), "r"(left[1]),
                    "r"(left[2]), "r"(left[3]), "l"(describe(b, k, first)))
    } else {
#pragma unroll
      for (int n = 0; n < kSide && first + n < kFeatures; n += 16) {
        unsigned right[4];
        load_fragments<true>(b.piece(k + odd + line, first + n + late), right);
        add_product(s.at[n / 8], left, right[0], right[1]);
        add_product(s.at[n / 8 + 1], left, right[2], right[3]);
      }
    }
  }
  GROUP_STEP("commit_group.sync.aligned");
}

// Finishes all products, among them those into `results`.
template <int Count>
inline void finish(Square (&results)[Count]) {
  GROUP_STEP("wait_group.sync.aligned 0");
#pragma unroll
  for (Square& s : results) pin(s);
}

inline void finish(Square& s) {
  GROUP_STEP("wait_group.sync.aligned 0");
  pin(s);
}

// An 8 x 8 matrix of 16 bits, laid out over a warp like a Factor's pairs.
inline unsigned transposed(unsigned pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
