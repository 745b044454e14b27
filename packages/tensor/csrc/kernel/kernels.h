// Descriptions of the kernels that a back end runs. anchored.h, recurrence.h and linalg.h have the
// others.
//
// Unless a kernel says otherwise: inputs have any strides and are only read; outputs are allocated,
// row-major, and overlap no input; no operand is empty; any operand may have rank 0 unless the
// kernel names an axis; shapes and dtypes have been checked; axes are not negative.
#pragma once

#include <vector>

#include "kernel/program.h"
#include "kernel/view.h"

namespace frazil::tensor {

// Runs `program` at each element. All operands have one shape: broadcasting is a stride of zero.
// Outputs have any strides that do not overlap, and one may be the very same view as an input.
// There may be no inputs.
struct Map {
  const Program& program;
  std::vector<View> inputs;
  std::vector<View> outputs;
};

// Reduces the one result of `program` over `axes`, accumulating in its compute type, by a tree or
// in wider precision so that long sums stay accurate. The output has that result's dtype, or is
// int64 for ArgMax and ArgMin, which count in row-major order over `axes`. Never Spread.
struct Reduce {
  const Program& program;
  Reduction reduction;
  Shape shape;  // Of every input. There may be none.
  Axes axes;    // Ascending, and not empty.
  std::vector<View> inputs;
  View output;  // `shape` without `axes`.
};

// Inclusive running Sum or Prod. The input and the output have one shape and dtype.
struct Scan {
  Reduction reduction;
  int axis;
  View input;
  View output;
};

// The int64 positions that sort a real or bool input along `axis`. Stable in both directions. NaN
// is the largest value, and -0 equals 0.
struct ArgSort {
  int axis;
  bool descending;
  View input;
  View output;
  int64_t needed = INT64_MAX;  // Only these first positions are written, or need have memory.
};

// output[i, j, k] = source[i, indices[i, j, k], k], where j runs along `axis`. All have one rank;
// `indices` is int64 with the output's shape, often through strides of zero (a table lookup repeats
// each index along a row); `source` differs from that shape only along `axis`. A negative index
// counts from the end. One out of range touches no memory, and throws index_error() here or from
// the next download() or synchronize().
struct Gather {
  int axis;
  View source;
  View indices;
  View output;
};

// Add and Multiply never see bool; Max and Min never see complex.
enum class Combine : uint8_t { Set, Add, Multiply, Max, Min };

// Gather's reverse, in place: target[i, indices[i, j, k], k] is combined with updates[i, j, k].
// `target` is row-major. Where Set has equal indices, any one of their updates is kept.
struct Scatter {
  Combine combine;
  int axis;
  View indices;
  View updates;
  View target;
  // Only with Capabilities::defers_index_errors: a bool. If it is set, nothing is done.
  View skip = {};
};

// Elementwise code around reductions. A row is the elements that differ only along `axes`, and the
// program's Reduce instructions give one value a row. A back end may decline this kernel, and the
// core then runs it as Reduce and Map kernels.
//
// Unless `axes` are the last axes, no output is Across, and what Reduce instructions give is used
// only by Row outputs: one sweep over the inputs is then enough. The logical order of the axes says
// nothing of the strides: batch norm has axes (0, 2, 3) and channels last.
struct Fused {
  enum Extent : uint8_t {
    Full,    // A value an element. May be the very same view as an input, if their widths agree.
    Row,     // A value that is the same along `axes`: a function of Reduce instructions, constants
             // and inputs whose strides along `axes` are zero. The view has extent 1 along them.
    Across,  // The sum of a float value over all rows, accumulated as by Reduce. The view has
             // extent 1 along every axis but `axes`.
  };

  const Program& program;
  Shape shape;  // Of every input. There may be none.
  Axes axes;    // Ascending, and not empty.
  std::vector<View> inputs;
  std::vector<View> outputs;  // Allocated, of the rank of `shape`, with any strides.
  std::vector<Extent> extents;
};

// The kernels below may be declined for any reason, and the core then composes them from others.
// Their outputs arrive with a shape and a dtype but no memory: a back end that accepts calls
// Backend::allocate on each, in the axis order that suits it.

// For each value, how many entries of the ascending vector `table` come before it, or with `right`
// do not come after it. The order is ArgSort's. Both have one dtype, and the output is int64.
struct Search {
  bool right;
  View table;
  View values;
  View output;
};

// result[i, j, k] is the sum over t of weights[b, t, j] * source[i, places[b, t, j], k], where j
// runs along `axis`. There is one table b, or one for each position along the first axis. A place
// out of range reads a zero. Each pass computes one of the three views from the other two, in
// float32 or float64.
struct Resample {
  enum Pass : uint8_t { Forward, SourceGradient, WeightGradient };  // In the order of the views.

  Pass pass;
  int axis;
  View places;  // int64
  View result;
  View source;
  View weights;
};

// output[..., m, n] = a[..., m, k] @ b[..., k, n] + bias[n]. One dtype, accumulated in its compute
// type. The leading axes are equal, perhaps through strides of zero.
struct Matmul {
  View a;
  View b;
  View bias;  // Absent if it has no buffer.
  View output;
  bool tf32 = false;  // float32 operands may be rounded to TF32.
};

// Cross-correlation with zero padding, and its two transposes. One floating dtype. Each pass
// computes one of the three views from the other two. Volumes have a third spatial axis, which
// images lack.
struct Convolution {
  enum Pass : uint8_t { Forward, InputGradient, WeightGradient };  // Computes y, x, w.
  struct Geometry {
    int64_t stride[3];
    int64_t padding[3];  // On both sides.
    int64_t dilation[3];
    int64_t groups;
    bool tf32 = false;  // As for Matmul.
  };

  Pass pass;
  Geometry geometry;
  View x;  // (N, C, H, W)
  View w;  // (K, C / groups, R, S)
  View y;  // (N, K, P, Q), with P = (H + 2 padding - dilation (R - 1) - 1) / stride + 1

  View& output() { return pass == Forward ? y : pass == InputGradient ? x : w; }
};

// out = softmax(scale q k^T + bias) v, in one floating dtype. Query head h reads key head
// h / (H / G). With `causal`, query i sees keys 0 to i. A row whose scores are all -inf gives
// zeros, and a logsumexp of -inf.
struct Attention {
  double scale;
  bool causal;
  View q;          // (B, H, L, D)
  View k;          // (B, G, S, D)
  View v;          // (B, G, S, E)
  View bias;       // (B or 1, H or 1, L, S); may hold -inf. Absent if it has no buffer.
  View out;        // (B, H, L, E)
  View logsumexp;  // (B, H, L), in the compute type.

  // Dropout comes in one of two ways, or not at all if neither view has a buffer.
  // Bit j % 32 of word j / 32 keeps the softmax's entry j, and what is kept is not scaled.
  View keep = {};  // (B, H, L, 2 ceil(S / 64)), uint32
  // One uint64, from which the back end draws a mask of its own, and scales what it keeps by
  // 1 / (1 - rate). It must then accept the gradient's kernel too, and else decline both.
  View seed = {};
  double rate = 0;

  bool has_dropout() const { return keep.buffer || seed.buffer; }
};

// All of `forward` is input here, and may have been computed by the decomposition. A row that is
// masked whole contributes zero.
struct AttentionGradient {
  Attention forward;
  View d_out;
  View d_q;
  View d_k;
  View d_v;
  View d_bias = {};  // Of the bias's shape and dtype. It is not wanted if it has no axes.
};

}  // namespace frazil::tensor
