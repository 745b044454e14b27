// The life of MPI and cuDecomp in this process, and the two exchanges that run through them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>

namespace frazil::fft::cudecomp {

// Collective over all MPI ranks. This one takes place `position`, row-major, in a p x q grid.
// Starts MPI if nobody has, and returns the number by which exchanges name the grid.
int64_t join(int p, int q, int position, const std::string& communication);

// One exchange along axis `cut` of a process grid, of rows * columns 4-byte words to a part.
struct Exchange {
  int64_t team, cut;
  // Without `halo`, an all-to-all of one part for each device. With it there are four parts, and
  // the outer two are overwritten by the neighbours' inner ones.
  bool halo, periodic;
  int64_t parts, rows, columns;
};

// Collective. The first exchange of each shape makes a grid descriptor, which is kept.
void run(const Exchange& exchange, void* in, void* out,
         const std::function<void*(size_t bytes)>& allocate, cudaStream_t stream);

// Collective. Frees everything, and ends MPI if `join` started it.
void shut_down();

}  // namespace frazil::fft::cudecomp
