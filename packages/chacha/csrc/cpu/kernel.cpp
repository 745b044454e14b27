#include "cpu/kernel.h"

#include "cpu/lanes.h"

namespace frazil::chacha::cpu::FRAZIL_SIMD {
namespace {

using Word = Lanes::Word;
constexpr std::size_t kStep = kLanes * kBlockBytes;

#define CHACHA_INLINE_LAMBDA __attribute__((always_inline))

// Two vectors side by side. Where both states fit the registers, eight chains of dependent
// instructions keep a processor busier than four.
struct Twin {
  static constexpr bool kFits = kLanes == 16;
  Word a, b;

  CHACHA_INLINE Twin operator^(Twin other) const { return {a ^ other.a, b ^ other.b}; }
  CHACHA_INLINE void operator+=(Twin other) { a += other.a, b += other.b; }
  static CHACHA_INLINE Twin add(Twin x, Twin y) { return {x.a + y.a, x.b + y.b}; }
  template <int N>
  static CHACHA_INLINE Twin rotate(Twin x) {
    return {Lanes::rotate<N>(x.a), Lanes::rotate<N>(x.b)};
  }
};

// With 16 registers, a single state leaves the processor waiting on its four chains. So several
// states stay in the cache and take turns, a round each, and the processor overlaps the turns.
#if defined(__x86_64__) && FRAZIL_SIMD_BYTES > 4 && FRAZIL_SIMD_BYTES < 64
constexpr std::size_t kMostTurns = 8;
#else
constexpr std::size_t kMostTurns = 1;
#endif

template <int Skew>
CHACHA_INLINE void take_turns(Word (*states)[kBlockWords], std::size_t count) {
#pragma GCC unroll 1
  for (std::size_t k = 0; k < count; ++k) one_round<Lanes, Skew>(states[k]);
}

// Calls use(n, x) with the blocks from number n on, a vector at a time, until `count` are done.
// word(n, i) is word i of their states.
template <class StateWord, class Use>
CHACHA_INLINE void for_each_vector(int rounds, std::size_t count, StateWord word, Use use) {
  std::size_t n = 0;
  Word x[kBlockWords];
  for (; Twin::kFits && n + kLanes < count; n += 2 * kLanes) {
    Twin states[kBlockWords], both[kBlockWords];
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) states[i] = {word(n, i), word(n + kLanes, i)};
    block<Twin>(states, rounds, both);
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) x[i] = both[i].a;
    use(n, x);
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) x[i] = both[i].b;
    use(n + kLanes, x);
  }
  while (kMostTurns > 1 && n + kLanes < count) {
    const std::size_t vectors = lesser((count - n + kLanes - 1) / kLanes, kMostTurns);
    Word states[kMostTurns][kBlockWords];
#pragma GCC unroll 1
    for (std::size_t k = 0; k < vectors; ++k) {
      CHACHA_UNROLL
      for (int i = 0; i < kBlockWords; ++i) states[k][i] = word(n + k * kLanes, i);
      one_round<Lanes, 0>(states[k]);
    }
    for (int done = 2; done < rounds; done += 2) {
      take_turns<1>(states, vectors);
      take_turns<0>(states, vectors);
    }
#pragma GCC unroll 1
    for (std::size_t k = 0; k < vectors; ++k, n += kLanes) {
      CHACHA_UNROLL
      for (int i = 0; i < kBlockWords; ++i) x[i] = states[k][i];
      one_round<Lanes, 1>(x);
      CHACHA_UNROLL
      for (int i = 0; i < kBlockWords; ++i) x[i] += word(n, i);
      use(n, x);
    }
  }
  for (; n < count; n += kLanes) {
    Word state[kBlockWords];
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) state[i] = word(n, i);
    block<Lanes>(state, rounds, x);
    use(n, x);
  }
}

// States that count up in word 12.
class Counting {
 public:
  CHACHA_INLINE explicit Counting(const u32* first) { std::memcpy(first_, first, sizeof first_); }

  CHACHA_INLINE Word operator()(std::size_t n, int i) const {
    return i == 12 ? Lanes::numbers() + static_cast<u32>(first_[i] + n) : Word{} + first_[i];
  }

 private:
  u32 first_[kBlockWords];
};

// Maps are elementwise or act on neighbouring words, so they run before the transposition.
template <Map M>
CHACHA_INLINE void emit(Word* x, u8* out) {
  Maps<Lanes>::apply<M>(x);
  Lanes::store(x, out);
}

template <Map M>
void run_consecutive(int rounds, const u32* first, std::size_t bytes, u8* out) {
  alignas(64) u8 last[kStep];
  const auto use = [&](std::size_t n, Word* x) CHACHA_INLINE_LAMBDA {
    emit<M>(x, bytes - n * kBlockBytes < kStep ? last : out + n * kBlockBytes);
  };
  for_each_vector(rounds, (bytes + kBlockBytes - 1) / kBlockBytes, Counting(first), use);
  if (const std::size_t rest = bytes % kStep) std::memcpy(out + bytes - rest, last, rest);
}

template <Map M>
void run_unrelated(int rounds, const Batch& batch, int count, u8* out) {
  const auto word = [&](std::size_t n, int i) CHACHA_INLINE_LAMBDA {
    Word x;
    std::memcpy(&x, batch.words[i] + n, sizeof x);
    return x;
  };
  const auto use = [&](std::size_t n, Word* x)
                       CHACHA_INLINE_LAMBDA { emit<M>(x, out + n * kBlockBytes); };
  for_each_vector(rounds, count, word, use);
}

}  // namespace

void transposed(int rounds, const u32* __restrict state, const u32* __restrict offsets, int count,
                Batch& __restrict out) {
  const auto word = [&](std::size_t n, int i) CHACHA_INLINE_LAMBDA {
    Word offset;
    std::memcpy(&offset, offsets + n, sizeof offset);
    return i == 12 ? offset + state[i] : Word{} + state[i];
  };
  for_each_vector(rounds, count, word, [&](std::size_t n, Word* x) CHACHA_INLINE_LAMBDA {
    CHACHA_UNROLL
    for (int i = 0; i < kBlockWords; ++i) std::memcpy(out.words[i] + n, x + i, sizeof(Word));
  });
}

void consecutive(Map map, int rounds, const u32* state, std::size_t bytes, void* out) {
  const auto run = map == Map::none      ? run_consecutive<Map::none>
                   : map == Map::uniform ? run_consecutive<Map::uniform>
                                         : run_consecutive<Map::normal>;
  run(rounds, state, bytes, static_cast<u8*>(out));
}

void children(int rounds, const u32* state, std::size_t count, void* keys) {
  u8* const out = static_cast<u8*>(keys);
  alignas(64) u8 last[kLanes * kKeyBytes];
  for_each_vector(rounds, count, Counting(state), [&](std::size_t n, Word* x) CHACHA_INLINE_LAMBDA {
    Lanes::store_halves(x, count - n < kLanes ? last : out + n * kKeyBytes);
  });
  const std::size_t rest = count % kLanes;
  std::memcpy(out + (count - rest) * kKeyBytes, last, rest * kKeyBytes);
}

void unrelated(Map map, int rounds, const Batch& batch, int count, void* out) {
  const auto run = map == Map::none      ? run_unrelated<Map::none>
                   : map == Map::uniform ? run_unrelated<Map::uniform>
                                         : run_unrelated<Map::normal>;
  run(rounds, batch, count, static_cast<u8*>(out));
}

}  // namespace frazil::chacha::cpu::FRAZIL_SIMD
