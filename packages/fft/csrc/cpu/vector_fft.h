// A mixed-radix Stockham FFT in which each lane of a vector is a line of its own, so that no
// length needs a shuffle. Included once per instruction set.
#pragma once

#include "cpu/job.h"

namespace frazil::fft::cpu::FRAZIL_SIMD {

template <typename T>
struct Lanes {
  typedef T Vector __attribute__((vector_size(FRAZIL_SIMD_BYTES)));
};

template <typename T>
struct Point {
  using Vector = typename Lanes<T>::Vector;
  static constexpr int kLanes = FRAZIL_SIMD_BYTES / sizeof(T);

  Vector re, im;

  Point operator+(Point b) const { return {re + b.re, im + b.im}; }
  Point operator-(Point b) const { return {re - b.re, im - b.im}; }
  Point operator*(T b) const { return {re * b, im * b}; }
  Point operator*(Complex<double> b) const {
    const T c = b.re, s = b.im;
    return {re * c - im * s, re * s + im * c};
  }
  Point conj() const { return {re, -im}; }
  Point over_i() const { return {im, -re}; }
};

// One round: `count` butterflies for each of `stride` interleaved transforms. A kRadix of 0 stands
// for the odd `radix`.
template <int kRadix, typename T>
void butterflies(const Job& job, int radix, int64_t count, int64_t stride, const Point<T>* in,
                 Point<T>* out) {
  const int p = kRadix > 0 ? kRadix : radix;
  const int64_t gap = count * stride;
  for (int64_t j = 0; j < count; ++j) {
    for (int64_t q = 0; q < stride; ++q) {
      const Point<T>* x = in + j * stride + q;
      const auto put = [&](int k, Point<T> value) {
        out[(p * j + k) * stride + q] = j > 0 && k > 0 ? value * job.roots[j * k * stride] : value;
      };
      if constexpr (kRadix == 2) {
        put(0, x[0] + x[gap]);
        put(1, x[0] - x[gap]);
      } else if constexpr (kRadix == 4) {
        const Point<T> a = x[0] + x[2 * gap], b = x[0] - x[2 * gap];
        const Point<T> c = x[gap] + x[3 * gap], d = (x[gap] - x[3 * gap]).over_i();
        put(0, a + c);
        put(1, b + d);
        put(2, a - c);
        put(3, b - d);
      } else {
        Point<T> sums[kMaxRadix / 2 + 1], differences[kMaxRadix / 2 + 1], total = x[0];
        for (int r = 1; 2 * r < p; ++r) {
          sums[r] = x[r * gap] + x[(p - r) * gap];
          differences[r] = x[r * gap] - x[(p - r) * gap];
          total = total + sums[r];
        }
        put(0, total);
        for (int k = 1; 2 * k < p; ++k) {
          Point<T> even = x[0], odd{};
          for (int r = 1, power = k; 2 * r < p; ++r, power += power + k < p ? k : k - p) {
            even = even + sums[r] * T(job.roots[power * gap].re);
            odd = odd + differences[r] * T(job.roots[power * gap].im);
          }
          put(k, even - odd.over_i());
          put(p - k, even + odd.over_i());
        }
      }
    }
  }
}

// Two buffers, of which `data` holds the lines before and after each step.
template <typename T>
struct Tile {
  const Job& job;
  Point<T>*data, *spare;

  void swap() {
    Point<T>* const old = data;
    data = spare;
    spare = old;
  }

  // The DFT of job.points, with a negative exponent.
  void transform() {
    if (job.chirp == nullptr) return rounds();
    for (int64_t k = 0; k < job.fft_points; ++k) {
      data[k] = k < job.points ? data[k] * job.chirp[k] : Point<T>{};
    }
    rounds();
    for (int64_t k = 0; k < job.fft_points; ++k) data[k] = (data[k] * job.response[k]).conj();
    rounds();
    for (int64_t k = 0; k < job.points; ++k) data[k] = data[k].conj() * job.chirp[k];
  }

  // Between the DFT of (even + i odd) points and twice the real line's spectrum, in either
  // direction: see cuda/rows.cuh. It reads and writes points + 1 modes.
  void untangle() {
    for (int64_t k = 0; k <= job.points; ++k) {
      const Point<T> mirror = data[job.points - k].conj();
      spare[k] = data[k] + mirror + ((data[k] - mirror) * job.halves[k]).over_i();
    }
    swap();
  }

 private:
  void rounds() {
    const int* radix = job.radices;
    for (int64_t stride = 1; stride < job.fft_points; stride *= *radix++, swap()) {
      const auto step = *radix == 4   ? butterflies<4, T>
                        : *radix == 2 ? butterflies<2, T>
                        : *radix == 3 ? butterflies<3, T>
                        : *radix == 5 ? butterflies<5, T>
                                      : butterflies<0, T>;
      step(job, *radix, job.fft_points / stride / *radix, stride, data, spare);
    }
  }
};

}  // namespace frazil::fft::cpu::FRAZIL_SIMD
