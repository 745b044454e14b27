// A warp's products of 16-bit floats on the tensor cores, and the layout of their results.
//
// Settings: Element.

// A warp's 16 rows of a product, as tensor cores share them out: this thread's `at[tile][i]` is in
// row `row_of(i / 2)` and column `column_of(tile) + i % 2`.
template <int Columns>
struct Rows {
  float at[Columns / 8][4];
};
inline int row_of(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + half * 8; }
inline int column_of(int tile) { return tile * 8 + threadIdx.x % 4 * 2; }

// Four matrices of 8 x 8. Each eight lanes give the addresses of one's rows.
template <bool Transposed>
inline void load_fragments(const Element* row, unsigned (&to)[4]) {
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  }
}

#define ADD_PRODUCT(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

inline void add_product(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<Element, Float16>) {
    ADD_PRODUCT("f16");
  } else {
    ADD_PRODUCT("bf16");
  }
#else
  __trap();
#endif
}

// Four neighbouring threads share a row.
inline float row_sum(float x) {
  x += __shfl_xor_sync(~0u, x, 1);
  return x + __shfl_xor_sync(~0u, x, 2);
}

inline float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}

// Stores this thread's values, times `factor`, in the first `columns` of one of its two rows.
template <int Columns>
inline void store_row(Element* row, int columns, const Rows<Columns>& values, int half,
                      float factor) {
#pragma unroll
  for (int tile = 0; tile < Columns / 8; ++tile) {
    if (column_of(tile) >= columns) continue;
    const float* pair = values.at[tile] + 2 * half;
    *reinterpret_cast<unsigned*>(row + column_of(tile)) =
        round_pair<Element>(pair[0] * factor, pair[1] * factor);
  }
}
