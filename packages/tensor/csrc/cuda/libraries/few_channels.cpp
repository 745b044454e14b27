// Unfolds the image along its width (a partial im2col), and convolves that with a padded weight.
#include "cuda/libraries/few_channels.h"

#include <algorithm>

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kPixel = 4;  // Channels, padded so that two pixels are one 16-byte access.
constexpr int64_t kFewestOutputs = 1 << 22;

int64_t rounded_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

// Zeros beyond `valid` along `axis`, which also keeps an infinity there from meeting a zero weight.
void copy_masked(Backend& backend, const View& from, const View& to, int axis, int64_t valid) {
  const Program program{{{Instruction::Load, {}, from.dtype, {0}},
                         {Instruction::Index, {}, DType::Int64, {1}},
                         {Instruction::Constant, {}, DType::Int64, {0}},
                         {Instruction::Apply, Op::Less, DType::Bool, {1, 2}},
                         {Instruction::Constant, {}, from.dtype, {1}},
                         {Instruction::Apply, Op::Where, from.dtype, {3, 0, 4}}},
                        {Scalar{valid}, Scalar{}},
                        {5}};
  View position{nullptr, 0, from.shape, Strides(from.rank()), DType::Int64};
  position.strides[axis] = 1;
  backend.run(Map{program, {from, position}, {to}});
}

View reshaped(const View& dense, const Shape& shape) {
  return {dense.buffer, dense.offset, shape, dense_strides(shape), dense.dtype};
}

// The image as (N, rows, Q, fold, width) and so as (N, fold width, rows, Q): at each output column,
// the pixels that one row of the window covers, from `fold` rows of the image.
View unfolded(Backend& backend, const Convolution& kernel, int64_t fold, int64_t rows,
              int64_t width) {
  const View& x = kernel.x;
  const auto& g = kernel.geometry;
  const int64_t n = x.shape[0], q = kernel.y.shape[3];
  const int64_t height = std::max(rows * fold, g.padding[0] + x.shape[2]);
  const int64_t line =
      kPixel *
      rounded_up(std::max((q - 1) * g.stride[1] + width / kPixel, g.padding[1] + x.shape[3]), 2);
  const View padded = backend.empty({n, height, line / kPixel, kPixel}, x.dtype);
  backend.fill(padded, {});
  backend.copy(x, sliced(permuted(padded, {0, 3, 1, 2}), {0, 0, g.padding[0], g.padding[1]},
                         {1, 1, 1, 1}, x.shape));
  const View windows{padded.buffer,
                     0,
                     {n, rows, q, fold, width},
                     {height * line, fold * line, g.stride[1] * kPixel, line, 1},
                     x.dtype};
  const View result = backend.empty(windows.shape, x.dtype);
  copy_masked(backend, windows, result, 4, kernel.w.shape[3] * kPixel);
  return permuted(reshaped(result, {n, rows, q, fold * width}), {0, 3, 1, 2});
}

}  // namespace

bool run_with_few_channels(Backend& backend, Convolution& kernel) {
  const auto& g = kernel.geometry;
  const Shape& w = kernel.w.shape;
  const int64_t width = rounded_up(w[3] * kPixel, 32);
  // Without a stride the unfolded image would be larger than the result.
  if (w.size() != 4 || kernel.pass == Convolution::InputGradient || size_of(kernel.x.dtype) != 2 ||
      g.groups != 1 || g.dilation[0] != 1 || g.dilation[1] != 1 || w[1] > kPixel || w[3] < 5 ||
      width > 64 || g.stride[0] != 2 || g.stride[1] % 2 != 0 || kernel.y.size() < kFewestOutputs) {
    return false;
  }
  // The gradient is faster with a stride of 1, which two rows as one give. The forward pass would
  // then multiply a row outside the window by zero, and spread a NaN.
  const bool forward = kernel.pass == Convolution::Forward;
  const int64_t fold = forward ? 1 : g.stride[0], stride = g.stride[0] / fold;
  const int64_t taps = rounded_up(w[2], fold) / fold,
                rows = (kernel.y.shape[2] - 1) * stride + taps;
  // The weight, as (K, C, R, S), within a dense one that is (K, taps, fold width).
  const auto part_of = [&](const View& whole) {
    const View pixels = reshaped(whole, {w[0], taps * fold, width / kPixel, kPixel});
    return sliced(permuted(pixels, {0, 3, 1, 2}), {0, 0, 0, 0}, {1, 1, 1, 1}, w);
  };

  Convolution wide{kernel.pass,
                   {{stride, 1}, {0, 0}, {1, 1}, 1},
                   unfolded(backend, kernel, fold, rows, width),
                   {nullptr, 0, {w[0], fold * width, taps, 1}, {}, kernel.x.dtype},
                   kernel.y};
  const Axes channels_last{0, 2, 3, 1};
  if (forward) {
    backend.allocate(wide.w, channels_last);
    backend.fill(wide.w, {});
    backend.copy(kernel.w, part_of(wide.w));
  }
  if (!backend.try_run(wide)) return false;
  kernel.output() = forward ? wide.y : part_of(backend.dense(wide.w, channels_last));
  return true;
}

}  // namespace frazil::tensor::cuda
