// Small DFTs within one thread's registers. Every index is a constant once unrolled.
#pragma once

#include "core/roots.h"

namespace frazil::fft::cuda {

template <typename T>
__device__ __forceinline__ Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <typename T>
__device__ __forceinline__ Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

template <typename T>
__device__ __forceinline__ Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Steps k and up of merging the DFTs of the even and the odd points.
template <int kRadix, int k, typename T>
__device__ __forceinline__ void merge_halves(Complex<T>* v) {
  const Complex<T> a = v[k], b = v[k + kRadix / 2];
  if constexpr (k == 0 || 4 * k == kRadix) {
    const Complex<T> turned = k == 0 ? b : Complex<T>{b.im, -b.re};
    v[k] = a + turned;
    v[k + kRadix / 2] = a - turned;
  } else {
    // Written as cos (1 + i tan), the root and both sums take six fused multiply-adds.
    constexpr Complex<double> root = root_of_unity(k, kRadix);
    constexpr T cosine = root.re, tangent = root.im / root.re;
    const T re = fma(-tangent, b.im, b.re), im = fma(tangent, b.re, b.im);
    v[k] = {fma(cosine, re, a.re), fma(cosine, im, a.im)};
    v[k + kRadix / 2] = {fma(-cosine, re, a.re), fma(-cosine, im, a.im)};
  }
  if constexpr (k + 1 < kRadix / 2) merge_halves<kRadix, k + 1>(v);
}

// The forward DFT of in[0], in[kStride], ..., for a radix of 2^a or 3 * 2^a.
template <int kRadix, int kStride, typename T>
__device__ __forceinline__ void butterfly(const Complex<T>* in, Complex<T>* out) {
  if constexpr (kRadix == 1) {
    out[0] = in[0];
  } else if constexpr (kRadix == 3) {
    constexpr T sine = root_of_unity(2, 3).im;
    const Complex<T> sum = in[kStride] + in[2 * kStride], gap = in[kStride] - in[2 * kStride];
    const Complex<T> middle{fma(T(-0.5), sum.re, in[0].re), fma(T(-0.5), sum.im, in[0].im)};
    out[0] = in[0] + sum;
    out[1] = {fma(sine, gap.im, middle.re), fma(-sine, gap.re, middle.im)};
    out[2] = {fma(-sine, gap.im, middle.re), fma(sine, gap.re, middle.im)};
  } else {
    static_assert(kRadix % 2 == 0);
    butterfly<kRadix / 2, 2 * kStride>(in, out);
    butterfly<kRadix / 2, 2 * kStride>(in + kStride, out + kRadix / 2);
    merge_halves<kRadix, 0>(out);
  }
}

}  // namespace frazil::fft::cuda
