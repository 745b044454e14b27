// The pass along a strided axis, alone or as transform, multiplier and reverse transform in one.
#pragma once

#include "cuda/line.cuh"

namespace frazil::fft::cuda {

template <typename T>
struct ColumnArguments {
  const Complex<T>* in;
  Complex<T>* out;
  Addressing from, to;
  int64_t columns;  // Of all outer slices together: tiles run across slices, so none is ragged.
  T flip, scale;

  const T* values = nullptr;  // Null when there is no multiplier.
  Symbol symbol = Symbol::kReal;
  int64_t strides[4] = {};  // In cells, and 0 along a broadcast axis.
  int64_t pitch = 1, last = 1;

  ColumnArguments(const Pass& pass, const Multiplier* multiplier, const void* input, void* output)
      : in(static_cast<const Complex<T>*>(input)),
        out(static_cast<Complex<T>*>(output)),
        from(pass.in, pass.outer, pass.inner),
        to(pass.out, pass.outer, pass.inner),
        columns(pass.outer * pass.inner),
        flip(-pass.sign),
        scale(pass.scale) {
    if (multiplier == nullptr) return;
    values = static_cast<const T*>(multiplier->values);
    symbol = multiplier->symbol;
    pitch = multiplier->pitch;
    last = multiplier->shape[3];
    int64_t stride = 1;
    for (int axis = 3; axis >= 0; stride *= multiplier->shape[axis--]) {
      strides[axis] = multiplier->shape[axis] == 1 ? 0 : stride;
    }
  }
};

__device__ __forceinline__ float reciprocal(float x) { return __fdividef(1, x); }
__device__ __forceinline__ double reciprocal(double x) { return __drcp_rn(x); }

// Multiplies the modes that this thread holds, and conjugates them for the way back.
template <int kLength, int kPoints, typename T>
__device__ __forceinline__ void multiply(Complex<T> (&v)[kPoints], unsigned t, int64_t column,
                                         const ColumnArguments<T>& args) {
  constexpr int kThreads = kLength / kPoints;
  const int64_t outer = column / args.from.step(), inner = column % args.from.step();
  const int64_t first = outer * args.strides[0] + t * args.strides[1] +
                        inner / args.pitch * args.strides[2] +
                        min(inner % args.pitch, args.last - 1) * args.strides[3];
  const int64_t step = kThreads * args.strides[1];
  if (args.symbol == Symbol::kReciprocal) {
    const T across = __ldg(args.values + first), lowest = t;
#pragma unroll
    for (int p = 0; p < kPoints; ++p) {
      const T mode = lowest + T(p * kThreads - (2 * p < kPoints ? 0 : kLength));
      const T sum = fma(mode, mode, across);
      const T factor = p == 0 && sum == 0 ? 0 : reciprocal(sum);
      v[p] = {v[p].re * factor, -v[p].im * factor};
    }
  } else if (args.symbol == Symbol::kReal) {
    const T* value = args.values + first;
#pragma unroll
    for (int p = 0; p < kPoints; ++p, value += step) {
      const T factor = __ldg(value);
      v[p] = {v[p].re * factor, -v[p].im * factor};
    }
  } else {
    const Complex<T>* value = reinterpret_cast<const Complex<T>*>(args.values) + first;
#pragma unroll
    for (int p = 0; p < kPoints; ++p, value += step) {
      const Complex<T> factor = *value;
      const Complex<T> product = v[p] * Complex<T>{factor.re, factor.im * args.flip};
      v[p] = {product.re, -product.im};
    }
  }
}

// A block takes kLanes neighbouring columns. It reads all of them before it writes any, so `in`
// and `out` may be one buffer when their blocks are the same.
template <typename T, int kLength, int kPoints, int kLanes, int kResident, bool kFused>
__global__ void __launch_bounds__(kLength / kPoints * kLanes, kResident)
    column_kernel(const ColumnArguments<T> args) {
  using Fft = Line<T, kLength, kPoints, kLanes>;
  extern __shared__ __align__(16) char shared[];
  const unsigned lane = threadIdx.x % kLanes, t = threadIdx.x / kLanes;
  T* room = reinterpret_cast<T*>(shared) + lane;
  // Lanes past the end redo the last column, since they must reach the barriers.
  const int64_t wanted = int64_t{blockIdx.x} * kLanes + lane;
  const int64_t column = min(wanted, args.columns - 1);
  const int64_t outer = column / args.from.step(), inner = column % args.from.step();

  Complex<T> v[kPoints];
  Fft::load(v, t, args.in + args.from.origin(outer) + inner, args.from);
  Fft::scale(v, 1, args.flip);
  Fft::transform(v, t, room);
  if constexpr (kFused) {
    multiply<kLength>(v, t, column, args);
    // Hiding that t is the same stops the compiler from spilling to keep the first set of roots.
    Fft::transform(v, __shfl_sync(~0u, t, threadIdx.x % 32), room);
  }
  Fft::scale(v, args.scale, args.scale * (kFused ? -args.flip : args.flip));
  if (wanted == column) Fft::store(v, t, args.out + args.to.origin(outer) + inner, args.to);
}

}  // namespace frazil::fft::cuda
