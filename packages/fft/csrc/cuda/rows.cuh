// The pass along the contiguous axis: complex, real to half spectrum, or back.
#pragma once

#include "cuda/line.cuh"

namespace frazil::fft::cuda {

// A real row of 2n points is read or written as n complex ones.
template <typename T>
struct RowArguments {
  const Complex<T>* in;
  Complex<T>* out;
  Addressing from, to;
  int64_t rows;
  Kind kind;
  T flip, scale, edge;

  RowArguments(const Pass& pass, const void* input, void* output)
      : in(static_cast<const Complex<T>*>(input)),
        out(static_cast<Complex<T>*>(output)),
        from(pass.kind == Kind::kRealToHalf ? Blocks{1, pass.length / 2} : pass.in, pass.outer, 1),
        to(pass.kind == Kind::kHalfToReal ? Blocks{1, pass.length / 2} : pass.out, pass.outer, 1),
        rows(pass.outer),
        kind(pass.kind),
        flip(-pass.sign),
        scale(pass.scale),
        edge(pass.edge) {}
};

// Turns the DFT z of (even + i odd) points into twice the real row's spectrum:
//   x[k] = (z[k] + conj z[n - k]) - i w^k (z[k] - conj z[n - k]),  w = exp(-pi i / n).
// Between two conjugations the same step goes the other way. Mode 0 is left to the caller.
template <typename Fft, int kLength, int kPoints, typename T>
__device__ __forceinline__ void untangle(Complex<T> (&v)[kPoints], unsigned t, T* room) {
  T* imaginary = room + Fft::kWords;
  Fft::barrier();
#pragma unroll
  for (int p = 0; p < kPoints; ++p) {
    room[t + p * Fft::kThreads] = v[p].re;
    imaginary[t + p * Fft::kThreads] = v[p].im;
  }
  Fft::barrier();
#pragma unroll
  for (int p = 0; p < kPoints; ++p) {
    const unsigned k = t + p * Fft::kThreads, other = p == 0 && t == 0 ? 0 : kLength - k;
    const Complex<T> mirror{room[other], -imaginary[other]};
    const Complex<T> odd = (v[p] - mirror) * kRoots<T, 1, kLength, 2 * kLength>.at[0][k];
    v[p] = v[p] + mirror + Complex<T>{odd.im, -odd.re};
  }
}

template <typename T, int kLength, int kPoints, int kRows, int kResident>
__global__ void __launch_bounds__(kLength / kPoints * kRows, kResident)
    row_kernel(const RowArguments<T> args) {
  using Fft = Line<T, kLength, kPoints, 1>;
  // Rows that share a warp start in different banks.
  constexpr int kRoom = 2 * Fft::kWords + Fft::kThreads % 32;
  __shared__ T shared[kRows][kRoom];
  const unsigned t = threadIdx.x % Fft::kThreads, local = threadIdx.x / Fft::kThreads;
  T* room = shared[local];
  const int64_t wanted = int64_t{blockIdx.x} * kRows + local;
  const int64_t row = min(wanted, args.rows - 1);
  const Complex<T>* in = args.in + args.from.origin(row);
  Complex<T>* out = args.out + args.to.origin(row);

  Complex<T> v[kPoints];
  Fft::load(v, t, in, args.from);
  if (args.kind != Kind::kRealToHalf) Fft::scale(v, 1, args.flip);
  if (args.kind == Kind::kHalfToReal) {
    // As in NumPy, the imaginary parts of the first and last modes do not count.
    const T first = v[0].re, last = t == 0 ? in[args.from.offset(kLength)].re : 0;
    untangle<Fft, kLength>(v, t, room);
    if (t == 0) v[0] = {args.edge * (first + last), args.edge * (last - first)};
  }
  Fft::transform(v, t, room);
  T scale = args.scale;
  if (args.kind == Kind::kRealToHalf) {
    const Complex<T> sums = v[0];
    untangle<Fft, kLength>(v, t, room);
    if (t == 0 && wanted == row) {
      v[0] = {2 * args.edge * (sums.re + sums.im), 0};
      out[args.to.offset(kLength)] = {scale * args.edge * (sums.re - sums.im), 0};
    }
    scale *= T(0.5);
  }
  Fft::scale(v, scale, scale * (args.kind == Kind::kHalfToReal ? -1 : args.flip));
  if (wanted == row) Fft::store(v, t, out, args.to, kLength + (args.kind == Kind::kRealToHalf));
}

}  // namespace frazil::fft::cuda
