// The GPU's local transforms by cuFFT, free of XLA and Python. All of them throw on failure.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "core/dense.h"

namespace frazil::fft::cuda {

// Gives device memory that stays valid for the work now being queued, or null.
using Allocate = std::function<void*(size_t bytes)>;

// Runs cuFFT, with a cached plan. A transform to real values overwrites its input.
void run_dense(const Dense& dense, void* in, void* out, const Allocate& allocate,
               cudaStream_t stream);

// Replaces the planes of a half spectrum that are their own mirror image by their Hermitian part.
// That part is all that NumPy reads, whereas cuFFT's result is undefined if there is any other.
void make_hermitian(const Dense& dense, void* spectrum, cudaStream_t stream);

}  // namespace frazil::fft::cuda
