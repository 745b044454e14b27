// The GPU kernels. Each thread makes one block at a time, and a team of 32 passes its blocks
// through shared memory, so that neighbouring threads write neighbouring addresses.
#pragma once

#include "cuda/runtime.h"
#include "samplers/element.h"

namespace frazil::chacha::gpu {

inline constexpr int kThreads = 128;

// A team's 32 blocks as 128 quarters. The quarters of a block are permuted, which keeps both the
// writes (a block to a thread) and the reads (a quarter to a thread) free of bank conflicts.
class Stage {
 public:
  __device__ Stage() : lane_(threadIdx.x % kTeam) {
    __shared__ uint4 quarters[4 * kThreads];
    team_ = quarters + 4 * (threadIdx.x - lane_);
  }

  __device__ void put(const u32* x) const {
    sync_team();
    CHACHA_UNROLL
    for (int q = 0; q < 4; ++q) {
      team_[4 * lane_ + (q ^ (lane_ >> 1 & 3))] =
          make_uint4(x[4 * q], x[4 * q + 1], x[4 * q + 2], x[4 * q + 3]);
    }
    sync_team();
  }

  // Quarter lane + 32 i.
  __device__ uint4 get(int i) const { return team_[(lane_ ^ (lane_ >> 3)) + kTeam * i]; }

 private:
  u32 lane_;
  uint4* team_;
};

struct Slot {
  u64 row, column;

  __device__ Slot(const Plan& plan, u64 slot) {
    const u64 width = plan.blocks_per_row;
    row = plan.rows == 1 ? 0 : width == 1 ? slot : slot / width;
    column = slot - row * width;
  }
};

#ifdef __HIPCC__
using RoundLanes = OneLane;
template <int kLeast>
using MultiplyingLanes = OneLane;
#else
static __constant__ u32 opaque_one = 1, opaque_byte = 1 << 8, opaque_half = 1 << 16;

// Adds as a * 1 + b with a 1 that the compiler cannot see, which pins every addition to the
// multiplier and leaves the integer pipe to the xors and rotations.
struct RoundLanes : OneLane {
  static CHACHA_INLINE Word add(Word a, Word b) {
#ifdef __CUDA_ARCH__
    asm("mad.lo.u32 %0, %0, %1, %2;" : "+r"(a) : "r"(opaque_one), "r"(b));
    return a;
#else
    return a + b;
#endif
  }
};

// Gives the multiplier the rotations by whole bytes too, from kLeast bits up: a dot product picks
// out the top bytes, and a product shifts the rest. That is two instructions for one, so it pays
// only until the two pipes are equally busy. It is kept to Hopper, where that was measured.
template <int kLeast>
struct MultiplyingLanes : RoundLanes {
  template <int N>
  static CHACHA_INLINE Word rotate(Word x) {
#if __CUDA_ARCH__ == 900
    if constexpr (N == 16) return x * opaque_half + __dp2a_lo(x, 1u << 8, 0u);
    if constexpr (N == 8 && kLeast == 8) return x * opaque_byte + __dp4a(x, 1u << 24, 0u);
#endif
    return OneLane::rotate<N>(x);
  }
};
#endif

// `block` without a loop, which is faster and much more code. kAlone says that the caller has no
// arithmetic of its own for the multiplier.
template <bool kAlone = false>
__device__ __forceinline__ void unrolled_block(const u32* state, int rounds, u32* x) {
  CHACHA_UNROLL
  for (int i = 0; i < kBlockWords; ++i) x[i] = state[i];
  double_round<OneLane>(x);
  CHACHA_UNROLL
  for (int done = 2; done < 20; done += 2) {
    if ((done == 8 || done == 12) && done == rounds) break;
    one_round<MultiplyingLanes<16>, 0>(x);
    if (kAlone && done % 4 == 0) {
      one_round<MultiplyingLanes<8>, 1>(x);
    } else {
      one_round<MultiplyingLanes<16>, 1>(x);
    }
  }
  CHACHA_UNROLL
  for (int i = 0; i < kBlockWords; ++i) x[i] += state[i];
}

template <Map M, bool kUnrolled = true>
__device__ __forceinline__ void mapped_block(const Plan& plan, u64 row, u64 index, u32* x) {
  u32 state[kBlockWords];
  plan.state(row, index, state);
  if constexpr (kUnrolled) {
    unrolled_block(state, plan.rounds, x);
  } else {
    block<OneLane>(state, plan.rounds, x);
  }
  Maps<OneLane>::apply<M>(x);
}

// Long rows of a direct plan: thread block (x, y) makes `steps` × kThreads whole blocks of row y.
// The launcher sees to it that the counter does not carry out of word 12 on the way, and that
// the plan has no shard axes. With kChildren the plan is a `split`, which keeps half of each block.
//
// The integer pipe is the limit: it does the xors and most rotations, of 640 in a ChaCha20 block.
// So the loop holds nothing else for it: no bounds, no addresses, no counter but word 12.
//
// A row is written from its end, so that the next kernel finds its start still in the L2 cache.
template <int kRounds, Map M, bool kChildren>
__global__ void __launch_bounds__(kThreads)
    long_rows(const CHACHA_GRID_CONSTANT Plan plan, int steps) {
  const Stage stage;
  const u64 row = blockIdx.y;
  const u64 column = u64{gridDim.x - 1 - blockIdx.x} * steps * kThreads + threadIdx.x;
  u32 state[kBlockWords];
  // Plan::start's divisions would cost the state its place in the warp's shared registers.
  const u64 start = plan.first + plan.position.item(row * plan.position.items.step) * plan.stride;
  plan.key_state(row * plan.key_items.step, (start >> plan.shift) + column - threadIdx.x, state);
  state[12] += threadIdx.x;
  const u32 lane = threadIdx.x % kTeam;
  constexpr int kQuarters = kChildren ? 2 : 4;
  uint4* out = reinterpret_cast<uint4*>(static_cast<u8*>(plan.out) + row * plan.count * plan.size) +
               (kChildren ? 2 * column : 4 * (column - lane) + lane);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, state[12] += kThreads, out += kQuarters * kThreads) {
    u32 x[kBlockWords];
    unrolled_block<M == Map::none>(state, kRounds, x);
    Maps<OneLane>::apply<M>(x);
    if constexpr (kChildren) {
      out[0] = make_uint4(x[0], x[1], x[2], x[3]), out[1] = make_uint4(x[4], x[5], x[6], x[7]);
    } else {
      stage.put(x);
      CHACHA_UNROLL
      for (int i = 0; i < 4; ++i) out[kTeam * i] = stage.get(i);
    }
  }
}

// A direct plan whose rows are whole blocks, so that slot s is block s of the output.
template <Map M>
__global__ void __launch_bounds__(kThreads) whole_blocks(const CHACHA_GRID_CONSTANT Plan plan) {
  const Stage stage;
  const u64 slots = plan.slots(), slot = u64{blockIdx.x} * kThreads + threadIdx.x;
  const u32 lane = threadIdx.x % kTeam;
  if (slot - lane >= slots) return;
  const Slot at(plan, lesser(slot, slots - 1));
  u32 x[kBlockWords];
  mapped_block<M>(plan, at.row, (plan.start(at.row) >> plan.shift) + at.column, x);
  stage.put(x);
  const u32 quarters = 4 * static_cast<u32>(lesser<u64>(slots - (slot - lane), kTeam));
  uint4* out = static_cast<uint4*>(plan.out) + 4 * (slot - lane) + lane;
  CHACHA_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (lane + kTeam * i < quarters) out[kTeam * i] = stage.get(i);
  }
}

// The whole blocks of an aligned plan whose parameters do not vary along a row. A cheap sampler
// would spend most of its time in `elements` finding its place; here all stays in registers.
template <class Sampler, Type kType, int kPerBlock>
__global__ void __launch_bounds__(kThreads)
    packed(const CHACHA_GRID_CONSTANT Plan plan, int* invalid) {
  constexpr int kSize = size_of(kType), kWords = kPerBlock * kSize / 4;
  const u64 slot = u64{blockIdx.x} * kThreads + threadIdx.x;
  if (slot >= plan.slots()) return;
  const Slot at(plan, slot);
  const u64 index = plan.start(at.row) + at.column * kPerBlock;
  const u64 offset = at.row * plan.count + at.column * kPerBlock;
  u32 x[kBlockWords], y[kWords] = {};
  mapped_block<Sampler::kMap>(plan, at.row, index / kPerBlock, x);
  const Sampler sampler(plan, at.row, offset);
  if (!sampler.valid) {
    if (invalid) *invalid = 1;
    return;
  }
  CHACHA_UNROLL
  for (int i = 0; i < kPerBlock; ++i) {
    const u64 bits = sampler(Element{plan, kType, x, i, at.row, index + i, offset + i});
    y[i * kSize / 4] |= static_cast<u32>(bits) << i * kSize % 4 * 8;
    if constexpr (kSize == 8) y[2 * i + 1] = static_cast<u32>(bits >> 32);
  }
  uint4* out = reinterpret_cast<uint4*>(static_cast<u8*>(plan.out) + offset * kSize);
  CHACHA_UNROLL
  for (int i = 0; i < kWords; i += 4) out[i / 4] = make_uint4(y[i], y[i + 1], y[i + 2], y[i + 3]);
}

// A block in shared memory, with what its elements need to know.
struct alignas(16) Staged {
  u32 words[kBlockWords];
  u64 row, index, offset;  // Of the block's first element, even if the row begins after it.
  int begin, end;          // The places that are in the row.
  u32 padding[4];          // An odd number of 16-byte units spreads writes over the banks.
};

// Any plan, from block `skip` of each row on. Raises `*invalid`, if given, at a bad parameter.
template <class Sampler>
__global__ void __launch_bounds__(kThreads)
    elements(const CHACHA_GRID_CONSTANT Plan plan, u64 skip, int* invalid) {
  __shared__ Staged staged[kThreads];
  const u32 lane = threadIdx.x % kTeam, per_block = 1 << plan.shift;
  const u64 slot = u64{blockIdx.x} * kThreads + threadIdx.x;
  if (slot - lane >= plan.slots()) return;
  const Slot at(plan, lesser(slot, plan.slots() - 1));
  const u64 start = plan.start(at.row), number = (start >> plan.shift) + skip + at.column;
  u32 x[kBlockWords];
  mapped_block<Sampler::kMap, false>(plan, at.row, number, x);

  Staged& mine = staged[threadIdx.x];
  CHACHA_UNROLL
  for (int i = 0; i < kBlockWords; ++i) mine.words[i] = x[i];
  const i64 lead = static_cast<i64>((number << plan.shift) - start);
  mine.row = at.row, mine.index = start + lead, mine.offset = at.row * plan.count + lead;
  mine.begin = lead < 0 ? -lead : 0;
  mine.end = slot < plan.slots() ? lesser<i64>(plan.count - lead, per_block) : 0;
  sync_team();

  const bool shared = plan.shares_params();
  Sampler sampler(plan, 0, 0);
#pragma unroll 1
  for (u32 i = lane; i < kTeam * per_block; i += kTeam) {
    const Staged& from = staged[threadIdx.x - lane + (i >> plan.shift)];
    const int place = i & (per_block - 1);
    if (place < from.begin || place >= from.end) continue;
    const Element e{plan,     plan.type,          from.words,         place,
                    from.row, from.index + place, from.offset + place};
    if (!shared) sampler = Sampler(plan, e.row, e.offset);
    if (sampler.valid) {
      store(plan.out, e.offset, plan.size, sampler(e));
    } else if (invalid) {
      *invalid = 1;
    }
  }
}

}  // namespace frazil::chacha::gpu
