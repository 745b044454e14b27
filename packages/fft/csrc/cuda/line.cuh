// A Stockham FFT of one line, held in the registers of a group of threads.
#pragma once

#include <numeric>

#include "core/pass.h"
#include "cuda/butterfly.cuh"

namespace frazil::fft::cuda {

template <typename T, int kRows, int kColumns, int kOrder>
__device__ const Roots<T, kRows, kColumns, kOrder> kRoots =
    Roots<T, kRows, kColumns, kOrder>::make();

// A load that brings 256 bytes into L2, where the neighbouring tile is about to look for them.
__device__ __forceinline__ Complex<float> load_wide(const Complex<float>* cell) {
  Complex<float> v;
  asm volatile("ld.global.L2::256B.v2.f32 {%0, %1}, [%2];" : "=f"(v.re), "=f"(v.im) : "l"(cell));
  return v;
}

__device__ __forceinline__ Complex<double> load_wide(const Complex<double>* cell) {
  Complex<double> v;
  asm volatile("ld.global.L2::256B.v2.f64 {%0, %1}, [%2];" : "=d"(v.re), "=d"(v.im) : "l"(cell));
  return v;
}

// Thread t holds points t, t + kThreads, ... of the line, before the transform and after it. So
// loads and stores coalesce alike, and a second transform can follow with no reordering.
//
// Between rounds the points cross through shared memory, where kLanes lines are interleaved. The
// real parts go first and then the imaginary ones, which halves the room that a tile needs.
template <typename T, int kLength, int kPoints, int kLanes>
struct Line {
  static constexpr int kThreads = kLength / kPoints;
  static constexpr int kFirstRadix = kPoints & -kPoints;
  static_assert(kThreads > 1 && (kThreads & (kThreads - 1)) == 0);

  // One spare word after each first-round butterfly spreads its writes over the banks. The slot
  // of a sum is the sum of the slots wherever that is used below, so offsets are constants.
  static constexpr int slot(unsigned index) { return (index + index / kFirstRadix) * kLanes; }
  static constexpr int kWords = (kLength + kLength / kFirstRadix) * kLanes;

  static __device__ __forceinline__ void barrier() {
    if constexpr (kThreads * kLanes <= 32) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  // kDone is the length of the transforms that earlier rounds have finished.
  template <int kDone = 1>
  static __device__ __forceinline__ void transform(Complex<T> (&v)[kPoints], unsigned t, T* room) {
    constexpr int kRadix = kDone == 1 ? kFirstRadix : std::gcd(kPoints, kLength / kDone);
    constexpr int kCount = kPoints / kRadix;
#pragma unroll
    for (int b = 0; b < kCount; ++b) {
      if constexpr (kDone > 1) {
        const auto& roots = kRoots<T, kRadix - 1, kDone, kDone * kRadix>;
        const unsigned k = (t + b * kThreads) % kDone;
#pragma unroll
        for (int r = 1; r < kRadix; ++r) v[b + r * kCount] = v[b + r * kCount] * roots.at[r - 1][k];
      }
      Complex<T> out[kRadix];
      butterfly<kRadix, kCount>(v + b, out);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) v[b + r * kCount] = out[r];
    }
    if constexpr (kDone * kRadix < kLength) {
      cross<kDone, kRadix, &Complex<T>::re>(v, t, room);
      cross<kDone, kRadix, &Complex<T>::im>(v, t, room);
      transform<kDone * kRadix>(v, t, room);
    }
  }

  static __device__ __forceinline__ void load(Complex<T> (&v)[kPoints], unsigned t,
                                              const Complex<T>* line, const Addressing& at) {
    if (at.contiguous()) {
      const int64_t step = kLanes == 1 ? 1 : at.step();
      line += t * step;
#pragma unroll
      for (int p = 0; p < kPoints; ++p, line += kThreads * step)
        v[p] = kLanes == 1 ? *line : load_wide(line);
    } else {
#pragma unroll
      for (int p = 0; p < kPoints; ++p) v[p] = load_wide(line + at.offset(t + p * kThreads));
    }
  }

  // Writes the line, and zeros from cell `end` to the end of the last block.
  static __device__ __forceinline__ void store(const Complex<T> (&v)[kPoints], unsigned t,
                                               Complex<T>* line, const Addressing& at,
                                               unsigned end = kLength) {
    if (at.contiguous()) {
      const int64_t step = kLanes == 1 ? 1 : at.step();
      Complex<T>* cell = line + t * step;
#pragma unroll
      for (int p = 0; p < kPoints; ++p, cell += kThreads * step) *cell = v[p];
    } else {
#pragma unroll
      for (int p = 0; p < kPoints; ++p) line[at.offset(t + p * kThreads)] = v[p];
    }
#pragma unroll 1
    for (unsigned index = end + t; index < at.padded(); index += kThreads) {
      line[at.offset(index)] = {0, 0};
    }
  }

  // The transform with a positive exponent is the negative one between two conjugations.
  static __device__ __forceinline__ void scale(Complex<T> (&v)[kPoints], T re, T im) {
#pragma unroll
    for (int p = 0; p < kPoints; ++p) v[p] = {v[p].re * re, v[p].im * im};
  }

 private:
  template <int kDone, int kRadix, T Complex<T>::* kPart>
  static __device__ __forceinline__ void cross(Complex<T> (&v)[kPoints], unsigned t, T* room) {
    constexpr int kCount = kPoints / kRadix;
    barrier();
#pragma unroll
    for (int b = 0; b < kCount; ++b) {
      const unsigned j = t + b * kThreads;
      T* first = room + slot(j / kDone * kDone * kRadix + j % kDone);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) first[slot(r * kDone)] = v[b + r * kCount].*kPart;
    }
    barrier();
#pragma unroll
    for (int p = 0; p < kPoints; ++p) v[p].*kPart = room[slot(t) + slot(p * kThreads)];
  }
};

}  // namespace frazil::fft::cuda
