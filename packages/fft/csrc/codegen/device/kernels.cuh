// The ways in which a launch deals the tiles of its sweeps to blocks.
#pragma once

#include "codegen/device/forms.cuh"

namespace frazil::fft::codegen {

// Tiles run across planes, so that only the last is ragged.
template <class Spec>
__forceinline__ void one_sweep(const Arguments& args) {
  constexpr unsigned kLines = Spec::sweep().lines, kWidth = Spec::sweep().width;
  Forms<Spec>(args, 0, blockIdx.x * kLines, args.planes * kWidth).run();
}

template <class Spec>
__forceinline__ void tile_of_plane(const Arguments& args, int which, unsigned plane,
                                   unsigned tile) {
  constexpr unsigned kLines = Spec::sweep().lines, kWidth = Spec::sweep().width;
  Forms<Spec>(args, which, plane * kWidth + tile * kLines, (plane + 1) * kWidth).run();
}

// A plane is so small that one block does both sweeps of it.
template <class First, class Second>
__forceinline__ void whole_planes(const Arguments& args) {
  tile_of_plane<First>(args, 0, blockIdx.x, 0);
  __syncthreads();
  tile_of_plane<Second>(args, 1, blockIdx.x, 0);
}

// The second sweep follows `lag` planes behind the first, and finds its input still in L2. A block
// waits only for blocks of lower index, which the GPU starts first; CUB's scan relies on the same.
template <class First, class Second>
__forceinline__ void trailing_planes(const Arguments& args) {
  constexpr unsigned kFirst = First::sweep().tiles_in_plane();
  constexpr unsigned kBoth = kFirst + Second::sweep().tiles_in_plane();
  const unsigned plane = blockIdx.x / kBoth, tile = blockIdx.x % kBoth;
  if (tile < kFirst) {
    if (plane >= args.planes) return;
    tile_of_plane<First>(args, 0, plane, tile);
    __syncthreads();
    if (threadIdx.x == 0) signal(args.finished + plane);
  } else if (plane >= args.lag) {
    if (threadIdx.x == 0) wait_for(args.finished + plane - args.lag, kFirst);
    __syncthreads();
    tile_of_plane<Second>(args, 1, plane - args.lag, tile - kFirst);
  }
}

}  // namespace frazil::fft::codegen
