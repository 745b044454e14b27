// Small DFTs within one thread's registers. Every index is a constant once unrolled.
#pragma once

#include "core/roots.h"

namespace frazil::fft::codegen {

template <typename T>
__forceinline__ Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <typename T>
__forceinline__ Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

template <typename T>
__forceinline__ Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <typename T>
__forceinline__ Complex<T> operator*(Complex<T> a, T b) {
  return {a.re * b, a.im * b};
}

template <typename T>
__forceinline__ Complex<T> conjugate(Complex<T> a, bool wanted = true) {
  return {a.re, wanted ? -a.im : a.im};
}

template <typename T>
__forceinline__ Complex<T> times_i(Complex<T> a) {
  return {-a.im, a.re};
}

template <typename T, int kOrder>
struct Circle {
  Complex<T> root[kOrder] = {};

  constexpr Circle() {
    for (int k = 0; k < kOrder; ++k) {
      const Complex<double> exact = root_of_unity(k, kOrder);
      root[k] = {T(exact.re), T(exact.im)};
    }
  }
};

constexpr int lowest_prime(int n) { return n % 2 == 0 ? 2 : n % 3 == 0 ? 3 : n % 5 == 0 ? 5 : 7; }
constexpr int power_in(int n, int prime) {
  return n % prime ? 1 : prime * power_in(n / prime, prime);
}

// Steps k and up of merging the DFTs of the even and the odd points.
template <int kRadix, int k, typename T>
__forceinline__ void merge_halves(Complex<T>* v) {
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

template <int kRadix, int kStride, typename T>
__forceinline__ void power_of_two(const Complex<T>* in, Complex<T>* out) {
  if constexpr (kRadix == 1) {
    out[0] = in[0];
  } else {
    power_of_two<kRadix / 2, 2 * kStride>(in, out);
    power_of_two<kRadix / 2, 2 * kStride>(in + kStride, out + kRadix / 2);
    merge_halves<kRadix, 0>(out);
  }
}

// Opposite points share their cosines, and opposite modes their sums.
template <int kPrime, typename T>
__forceinline__ void odd_prime(const Complex<T>* in, Complex<T>* out) {
  constexpr Circle<T, kPrime> circle;
  out[0] = in[0];
#pragma unroll
  for (int k = 1; 2 * k < kPrime; ++k) {
    out[0] = out[0] + (in[k] + in[kPrime - k]);
    Complex<T> even = in[0], odd = (in[1] - in[kPrime - 1]) * circle.root[k].im;
#pragma unroll
    for (int n = 1; 2 * n < kPrime; ++n) {
      const Complex<T> root = circle.root[n * k % kPrime];
      even = even + (in[n] + in[kPrime - n]) * root.re;
      if (n > 1) odd = odd + (in[n] - in[kPrime - n]) * root.im;
    }
    out[k] = even + times_i(odd);
    out[kPrime - k] = even - times_i(odd);
  }
}

template <int kRadix, typename T>
__forceinline__ void butterfly(Complex<T> (&v)[kRadix]);

// DFTs of kA points and then of kB. If those are coprime, an order of the points (Good and Thomas)
// saves the roots between the two.
template <int kA, int kB, typename T>
__forceinline__ void composite(const Complex<T>* in, Complex<T>* out) {
  constexpr int kRadix = kA * kB;
  constexpr bool kCoprime = kB % lowest_prime(kA) != 0;
  constexpr Circle<T, kCoprime ? 1 : kRadix> circle;
  Complex<T> middle[kA][kB];
#pragma unroll
  for (int b = 0; b < kB; ++b) {
    Complex<T> v[kA];
#pragma unroll
    for (int a = 0; a < kA; ++a) v[a] = in[(a * kB + b * (kCoprime ? kA : 1)) % kRadix];
    butterfly(v);
#pragma unroll
    for (int a = 0; a < kA; ++a) {
      middle[a][b] = kCoprime || a * b == 0 ? v[a] : v[a] * circle.root[kCoprime ? 0 : a * b];
    }
  }
#pragma unroll
  for (int a = 0; a < kA; ++a) butterfly(middle[a]);
#pragma unroll
  for (int k = 0; k < kRadix; ++k) out[k] = middle[k % kA][kCoprime ? k % kB : k / kA];
}

// The DFT with a negative exponent, for a radix with the factors 2, 3, 5 and 7.
template <int kRadix, typename T>
__forceinline__ void butterfly(Complex<T> (&v)[kRadix]) {
  constexpr int kPrime = lowest_prime(kRadix), kPower = power_in(kRadix, kPrime);
  Complex<T> out[kRadix];
  if constexpr ((kRadix & (kRadix - 1)) == 0) {
    power_of_two<kRadix, 1>(v, out);
  } else if constexpr (kRadix == kPrime) {
    odd_prime<kRadix>(v, out);
  } else {
    constexpr int kFirst = kPower < kRadix ? kPower : kPrime;
    composite<kFirst, kRadix / kFirst>(v, out);
  }
#pragma unroll
  for (int k = 0; k < kRadix; ++k) v[k] = out[k];
}

}  // namespace frazil::fft::codegen
