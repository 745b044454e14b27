// The loops of depthwise.h, built once per instruction set.
#include "cpu/depthwise.h"

#include "cpu/simd/lanes.h"

namespace frazil::tensor::cpu {
namespace {

// `count` neighbouring columns of `lanes` channels, which stay in registers through all the taps.
template <Convolution::Pass pass, class T, int lanes, int count>
FRAZIL_INLINE void tile(const DepthwiseRow& row, int64_t channel, int64_t column) {
  typedef T Vector __attribute__((vector_size(lanes * sizeof(T)), aligned(sizeof(T))));
  const auto at = [=](void* data, int64_t i) __attribute__((always_inline)) {
    return static_cast<T*>(data) + channel + i;
  };
  const int64_t pitch = row.pitch, step = row.column_step;
  T *x = at(row.x, column * step), *w = at(row.w, 0), *y = at(row.y, column * pitch);
  Vector held[count] = {};
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) {
    if (pass != Convolution::Forward) held[i] = *reinterpret_cast<Vector*>(y + i * pitch);
  }
  for (const int64_t *tap = row.taps, *end = tap + row.tap_count; tap != end; ++tap, w += pitch) {
    Vector weight = *reinterpret_cast<Vector*>(w);
    T* pixel = x + *tap;
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i, pixel += step) {
      if (pass == Convolution::Forward) held[i] += *reinterpret_cast<Vector*>(pixel) * weight;
      if (pass == Convolution::InputGradient) *reinterpret_cast<Vector*>(pixel) += held[i] * weight;
      if (pass == Convolution::WeightGradient)
        weight += *reinterpret_cast<Vector*>(pixel) * held[i];
    }
    if (pass == Convolution::WeightGradient) *reinterpret_cast<Vector*>(w) = weight;
  }
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) {
    if (pass == Convolution::Forward) *reinterpret_cast<Vector*>(y + i * pitch) = held[i];
  }
}

constexpr int kSlidingColumns = kVectorBytes == 64 ? 14 : 7;

// The forward pass where neighbouring columns share pixels, each of which is loaded just once.
template <class T, int width>
void slide(const DepthwiseRow& row, int64_t channels) {
  using Vector = typename Lanes<T, kVectorBytes>::Vector;
  constexpr int kCount = kSlidingColumns;
  const int64_t pitch = row.pitch, step = row.column_step;
  for (int64_t next = 0; next < row.columns; next += kCount) {
    const int64_t column = next + kCount > row.columns ? row.columns - kCount : next;
    for (int64_t c = 0; c < channels; c += kVectorBytes / sizeof(T)) {
      Vector sums[kCount] = {};
      for (int64_t tap = 0; tap < row.tap_count; tap += width) {
        const T* x = static_cast<const T*>(row.x) + c + column * step + row.taps[tap];
        Vector weights[width];
#pragma GCC unroll 8
        for (int s = 0; s < width; ++s)
          weights[s] = load_as<Vector>(static_cast<const T*>(row.w) + c + (tap + s) * pitch);
#pragma GCC unroll 24
        for (int i = 0; i < kCount + width - 1; ++i, x += step) {
          const Vector pixel = load_as<Vector>(x);
#pragma GCC unroll 8
          for (int s = 0; s < width; ++s) {
            if (i >= s && i - s < kCount) sums[i - s] += pixel * weights[s];
          }
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i)
        store_as(static_cast<T*>(row.y) + c + (column + i) * pitch, sums[i]);
    }
  }
}

// The channels that fill no whole vector go to narrower ones.
template <Convolution::Pass pass, class T, int lanes = kVectorBytes / sizeof(T)>
void channels_from(const DepthwiseRow& row, int64_t first) {
  const int64_t end = first + (row.channels - first) / lanes * lanes;
  int64_t column = 0;
  for (; column + 7 <= row.columns; column += 7) {
    for (int64_t c = first; c < end; c += lanes) tile<pass, T, lanes, 7>(row, c, column);
  }
  for (; column < row.columns; ++column) {
    for (int64_t c = first; c < end; c += lanes) tile<pass, T, lanes, 1>(row, c, column);
  }
  if constexpr (lanes > 1) {
    if (end < row.channels) channels_from<pass, T, lanes >= 4 ? lanes / 4 : 1>(row, end);
  }
}

template <class T>
void run(Convolution::Pass pass, const DepthwiseRow& row) {
  if (pass == Convolution::Forward) {
    const auto sliding = row.columns < kSlidingColumns ? nullptr
                         : row.sliding == 3            ? slide<T, 3>
                         : row.sliding == 5            ? slide<T, 5>
                         : row.sliding == 7            ? slide<T, 7>
                                                       : nullptr;
    const int64_t done = sliding ? row.channels - row.channels % (kVectorBytes / sizeof(T)) : 0;
    if (sliding) sliding(row, done);
    return channels_from<Convolution::Forward, T>(row, done);
  }
  if (pass == Convolution::InputGradient)
    return channels_from<Convolution::InputGradient, T>(row, 0);
  channels_from<Convolution::WeightGradient, T>(row, 0);
}

}  // namespace

void FRAZIL_SIMD::depthwise_row(Convolution::Pass pass, DType dtype, const DepthwiseRow& row) {
  dtype == DType::Float32 ? run<float>(pass, row) : run<double>(pass, row);
}

}  // namespace frazil::tensor::cpu
