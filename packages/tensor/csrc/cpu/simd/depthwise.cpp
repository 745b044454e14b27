// The loops of depthwise.h, built once per instruction set.
#include "cpu/depthwise.h"

#include "cpu/simd/math.h"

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
  if (pass == Convolution::Forward) return channels_from<Convolution::Forward, T>(row, 0);
  if (pass == Convolution::InputGradient)
    return channels_from<Convolution::InputGradient, T>(row, 0);
  channels_from<Convolution::WeightGradient, T>(row, 0);
}

}  // namespace

void FRAZIL_SIMD::depthwise_row(Convolution::Pass pass, DType dtype, const DepthwiseRow& row) {
  dtype == DType::Float32 ? run<float>(pass, row) : run<double>(pass, row);
}

}  // namespace frazil::tensor::cpu
