// Plans the launches of depthwise convolutions (device/depthwise.cuh). They make too few
// multiplications for each value to gain from tensor cores, which cuDNN's kernels are built around.
#include <algorithm>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

const Axes kChannelsLast{0, 2, 3, 1}, kTapsFirst{1, 2, 3, 0};
constexpr int64_t kWidestFilter = 32, kLongestStride = 4;
constexpr int64_t kLoadedValues = 80;      // floats of one row that a thread holds
constexpr int64_t kGroupBytes = 128;       // of a pixel that neighbouring threads take
constexpr int64_t kSummingThreads = 1024;  // on a processor
constexpr int64_t kMostItems = 256;        // that one thread adds up: rounding error grows with it

bool is_depthwise(const Convolution& kernel) {
  const Shape& w = kernel.w.shape;
  const auto& geometry = kernel.geometry;
  return w.size() == 4 && w[1] == 1 && w[0] == geometry.groups && w[0] >= 8 &&
         compute_type(kernel.w.dtype) == DType::Float32 &&
         (w[3] - 1) * geometry.dilation[1] < kWidestFilter &&
         geometry.stride[1] <= kLongestStride &&
         std::max({kernel.x.shape[3], geometry.padding[1], geometry.padding[0], geometry.stride[0],
                   w[2] * geometry.dilation[0]}) < 1 << 24 &&
         kernel.x.shape[2] * geometry.stride[0] < 1 << 30;
}

// How the channels and the columns are shared among threads.
struct Tiling {
  Tiling(const Convolution& kernel, int64_t width) {
    const int64_t channels = kernel.w.shape[0], stride = kernel.geometry.stride[1];
    const int64_t reach = (kernel.w.shape[3] - 1) * kernel.geometry.dilation[1];
    const bool transposed = kernel.pass == Convolution::InputGradient;
    const auto covered = [&](int64_t size) { return ceil_div(width, size) * size; };
    tile = width <= 4 || (stride > 2 && !transposed) ? 4 : covered(7) < covered(8) ? 7 : 8;
    if (transposed) {
      tile = ceil_div(tile, stride) * stride;
      first = -(kernel.geometry.padding[1] % stride);
    }
    tiles = ceil_div(width - first, tile);
    const int64_t held = (transposed ? tile : tile * stride) + 2 * reach;
    lanes = held * 4 <= kLoadedValues ? 4 : 2;
    while (channels % lanes != 0) lanes /= 2;
    groups = ceil_div(channels * size_of(kernel.w.dtype), kGroupBytes);
    abreast = ceil_div(channels / lanes, groups);
    // Each group starts at a sector.
    if (const int64_t step = 32 / (lanes * size_of(kernel.w.dtype)); groups > 1) {
      abreast = ceil_div(abreast, step) * step;
    }
    groups = ceil_div(channels / lanes, abreast);
  }

  int64_t tile, tiles, first = 0;  // A tile's columns, their number, and where the first starts.
  int64_t lanes;                   // Channels that one thread takes.
  int64_t groups, abreast;         // Of threads, side by side along a pixel's channels.
};

}  // namespace

bool GeneratedKernels::try_depthwise(Convolution& kernel) {
  if (!is_depthwise(kernel)) return false;
  const bool sums = kernel.pass == Convolution::WeightGradient;
  const bool transposed = kernel.pass == Convolution::InputGradient;
  View& output = kernel.output();
  allocate(output, sums ? Axes{} : kChannelsLast);
  const View x = aligned_dense(*this, kernel.x, kChannelsLast);
  const View y = aligned_dense(*this, kernel.y, kChannelsLast);
  const View &source = transposed ? y : x, &tiled = transposed ? x : y;
  const int64_t channels = x.shape[1], rows = kernel.w.shape[2], columns = kernel.w.shape[3];
  const Tiling t(kernel, tiled.shape[3]);

  const int64_t items = tiled.shape[0] * t.tiles * tiled.shape[2];
  const int64_t wanted = hardware_.processors * kSummingThreads / (t.groups * t.abreast * rows);
  const int64_t each = std::min(ceil_div(items, std::max<int64_t>(wanted, 1)), kMostItems);
  const int64_t runs = sums ? ceil_div(items, each) : 1;
  const View filters = sums ? y : aligned_dense(*this, kernel.w, kTapsFirst);
  const View target = sums ? empty({runs, rows, columns, channels}, DType::Float32) : output;

  // Neighbouring threads take neighbouring rows, which share most of what they load.
  const Shape shape{tiled.shape[0],         t.groups, t.tiles, tiled.shape[2],
                    sums ? runs * rows : 1, t.abreast};
  const auto over = [&](const View& view, int64_t image, int64_t row, int64_t tap) {
    return View{view.buffer,
                view.offset,
                shape,
                {image, t.abreast * t.lanes, 0, row, tap, t.lanes},
                view.dtype};
  };
  const int64_t row_stride = tiled.shape[3] * channels, image_stride = tiled.shape[2] * row_stride;
  View first_column = counter(shape, {0, 0, t.tile, 0, 0, 0});
  first_column.offset = t.first;
  Launch run(
      kDepthwise,
      {{over(source, source.size() / source.shape[0], 0, 0), Operand::Read},
       {sums ? over(filters, image_stride, row_stride, 0) : over(filters, 0, 0, 0), Operand::Read},
       {sums ? over(target, 0, 0, columns * channels) : over(target, image_stride, row_stride, 0),
        Operand::Write},
       {over(counter({}, {}), 0, 0, 0), Operand::Read},
       {counter(shape, {0, 0, 0, 1, 0, 0}), Operand::Read},
       {first_column, Operand::Read},
       {counter(shape, {0, 0, 0, 0, 1, 0}), Operand::Read}},
      2 * std::max({x.size(), y.size(), target.size(), kernel.w.size()}));
  const Loop threads(shape, sums ? Axes{1, 4, 5} : Axes{0, 1, 2, 3, 5}, run.operands);
  const Loop tiles(shape, sums ? Axes{0, 2, 3} : Axes{4}, run.operands);
  run.add_operands(threads, 1, &tiles);
  run.add_loop("Threads", threads);
  run.add_loop("Items", tiles);
  const auto& geometry = kernel.geometry;
  run.add({channels, source.shape[2], source.shape[3], tiled.shape[3], geometry.padding[0],
           geometry.padding[1], each});
  run.set_type("Element", type_name(output.dtype));
  run.set("kLanes", t.lanes);
  run.set("kTile", t.tile);
  run.set("kTransposed", transposed);
  run.set("kSums", sums);
  run.set("kRows", rows);
  run.set("kRowStride", geometry.stride[0]);
  run.set("kRowDilation", geometry.dilation[0]);
  run.set("kColumns", columns);
  run.set("kColumnStride", geometry.stride[1]);
  run.set("kColumnDilation", geometry.dilation[1]);
  run.blocks = ceil_div(threads.count(), kThreads);
  launch(run);
  if (sums) sum_parts(target, {0}, permuted(output, kTapsFirst));
  return true;
}

}  // namespace frazil::tensor::cuda
