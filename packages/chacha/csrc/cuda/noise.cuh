// The GPU kernels of the discrete noise samplers, and of Poisson counts.
//
// A thread block takes a span of elements through QuickNoise, with all its threads in step. The few
// that are left open wait in shared memory, and go through the full sampler together at the end.
#pragma once

#include "cuda/kernels.cuh"
#include "samplers/noise.h"
#include "samplers/poisson.h"
#include "samplers/quick_noise.h"

namespace frazil::chacha::gpu {

inline constexpr int kMostNoiseSteps = 64;

// At most kMostNoiseSteps × kThreads consecutive elements of a row.
struct Span {
  const void* values;
  void* out;
  u64 offset;  // Of the first element, in `values` and `out`,
  u64 index;   // and in the stream.
  u32 count;
};

// kUsual promises float32 values and 20 rounds, and buys speed with much more code.
template <bool kGaussian, bool kUsual>
__device__ __forceinline__ void noise_span(const Plan& plan, u64 row, const Span& span, Type type,
                                           const NoiseGrid& grid) {
  __shared__ u16 waiting[kMostNoiseSteps * kThreads];
  __shared__ u32 waiting_count;
  if (threadIdx.x == 0) waiting_count = 0;
  __syncthreads();

  const int size = size_of(type);
  const void* values =
      span.values ? static_cast<const u8*>(span.values) + span.offset * size : nullptr;
  void* out = static_cast<u8*>(span.out) + span.offset * size;
  u32 state[kBlockWords], x[kBlockWords];
  plan.state(row, span.index, state);
  // The loop counts in word 12 alone.
  const bool all_wait = grid.steps == 0 || state[12] + span.count < state[12];
  if (!all_wait) {
    const QuickNoise quick(grid.steps);
    state[12] += threadIdx.x;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < span.count; i += kThreads, state[12] += kThreads) {
      const u64 bits = kUsual || values ? load(values, i, size) : 0;
      if constexpr (kUsual) {
        unrolled_block(state, 20, x);
      } else {
        block<RoundLanes>(state, plan.rounds, x);
      }
      const double noise =
          quick.value(kUsual || quick.is_wide() ? quick.choose<kGaussian, true>(x)
                                                : quick.choose<kGaussian, false>(x));
      if (noise == noise) {
        store(out, i, size, grid.add(type, bits, noise));
      } else {
        waiting[atomicAdd(&waiting_count, 1)] = static_cast<u16>(i);
      }
    }
  }
  __syncthreads();

  const u32 left = all_wait ? span.count : waiting_count;
#pragma unroll 1
  for (u32 n = threadIdx.x; n < left; n += kThreads) {
    const u32 i = all_wait ? n : waiting[n];
    u32 words[kBlockWords];
    extra_block(plan, row, span.index + i, 0, words);
    const Element e{plan, type, words, 0, row, span.index + i, span.offset + i};
    store(out, i, size, noised<kGaussian>(e, grid, values ? load(values, i, size) : 0));
  }
}

// Rows whose scale does not vary along them. `spans` thread blocks share each row.
template <bool kGaussian, bool kUsual>
__global__ void __launch_bounds__(kThreads, 6)
    noise_rows(const CHACHA_GRID_CONSTANT Plan plan, u32 spans, u32 width, int* invalid) {
  const u64 row = blockIdx.x / spans, column = u64{blockIdx.x % spans} * width;
  const Type type = kUsual ? Type::float32 : plan.type;
  const NoiseGrid grid(plan.kind, type, plan.params[0].real(row, 0));
  if (!grid.valid) {
    if (invalid) *invalid = 1;
    return;
  }
  const Span span{plan.values, plan.out, row * plan.count + column, plan.start(row) + column,
                  static_cast<u32>(lesser<u64>(plan.count - column, width))};
  noise_span<kGaussian, kUsual>(plan, row, span, type, grid);
}

// Poisson counts in the same way, for rows whose mean does not vary along them. Most need only
// their first attempt, and no logarithm.
static __global__ void __launch_bounds__(kThreads)
    poisson_rows(const CHACHA_GRID_CONSTANT Plan plan, u32 spans, u32 width, int* invalid) {
  const u64 row = blockIdx.x / spans, column = u64{blockIdx.x % spans} * width;
  const u64 index = plan.start(row) + column, offset = row * plan.count + column;
  const Poisson sampler(plan, row, offset);
  if (!sampler.valid) {
    if (invalid) *invalid = 1;
    return;
  }
  __shared__ u16 waiting[kMostNoiseSteps * kThreads];
  __shared__ u32 waiting_count;
  if (threadIdx.x == 0) waiting_count = 0;
  __syncthreads();

  const u32 count = static_cast<u32>(lesser<u64>(plan.count - column, width));
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += kThreads) {
    u32 x[kBlockWords];
    mapped_block<Map::none>(plan, row, index + i, x);
    const double k = sampler.count<false>(join(x), join(x + 2));
    if (k >= 0) {
      store(plan.out, offset + i, plan.size, static_cast<i64>(k));
    } else {
      waiting[atomicAdd(&waiting_count, 1)] = static_cast<u16>(i);
    }
  }
  __syncthreads();

#pragma unroll 1
  for (u32 n = threadIdx.x; n < waiting_count; n += kThreads) {
    const u32 i = waiting[n];
    u32 words[kBlockWords];
    extra_block(plan, row, index + i, 0, words);
    const Element e{plan, plan.type, words, 0, row, index + i, offset + i};
    store(plan.out, e.offset, plan.size, sampler(e));
  }
}

// Arrays that share a key and a launch. With a Plan, they fit the 4 KB of a kernel's arguments.
struct Leaves {
  static constexpr int kMost = 64;
  struct Leaf {
    const void *values, *scale;
    void* out;
    u64 first;
    u32 count, end_block;  // The thread blocks before `end_block` serve the leaves up to this one.
    Type type, scale_type;
  } leaf[kMost];
  int count;
};
static_assert(sizeof(Plan) + sizeof(Leaves) + 16 <= 4096);

template <bool kGaussian>
__global__ void __launch_bounds__(kThreads, 6)
    noise_leaves(const CHACHA_GRID_CONSTANT Plan plan, const CHACHA_GRID_CONSTANT Leaves leaves,
                 u32 width, int* invalid) {
  // A binary search: each step may miss the cache of constants.
  int at = 0;
  for (int step = Leaves::kMost / 2; step; step /= 2) {
    const int past = at + step;
    if (past < leaves.count && blockIdx.x >= leaves.leaf[past - 1].end_block) at = past;
  }
  const Leaves::Leaf& leaf = leaves.leaf[at];
  const u32 column = (blockIdx.x - (at ? leaves.leaf[at - 1].end_block : 0)) * width;
  const NoiseGrid grid(plan.kind, leaf.type,
                       Param{leaf.scale_type, Extent::shared, leaf.scale}.real(0, 0));
  if (!grid.valid) {
    if (invalid) *invalid = 1;
    return;
  }
  const Span span{leaf.values, leaf.out, column, leaf.first + column,
                  lesser(leaf.count - column, width)};
  noise_span<kGaussian, false>(plan, 0, span, leaf.type, grid);
}

}  // namespace frazil::chacha::gpu
