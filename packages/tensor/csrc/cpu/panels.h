// Our own float32 GEMM, for the shapes of networks. Only the right operand is packed, into panels a
// few vectors wide; the left is read where it lies, through a pointer for each row. That lets a
// convolution be a product with no patch matrix, and spares small products most of BLAS's copying.
#pragma once

#include <functional>

#include "cpu/blas.h"
#include "frazil/simd.h"

namespace frazil::tensor::cpu {

constexpr int kTileRows = 6;

// c = start + a b, for one tile that stays in registers. A row of `a` is `taps` runs of elements.
struct Tile {
  const float* const* runs;  // kTileRows for each tap, all readable.
  int64_t taps, run, step;
  const float* panel;
  int rows, columns;
  const float* start;  // Null for zeros. May be `c`.
  int64_t start_pitch;
  float* c;
  int64_t pitch;
};

struct PanelKernels {
  int width;  // Of a panel.
  void (*multiply)(const Tile&);
  // Panel after panel, padded with zeros. Row k of `b` becomes row place[k] of each.
  void (*pack)(float* panels, const float* b, int64_t pitch, bool transposed, int64_t depth,
               int64_t columns, const int* place);
};

// Null where vectors are too narrow for this to beat BLAS.
FRAZIL_SIMD_DECLARE(const PanelKernels* panel_kernels();)
// For operands whose every float is two bfloat16 values, neighbours along the depth. They take a
// subnormal operand or sum for zero. Null where that is no faster.
FRAZIL_SIMD_DECLARE(const PanelKernels* pair_kernels();)
bool suits_panels(int64_t m, int64_t n, int64_t k);

// The left operand, which one thread reads a chunk of the depth at a time.
class LeftOperand {
 public:
  virtual ~LeftOperand() = default;
  // The order in which a chunk of this size is read: its element k comes at place[k].
  virtual void order(int64_t size, int* place) const;
  // Fills Tile::runs for `count` rows. Rows are asked for in order, from 0 and by whole tiles.
  virtual void locate(int64_t row, int count, int64_t first, int64_t size, const float** runs) = 0;

  int64_t count = 0, depth = 0, chunk = 0, taps = 1, step = 1;
};

// c = start + a b on the calling thread, where `start` is as in Tile. `pairs` asks for
// pair_kernels().
void multiply_panels(LeftOperand& a, Matrix<float> b, int64_t n, const float* start,
                     int64_t start_pitch, float* c, int64_t pitch, bool pairs = false);
void multiply_panels(int64_t m, int64_t n, int64_t k, Matrix<float> a, Matrix<float> b,
                     const float* start, int64_t start_pitch, float* c, int64_t pitch,
                     bool pairs = false);

// As gemm, by whichever way is faster. It too needs a BlasScope.
template <class T>
void product(int64_t m, int64_t n, int64_t k, Matrix<T> a, Matrix<T> b, T* c, int64_t pitch,
             bool add) {
  if constexpr (std::is_same_v<T, float>) {
    if (suits_panels(m, n, k)) {
      return multiply_panels(m, n, k, a, b, add ? c : nullptr, pitch, c, pitch);
    }
  }
  gemm(m, n, k, a, b, c, pitch, add);
}

struct Piece {
  int64_t item, row, rows, column, columns;
};

// Shares out the results of `items` products of one size among the threads.
void for_each_piece(int64_t items, int64_t m, int64_t n, int64_t k,
                    const std::function<void(const Piece&)>& compute);

}  // namespace frazil::tensor::cpu
