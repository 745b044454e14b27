// The ways in which a launch deals the tiles of its sweeps to blocks.
#pragma once

#include "codegen/device/forms.cuh"

namespace frazil::fft::codegen {

// Tiles run across planes, so that only the last is ragged.
template <class Spec>
__forceinline__ void one_sweep(const Arguments& args) {
  constexpr unsigned kLines = Spec::sweep().lines, kWidth = Spec::sweep().width;
  Forms<Spec>(args, 0, threadIdx.x, blockIdx.x * kLines, args.planes * kWidth).run();
}

template <class Spec>
__forceinline__ void tile_of_plane(const Arguments& args, int which, unsigned thread,
                                   unsigned plane, unsigned tile) {
  constexpr unsigned kLines = Spec::sweep().lines, kWidth = Spec::sweep().width;
  Forms<Spec>(args, which, thread, plane * kWidth + tile * kLines, (plane + 1) * kWidth).run();
}

// A plane is so small that one block does both sweeps of it.
template <class First, class Second>
__forceinline__ void whole_planes(const Arguments& args) {
  tile_of_plane<First>(args, 0, threadIdx.x, blockIdx.x, 0);
  __syncthreads();
  tile_of_plane<Second>(args, 1, threadIdx.x, blockIdx.x, 0);
}

// The second sweep follows `lag` planes behind the first, and finds its input still in L2.
//
// A block takes its tile by a ticket, and a tile waits only for those of lower tickets. So the
// lowest unfinished ticket is always with a block that is running and need not wait, in whatever
// order the GPU starts blocks and however few it holds at once. A persistent block goes on until
// no ticket is left.
template <class First, class Second, bool kPersistent>
__forceinline__ void trailing_planes(const Arguments& args) {
  constexpr unsigned kFirst = First::sweep().tiles_in_plane();
  constexpr unsigned kBoth = kFirst + Second::sweep().tiles_in_plane();
  unsigned* const taken = args.finished + args.planes;
  __shared__ unsigned tickets[2];  // The next is written while slower threads may read this one.
  if (threadIdx.x == 0) tickets[0] = take_ticket(taken);
  __syncthreads();
  for (unsigned turn = 0;; turn ^= 1) {
    const unsigned plane = tickets[turn] / kBoth, tile = tickets[turn] % kBoth;
    if (kPersistent && plane >= args.planes + args.lag) return;
    const unsigned thread = kPersistent ? fresh_thread_index() : threadIdx.x;
    const bool leads = tile < kFirst && plane < args.planes;
    if (leads) {
      tile_of_plane<First>(args, 0, thread, plane, tile);
    } else if (tile >= kFirst && plane >= args.lag) {
      if (threadIdx.x == 0) wait_for(args.finished + plane - args.lag, kFirst);
      __syncthreads();
      tile_of_plane<Second>(args, 1, thread, plane - args.lag, tile - kFirst);
    }
    if (kPersistent && threadIdx.x == 0) tickets[turn ^ 1] = take_ticket(taken);
    if (kPersistent || leads) __syncthreads();
    if (leads && threadIdx.x == blockDim.x - 1) signal(args.finished + plane);
    if (!kPersistent) return;
  }
}

}  // namespace frazil::fft::codegen
