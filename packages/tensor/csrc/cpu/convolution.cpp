// Convolution as matrix products over tiles of patches (im2col), channels last. A tile is made,
// used and dropped while it is in the cache, so the whole patch matrix never exists.
#include <algorithm>

#include "cpu/backend.h"
#include "cpu/depthwise.h"
#include "cpu/memory.h"
#include "cpu/panels.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

const Axes kChannelsLast = {0, 2, 3, 1};

// Elements in a tile of patches. A tile has more if that leaves too few pixels to repay packing the
// weights.
constexpr int64_t kTileElements = 1 << 15, kFewestPixels = 192;

// Neighbouring elements, at any alignment.
template <class T>
struct __attribute__((packed)) Few {
  T values __attribute__((vector_size(16)));

  void operator+=(const Few& other) { values += other.values; }
};

// The sizes of one convolution, and where a patch lies in the padded, channels-last image.
struct Patches {
  int64_t batch, channels, height, width, filters, rows, columns, pixels;
  int64_t row_step, column_step;
  int64_t groups, group_channels, group_filters;
  int64_t size;  // Of one group's patch.
  Axes weight_order = kChannelsLast;
  int64_t run;  // A patch is runs of this many neighbours, at these offsets.
  std::vector<int64_t> starts;
  bool in_place;         // The image is its own patch matrix.
  bool disjoint = true;  // Each element of the image is in exactly one patch.

  explicit Patches(const Convolution& c)
      : batch(c.x.shape[0]),
        channels(c.x.shape[1]),
        height(c.x.shape[2] + 2 * c.geometry.padding[0]),
        width(c.x.shape[3] + 2 * c.geometry.padding[1]),
        filters(c.y.shape[1]),
        rows(c.y.shape[2]),
        columns(c.y.shape[3]),
        pixels(batch * rows * columns),
        row_step(c.geometry.stride[0] * width * channels),
        column_step(c.geometry.stride[1] * channels),
        groups(c.geometry.groups),
        group_channels(channels / groups),
        group_filters(filters / groups),
        size(c.w.shape[2] * c.w.shape[3] * group_channels),
        run(group_channels) {
    const int64_t* dilation = c.geometry.dilation;
    for (int64_t r = 0; r < c.w.shape[2]; ++r) {
      for (int64_t s = 0; s < c.w.shape[3]; ++s) {
        starts.push_back((r * dilation[0] * width + s * dilation[1]) * channels);
      }
    }
    for (int i = 0; i < 2; ++i) {
      disjoint &= dilation[i] == 1 && c.geometry.stride[i] == c.w.shape[2 + i] &&
                  c.y.shape[2 + i] * c.w.shape[2 + i] == (i ? width : height);
    }
    in_place = starts.size() == 1 && rows == height && columns == width;
    // With fewer pixels than filters, it is cheaper to reorder the patches than the weights.
    const bool stored_order = starts.size() > 1 && pixels < group_filters &&
                              (c.pass == Convolution::WeightGradient || is_dense(c.w));
    if (stored_order) weight_order = {};
    if (stored_order || run < 8) {
      std::vector<int64_t> each(size);
      const int64_t taps = starts.size();
      for (int64_t t = 0; t < taps; ++t) {
        for (int64_t i = 0; i < run; ++i)
          each[stored_order ? i * taps + t : t * run + i] = starts[t] + i;
      }
      starts = std::move(each);
      run = 1;
    }
  }

  int64_t tile() const { return std::max(kFewestPixels, kTileElements / size); }

  // Calls f(in the tile, in the image) on the elements of `count` patches from pixel `first`, one
  // or a few at a time. Runs are too short to repay a call of memcpy, or a vectorised loop's
  // checks.
  template <class T, class F>
  void for_each(T* tile, T* image, int64_t group, int64_t first, int64_t count, const F& f) const {
    constexpr int kFew = 16 / sizeof(T);
    const int64_t length = run, runs = starts.size();
    const int64_t* offsets = starts.data();
    for (int64_t at = 0, pixel = first; pixel < first + count;) {
      const int64_t line = pixel / columns, end = std::min(first + count, (line + 1) * columns);
      int64_t corner = line / rows * height * width * channels + line % rows * row_step +
                       pixel % columns * column_step + group * group_channels;
      for (; pixel < end; ++pixel, corner += column_step) {
        if (length == 1) {
          for (int64_t i = 0; i < runs; ++i) f(tile + at + i, image + corner + offsets[i]);
          at += runs;
          continue;
        }
        for (int64_t i = 0; i < runs; ++i, at += length) {
          T *a = tile + at, *b = image + corner + offsets[i];
          int64_t j = 0;
          for (; j + kFew <= length; j += kFew)
            f(reinterpret_cast<Few<T>*>(a + j), reinterpret_cast<Few<T>*>(b + j));
          for (int k = 1; k < kFew && j < length; ++k, ++j) f(a + j, b + j);
        }
      }
    }
  }

  template <class T>
  Matrix<T> read(const T* x, int64_t group, int64_t first, int64_t count, T* tile) const {
    if (in_place) return {x + first * channels + group * group_channels, channels};
    for_each(tile, const_cast<T*>(x), group, first, count,
             [](auto* to, auto* from) { *to = *from; });
    return {tile, size};
  }
};

template <class T>
void forward(const Patches& p, const T* x, const T* w, T* y) {
  // Tiles come in a multiple of the threads. If they would get too short, the filters are divided.
  const int64_t threads = ceil_div(thread_count(), p.groups);
  int64_t tiles = ceil_div(p.pixels, p.tile()), strips = 1;
  if (p.pixels / threads >= std::min(kFewestPixels, p.group_filters)) {
    tiles = ceil_div(tiles, threads) * threads;
  } else {
    strips = ceil_div(threads, tiles);
  }
  const int64_t tile = ceil_div(p.pixels, tiles), strip = ceil_div(p.group_filters, strips);
  tiles = ceil_div(p.pixels, tile), strips = ceil_div(p.group_filters, strip);

  parallel_for(tiles * strips * p.groups, 1, [&](int64_t task, int64_t) {
    const int64_t group = task % p.groups, first = task / p.groups / strips * tile;
    const int64_t count = std::min(tile, p.pixels - first);
    const Scratch<T> scratch(p.in_place ? 0 : tile * p.size);
    const Matrix<T> patches = p.read(x, group, first, count, scratch.data());
    const int64_t within = task / p.groups % strips * strip;
    const int64_t filter = group * p.group_filters + within;
    product<T>(count, std::min(strip, p.group_filters - within), p.size, patches,
               {w + filter * p.size, p.size, true}, y + first * p.filters + filter, p.filters,
               false);
  });
}

// Patches overlap, so a task takes whole images. `x` starts as zeros unless p.in_place or
// p.disjoint.
template <class T>
void input_gradient(const Patches& p, T* x, const T* w, const T* y) {
  const int64_t image = p.in_place ? 1 : p.rows * p.columns;
  const int64_t span =
      std::min(ceil_div(p.tile(), image), ceil_div(p.pixels / image, thread_count())) * image;
  const int64_t tile = ceil_div(span, std::max<int64_t>(1, span / p.tile()));
  parallel_for(ceil_div(p.pixels, span) * p.groups, 1, [&](int64_t task, int64_t) {
    const int64_t group = task % p.groups, begin = task / p.groups * span;
    const int64_t end = std::min(begin + span, p.pixels), filter = group * p.group_filters;
    const Scratch<T> scratch(p.in_place ? 0 : tile * p.size);
    for (int64_t first = begin; first < end; first += tile) {
      const int64_t count = std::min(tile, end - first);
      T* patches = p.in_place ? x + first * p.channels + group * p.size : scratch.data();
      product<T>(count, p.size, p.group_filters, {y + first * p.filters + filter, p.filters},
                 {w + filter * p.size, p.size}, patches, p.in_place ? p.channels : p.size, false);
      if (p.in_place) continue;
      if (p.disjoint) {
        p.for_each(patches, x, group, first, count, [](auto* from, auto* to) { *to = *from; });
      } else {
        p.for_each(patches, x, group, first, count, [](auto* from, auto* to) { *to += *from; });
      }
    }
  });
}

// Each thread sums its share of the pixels into its own copy of the weights.
template <class T>
void weight_gradient(const Patches& p, const T* x, T* w, const T* y) {
  const int64_t total = p.filters * p.size, tile = p.tile();
  const int64_t span =
      std::max(kFewestPixels, ceil_div(p.pixels, ceil_div(thread_count(), p.groups)));
  const int64_t shares = ceil_div(p.pixels, span);
  const Scratch<T> copies((shares - 1) * total);
  parallel_for(shares * p.groups, 1, [&](int64_t task, int64_t) {
    const int64_t group = task % p.groups, share = task / p.groups, begin = share * span;
    const int64_t end = std::min(begin + span, p.pixels), filter = group * p.group_filters;
    T* sum = (share == 0 ? w : copies.data() + (share - 1) * total) + filter * p.size;
    const Scratch<T> scratch(p.in_place ? 0 : tile * p.size);
    for (int64_t first = begin; first < end; first += tile) {
      const int64_t count = std::min(tile, end - first);
      const Matrix<T> patches = p.read(x, group, first, count, scratch.data());
      product<T>(p.group_filters, p.size, count, {y + first * p.filters + filter, p.filters, true},
                 patches, sum, p.size, first > begin);
    }
  });
  parallel_for(total, grain_for(shares), [&](int64_t begin, int64_t end) {
    for (int64_t share = 0; share < shares - 1; ++share) {
      for (int64_t i = begin; i < end; ++i) w[i] += copies.data()[share * total + i];
    }
  });
}

template <class T>
void compute(Convolution::Pass pass, const Patches& p, const View& x, const View& w,
             const View& y) {
  const BlasScope scope;
  if (pass == Convolution::Forward) {
    forward(p, x.data<T>(), w.data<T>(), y.data<T>());
  } else if (pass == Convolution::InputGradient) {
    input_gradient(p, x.data<T>(), w.data<T>(), y.data<T>());
  } else {
    weight_gradient(p, x.data<T>(), w.data<T>(), y.data<T>());
  }
}

}  // namespace

bool CpuBackend::try_run(Convolution& kernel) {
  if (kernel.x.rank() != 4) return false;
  if (convolve_directly(kernel)) return true;
  const Patches p(kernel);
  const bool depthwise = p.channels > 1 && p.groups == p.channels && p.filters == p.channels;
  const Axes weight_order = depthwise ? Axes{2, 3, 0, 1} : p.weight_order;
  View& output = kernel.output();
  const DType dtype = compute_type(output.dtype);
  allocate(output, &output == &kernel.w ? weight_order : kChannelsLast);
  const auto operand = [&](const View& view, const Axes& order) {
    if (&view != &output || view.dtype == dtype) return dense_as(view, dtype, order);
    return empty(view.shape, dtype, order);
  };
  const View w = operand(kernel.w, weight_order), y = operand(kernel.y, kChannelsLast);

  // The padding is made real, which keeps tests of bounds out of the inner loops.
  const int64_t* padding = kernel.geometry.padding;
  const bool padded = padding[0] > 0 || padding[1] > 0, writes_x = &output == &kernel.x;
  const View x = padded ? empty({p.batch, p.channels, p.height, p.width}, dtype, kChannelsLast)
                        : operand(kernel.x, kChannelsLast);
  View interior = x;
  interior.shape = kernel.x.shape;
  interior.offset += padding[0] * x.strides[2] + padding[1] * x.strides[3];
  if (writes_x && (depthwise || !(p.in_place || p.disjoint))) fill(x, {});
  if (padded && !writes_x) {
    for (int axis : {2, 3}) {
      View border = x;
      border.shape[axis] = padding[axis - 2];
      fill(border, {});
      border.offset += (x.shape[axis] - border.shape[axis]) * x.strides[axis];
      fill(border, {});
    }
    copy(kernel.x, interior);
  }

  if (depthwise) {
    convolve_depthwise({kernel.pass, kernel.geometry, x, w, y});
  } else {
    (dtype == DType::Float32 ? compute<float> : compute<double>)(kernel.pass, p, x, w, y);
  }
  deliver(writes_x ? interior : &output == &kernel.w ? w : y, output);
  return true;
}

}  // namespace frazil::tensor::cpu
