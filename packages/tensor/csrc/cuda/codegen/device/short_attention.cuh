// Attention, or its gradient, for at most 64 queries and 64 keys of 16-bit floats. A block holds
// one head in shared memory, and each of its four warps takes 16 rows of every product. The
// gradient computes the probabilities again, so it reads neither the output nor the logsumexp.
//
// Settings: Element; Bias, the dtype of the bias, and kHasBias; kFeatures, a head's width rounded
// up to 16; kGradient; kOfBias, for the bias's gradient too; and Heads, the loop over heads.

// The forward pass writes its output as kDQuery, and its logsumexp as kDBias.
enum { kQuery, kKey, kValue, kBias, kDOut, kDQuery, kDKey, kDValue, kDBias };

struct Arguments {
  Operands operands;
  Heads heads;
  i64 row_stride[kOperands];
  i64 bias_column_stride;
  i64 queries, keys, features, causal;
  double scale;
};

constexpr int kLength = 64, kBlock = 128;

// The spare columns put the rows that one load takes into different banks.
template <int Columns>
struct alignas(16) Matrix {
  Element at[kLength][Columns + 8];
};
using Head = Matrix<kFeatures>;
using Square = Matrix<kLength>;

// The forward pass is given no memory for the last two.
struct Shared {
  Head q, k, v;
  Square p;
  Head d_out;
  Square d_scores;
};
extern __shared__ Lanes<unsigned, 4> memory[];

// This warp's rows of a @ b, where either may be stored transposed.
template <int Inner, int Columns, bool FlipA, bool FlipB, class A, class B>
inline Rows<Columns> product(const A& a, const B& b) {
  const int line = threadIdx.x % 8, odd = threadIdx.x / 8 % 2 * 8, late = threadIdx.x / 16 % 2 * 8;
  const int m = threadIdx.x / 32 * 16;
  Rows<Columns> sums{};
#pragma unroll
  for (int k = 0; k < Inner; k += 16) {
    unsigned left[4], right[4];
    load_fragments<FlipA>(FlipA ? &a.at[k + late + line][m + odd] : &a.at[m + odd + line][k + late],
                          left);
#pragma unroll
    for (int n = 0; n < Columns; n += 16) {
      load_fragments<!FlipB>(
          FlipB ? &b.at[n + late + line][k + odd] : &b.at[k + odd + line][n + late], right);
      add_product(sums.at[n / 8], left, right[0], right[1]);
      add_product(sums.at[n / 8 + 1], left, right[2], right[3]);
    }
  }
  return sums;
}

// Zeros fill the rest of the matrix.
inline void load_head(const Arguments& p, const Offsets& at, int operand, int rows, Head& head) {
  using Piece = Lanes<Element, 8>;
  const Element* first = p.operands.pointer<Element>(operand, at);
#pragma unroll
  for (int step = 0; step < kLength * kFeatures / 8; step += kBlock) {
    const int i = step + threadIdx.x, row = i / (kFeatures / 8), column = i % (kFeatures / 8) * 8;
    Piece piece{};
    if (row < rows && column < int(p.features)) {
      piece = *reinterpret_cast<const Piece*>(first + row * I(p.row_stride[operand]) + column);
    }
    *reinterpret_cast<Piece*>(&head.at[row][column]) = piece;
  }
}

inline void store_head(const Arguments& p, const Offsets& at, int operand, int rows,
                       const Rows<kFeatures>& values, float factor) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (row_of(half) >= rows) continue;
    store_row(p.operands.pointer<Element>(operand, at) + row_of(half) * I(p.row_stride[operand]),
              p.features, values, half, factor);
  }
}

inline void share(const Rows<kLength>& values, Square& square) {
#pragma unroll
  for (int tile = 0; tile < kLength / 8; ++tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      *reinterpret_cast<unsigned*>(&square.at[row_of(half)][column_of(tile)]) =
          round_pair<Element>(values.at[tile][2 * half], values.at[tile][2 * half + 1]);
    }
  }
}

// Calls visit(tile, i, column) for each of this thread's values in one of its two rows.
template <class Visit>
inline void along_row(int half, Visit visit) {
#pragma unroll
  for (int j = 0; j < kLength / 4; ++j) visit(j / 2, 2 * half + j % 2, column_of(j / 2) + j % 2);
}

// Turns one row of products into probabilities, and returns its logsumexp.
inline float softmax(const Arguments& p, const Offsets& at, int half, Rows<kLength>& s) {
  const float lowest = __uint_as_float(0xff800000);
  const int row = row_of(half), keys = p.keys;
  const int seen = row >= int(p.queries) ? 0 : p.causal ? min(row + 1, keys) : keys;
  float peak = lowest, total = 0;
  along_row(half, [&](int tile, int i, int column) {
    float score = column < seen ? s.at[tile][i] * float(p.scale) : lowest;
    if (kHasBias && column < seen) {
      score += convert<float>(p.operands.pointer<Bias>(
          kBias, at)[row * I(p.row_stride[kBias]) + column * I(p.bias_column_stride)]);
    }
    peak = fmaxf(peak, s.at[tile][i] = score);
  });
  peak = row_max(peak);
  const float shift = peak == lowest ? 0 : peak;
  along_row(half,
            [&](int tile, int i, int) { total += s.at[tile][i] = __expf(s.at[tile][i] - shift); });
  total = row_sum(total);
  const float factor = total == 0 ? 0 : 1 / total;
  along_row(half, [&](int tile, int i, int) { s.at[tile][i] *= factor; });
  return shift + __logf(total);
}

extern "C" __global__ void __launch_bounds__(kBlock)
    short_attention(const __grid_constant__ Arguments p) {
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Offsets at = p.heads.find(I(blockIdx.x));
  const int queries = p.queries, keys = p.keys;
  await_earlier_kernels();
  load_head(p, at, kQuery, queries, shared.q);
  load_head(p, at, kKey, keys, shared.k);
  load_head(p, at, kValue, keys, shared.v);
  if constexpr (kGradient) load_head(p, at, kDOut, queries, shared.d_out);
  __syncthreads();

  Rows<kLength> weights = product<kFeatures, kLength, false, true>(shared.q, shared.k);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float logsumexp = softmax(p, at, half, weights);
    if (!kGradient && row_of(half) < queries && threadIdx.x % 4 == 0) {
      p.operands.pointer<float>(kDBias, at)[row_of(half)] = logsumexp;
    }
  }
  share(weights, shared.p);
  if constexpr (!kGradient) {
    __syncwarp();
    store_head(p, at, kDQuery, queries,
               product<kLength, kFeatures, false, false>(shared.p, shared.v), 1);
  } else {
    Rows<kLength> d = product<kFeatures, kLength, false, true>(shared.d_out, shared.v);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float mean = 0;
      along_row(half, [&](int tile, int i, int) { mean += weights.at[tile][i] * d.at[tile][i]; });
      mean = row_sum(mean);
      along_row(half, [&](int tile, int i, int column) {
        d.at[tile][i] = weights.at[tile][i] * (d.at[tile][i] - mean);
        if (kOfBias && row_of(half) < queries && column < keys) {
          p.operands.pointer<float>(kDBias, at)[row_of(half) * keys + column] = d.at[tile][i];
        }
      });
    }
    share(d, shared.d_scores);
    __syncthreads();
    const float scale = p.scale;
    store_head(p, at, kDQuery, queries,
               product<kLength, kFeatures, false, false>(shared.d_scores, shared.k), scale);
    store_head(p, at, kDKey, keys,
               product<kLength, kFeatures, true, false>(shared.d_scores, shared.q), scale);
    store_head(p, at, kDValue, keys,
               product<kLength, kFeatures, true, false>(shared.p, shared.d_out), 1);
  }
}
