// ChaCha as a stream cipher, on host memory.
#pragma once

#include <array>

#include "core/job.h"

namespace frazil::chacha::cpu {

using State = std::array<u32, kBlockWords>;

// out = in ^ ChaCha20 from `state` on. `in` may be `out`.
void stream_xor(const State& state, Source source, const u8* in, u8* out, u64 bytes);

// HChaCha20: the key that XChaCha20 derives from a state holding the nonce's first 16 bytes.
std::array<u32, 8> hchacha(State state);

}  // namespace frazil::chacha::cpu
