// The SIMD kernels: kernel.cpp and noise_kernel.cpp are compiled once for each instruction set.
#pragma once

#include <cstddef>

#include "core/maps.h"
#include "frazil/simd.h"
#include "samplers/noise.h"

namespace frazil::chacha::cpu {

// A multiple of every variant's lanes.
inline constexpr int kBatch = 64;

inline constexpr int kMostNoise = 32 * kBatch;

// Unrelated cipher states, transposed: word w of state i is words[w][i].
struct Batch {
  alignas(64) u32 words[kBlockWords][kBatch];
};

// `consecutive` writes `bytes` of mapped blocks, counting up in word 12 alone.
// `children` writes the first halves of `count` such blocks.
// `unrelated` writes the mapped blocks of the first `count` states, and may fill all kBatch.
// `transposed` writes the blocks that are `offsets` after a state's, and may use all kBatch.
// `quick_noise` writes the noise of `count` elements from the state's counter on, but for those
// that QuickNoise leaves open: it lists and counts them. Both arrays have room for kMostNoise.
// `add_noise` is NoiseGrid::add on arrays. Null values count as 0.
// `gumbels` is `gumbel` of each four words.
FRAZIL_SIMD_DECLARE(void consecutive(Map map, int rounds, const u32* state, std::size_t bytes,
                                     void* out);
                    void children(int rounds, const u32* state, std::size_t count, void* keys);
                    void unrelated(Map map, int rounds, const Batch& batch, int count, void* out);
                    void transposed(int rounds, const u32* state, const u32* offsets, int count,
                                    Batch& out);
                    int quick_noise(bool gaussian, double scale, int rounds, const u32* state,
                                    int count, double* noise, u32* open);
                    void add_noise(const NoiseGrid& grid, Type type, int count, const void* values,
                                   const double* noise, void* out);
                    void gumbels(const u32* words, int count, double* out);)

}  // namespace frazil::chacha::cpu
