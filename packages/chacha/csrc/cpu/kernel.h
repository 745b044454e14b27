// The SIMD kernels: kernel.cpp is compiled once for each instruction set.
#pragma once

#include <cstddef>

#include "core/maps.h"
#include "frazil/simd.h"

namespace frazil::chacha::cpu {

// A multiple of every variant's lanes.
inline constexpr int kBatch = 64;

// Unrelated cipher states, transposed: word w of state i is words[w][i].
struct Batch {
  alignas(64) u32 words[kBlockWords][kBatch];
};

// `consecutive` writes `bytes` of mapped blocks, counting up in word 12 alone.
// `unrelated` writes the mapped blocks of the first `count` states, and may fill all kBatch.
FRAZIL_SIMD_DECLARE(void consecutive(Map map, int rounds, const u32* state, std::size_t bytes,
                                     void* out);
                    void unrelated(Map map, int rounds, const Batch& batch, int count, void* out);)

}  // namespace frazil::chacha::cpu
