// The precompiled loops from which fused programs and reductions are put together.
#pragma once

#include "frazil/simd.h"
#include "kernel/kernels.h"

namespace frazil::tensor::cpu {

// out[i] = f(a[i], b[i], c[i]) for i < n. `out` overlaps no operand.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t n);

// `dtype` is the last operand's. It is not a narrow float.
Loop op_loop(Op op, DType dtype);

// A narrow float converts to float32 only, and from float32 and float64 only.
Loop cast_loop(DType from, DType to);

// A matrix of values to fold into running results: one for each line, or one for each column.
struct FoldBlock {
  const void* values;
  int64_t lines;
  int64_t width;
  void* results;       // Of accumulator_type().
  int64_t* positions;  // For ArgMax and ArgMin.
  int64_t first;       // The position, along the reduced axes, at which this block starts.
  bool fresh;          // The results hold nothing yet.
  // Spread keeps a mean beside each result, and takes `first` as the count of values so far.
  double* means = nullptr;
};
using Fold = void (*)(const FoldBlock&);

// `dtype` is one that wide_type() returns.
Fold fold_loop(Reduction reduction, DType dtype, bool columns);

// What a reduction folds. Sums and spreads in float64 of narrower floats, and sums of their
// squares, widen as they go, so those values are never stored.
struct Terms {
  Terms(const Program& program, int value, Reduction reduction);

  Fold fold(bool columns) const;
  // The other folds stay accurate only if they get a long line in pieces.
  bool takes_long_lines() const { return reduction != Reduction::Prod && !is_double(dtype); }

  Reduction reduction;
  int value;    // Of the program. The fold reads it in wide_type().
  DType dtype;  // Of that value.
  DType accumulator;
  bool widens = false, squares = false;
};

// One of five types that holds every value of `dtype`. Kernels other than Map are compiled for
// these alone.
constexpr DType wide_type(DType dtype) {
  if (is_kind(dtype, kComplex)) return DType::Complex128;
  if (is_kind(dtype, kFloat)) return compute_type(dtype);
  return dtype == DType::UInt64 ? dtype : DType::Int64;
}

constexpr DType accumulator_type(Reduction reduction, DType wide) {
  if (reduction == Reduction::Spread) return DType::Float64;
  const bool rounds = reduction == Reduction::Sum || reduction == Reduction::Prod;
  return rounds && wide == DType::Float32 ? DType::Float64 : wide;
}

// Each instruction set's versions of the common loops; null for the rest.
FRAZIL_SIMD_DECLARE(Loop fast_op(Op, DType); Loop fast_cast(DType, DType);
                    Fold fast_fold(Reduction, DType, bool columns);
                    Fold widening_fold(Reduction, bool squares, bool columns);)

// An op of two operands, of which one, the `first` or the second, has a single value for each row.
// Null unless the op is plain arithmetic on floats.
using RowLoop = void (*)(void* out, const void* elements, const void* values, int64_t rows,
                         int64_t length);
FRAZIL_SIMD_DECLARE(RowLoop row_loop(Op op, DType dtype, bool first);)

// out[j, i] = in[i, j] for a matrix `in` of values of `bytes` bytes.
FRAZIL_SIMD_DECLARE(void transpose_matrix(void* out, int64_t out_pitch, const void* in,
                                          int64_t pitch, int64_t rows, int64_t columns, int bytes);)

// Fills row i with values[places[i]], or without `places` with values[i]. Each has `bytes` bytes.
FRAZIL_SIMD_DECLARE(void repeat(void* out, const void* values, const int64_t* places, int64_t rows,
                                int64_t length, int bytes);)

// Row i counts from first + starts[i], or without `starts` from `first`, in steps of `step`.
FRAZIL_SIMD_DECLARE(void count_runs(int64_t* out, int64_t first, const int64_t* starts,
                                    int64_t runs, int64_t length, int64_t step);)

// Between the rows of a dense block, and runs of an operand. Each is 16 bytes long at least.
FRAZIL_SIMD_DECLARE(void copy_runs(void* block, void* operand, const int64_t* starts, int64_t runs,
                                   int64_t length, int bytes, bool writes);)

}  // namespace frazil::tensor::cpu
