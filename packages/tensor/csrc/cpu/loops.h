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
                    Fold fast_fold(Reduction, DType, bool columns);)

// An op of two operands, of which one, the `first` or the second, has a single value for each row.
// Null unless the op is plain arithmetic on floats.
using RowLoop = void (*)(void* out, const void* elements, const void* values, int64_t rows,
                         int64_t length);
FRAZIL_SIMD_DECLARE(RowLoop row_loop(Op op, DType dtype, bool first);)

// out[j, i] = in[i, j] for a matrix `in` of 32-bit values.
FRAZIL_SIMD_DECLARE(void transpose_words(void* out, int64_t out_pitch, const void* in,
                                         int64_t pitch, int64_t rows, int64_t columns);)

// Fills each of `rows` rows with its own value, of `bytes` bytes.
FRAZIL_SIMD_DECLARE(void repeat(void* out, const void* values, int64_t rows, int64_t length,
                                int bytes);)

}  // namespace frazil::tensor::cpu
