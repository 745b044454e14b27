// Shares the rows of a depthwise convolution among the threads.
#include "cpu/depthwise.h"

#include "cpu/backend.h"
#include "cpu/pool.h"
#include "cpu/reduce.h"

namespace frazil::tensor::cpu {

void convolve_depthwise(const Convolution& kernel) {
  const View &x = kernel.x, &y = kernel.y;
  const Convolution::Geometry& g = kernel.geometry;
  const int64_t channels = x.shape[1], line = x.shape[3] * channels, columns = y.shape[3];
  const int64_t height = y.shape[2], rows = y.shape[0] * height, bytes = size_of(x.dtype);
  std::vector<int64_t> taps;
  for (int64_t r = 0; r < kernel.w.shape[2]; ++r) {
    for (int64_t s = 0; s < kernel.w.shape[3]; ++s) {
      taps.push_back(r * g.dilation[0] * line + s * g.dilation[1] * channels);
    }
  }

  // Rows overlap in x, so its gradient goes by whole images. The weights' is summed in parts.
  const bool to_x = kernel.pass == Convolution::InputGradient;
  const bool to_w = kernel.pass == Convolution::WeightGradient;
  const int64_t weights = kernel.w.size(), least = grain_for(columns * weights / 8);
  const int64_t span =
      to_x ? ceil_div(least, height) * height : std::max(least, ceil_div(rows, kReductionTasks));
  const int64_t spans = ceil_div(rows, span), strip = spans < 8 ? 64 : channels;
  const int64_t strips = ceil_div(channels, strip);
  const View w = to_w ? backend().empty({spans, weights}, x.dtype) : kernel.w;
  if (to_w) backend().fill(w, {});
  parallel_for(spans * strips, 1, [&](int64_t task, int64_t) {
    const int64_t part = task / strips, first = task % strips * strip;
    const auto at = [&](const View& view, int64_t i) {
      return view.data<char>() + (i + first) * bytes;
    };
    for (int64_t row = part * span; row < std::min(rows, (part + 1) * span); ++row) {
      const int64_t top = row / height * x.shape[2] + row % height * g.stride[0];
      FRAZIL_SIMD_SELECT(depthwise_row)(
          kernel.pass, x.dtype,
          {at(x, top * line), at(w, to_w ? part * weights : 0), at(y, row * columns * channels),
           std::min(strip, channels - first), channels, columns, g.stride[1] * channels,
           taps.data(), int64_t(taps.size()),
           g.stride[1] == g.dilation[1] ? kernel.w.shape[3] : 0});
    }
  });
  if (!to_w) return;
  const Program load{{{Instruction::Load, {}, x.dtype}}, {}, {0}};
  const View total{kernel.w.buffer, kernel.w.offset, {weights}, {1}, x.dtype};
  backend().run(Reduce{load, Reduction::Sum, w.shape, {0}, {w}, total});
}

}  // namespace frazil::tensor::cpu
