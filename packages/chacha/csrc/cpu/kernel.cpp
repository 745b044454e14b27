#include "cpu/kernel.h"

#include "cpu/lanes.h"

namespace frazil::chacha::cpu::FRAZIL_SIMD {
namespace {

using Word = Lanes::Word;
constexpr std::size_t kStep = kLanes * kBlockBytes;

// Maps are elementwise or act on neighbouring words, so they run before the transposition.
template <Map M>
CHACHA_INLINE void emit(const Word* state, int rounds, u8* out) {
  Word x[kBlockWords];
  block<Lanes>(state, rounds, x);
  Maps<Lanes>::apply<M>(x);
  Lanes::store(x, out);
}

template <Map M>
void run_consecutive(int rounds, const u32* first, std::size_t bytes, u8* out) {
  Word state[kBlockWords];
  CHACHA_UNROLL
  for (int i = 0; i < kBlockWords; ++i) state[i] = Word{} + first[i];
  state[12] += Lanes::numbers();
  alignas(64) u8 last[kStep];
  for (std::size_t done = 0; done < bytes; done += kStep, state[12] += kLanes) {
    emit<M>(state, rounds, bytes - done < kStep ? last : out + done);
  }
  if (const std::size_t rest = bytes % kStep) std::memcpy(out + bytes - rest, last, rest);
}

template <Map M>
void run_unrelated(int rounds, const Batch& batch, int count, u8* out) {
  for (int done = 0; done < count; done += kLanes, out += kStep) {
    Word state[kBlockWords];
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) {
      std::memcpy(state + i, batch.words[i] + done, sizeof(Word));
    }
    emit<M>(state, rounds, out);
  }
}

}  // namespace

void consecutive(Map map, int rounds, const u32* state, std::size_t bytes, void* out) {
  const auto run = map == Map::none      ? run_consecutive<Map::none>
                   : map == Map::uniform ? run_consecutive<Map::uniform>
                                         : run_consecutive<Map::normal>;
  run(rounds, state, bytes, static_cast<u8*>(out));
}

void unrelated(Map map, int rounds, const Batch& batch, int count, void* out) {
  const auto run = map == Map::none      ? run_unrelated<Map::none>
                   : map == Map::uniform ? run_unrelated<Map::uniform>
                                         : run_unrelated<Map::normal>;
  run(rounds, batch, count, static_cast<u8*>(out));
}

}  // namespace frazil::chacha::cpu::FRAZIL_SIMD
