// The loops of max_pooling.h, built once per instruction set.
#include "cpu/max_pooling.h"

#include "cpu/simd/lanes.h"

namespace frazil::tensor::cpu {
namespace {

// Calls f(source, choices, output) for each vector. The last of a line overlaps the one before it.
template <class F>
FRAZIL_INLINE void each_vector(const PooledLines& l, const F& f) {
  for (int64_t line = 0; line < l.count; ++line) {
    for (int64_t next = 0; next < l.length; next += kLanes) {
      const int64_t i = next + kLanes > l.length ? l.length - kLanes : next;
      f(l.source + line * l.source_pitch + i, l.choices + line * l.choice_pitch + i,
        l.output + line * l.output_pitch + i);
    }
  }
}

}  // namespace

void FRAZIL_SIMD::choose_maxima(const PooledLines& lines) {
  const PooledLines l = lines;
  each_vector(l, [&](const float* source, uint8_t* choices, float* output) {
    Floats best = load(source + l.offsets[0]);
    Ints choice = Ints{} + int32_t(l.positions[0]);
    for (int64_t tap = 1; tap < l.taps; ++tap) {
      // As Op::Maximum, which keeps the first NaN and the last of equal values.
      const Floats x = load(source + l.offsets[tap]);
      choice = x <= best ? choice : best == best ? Ints{} + int32_t(l.positions[tap]) : choice;
      best = best > x ? best : best == best ? x : best;
    }
    store(output, best);
    store_bytes(choices, choice);
  });
}

void FRAZIL_SIMD::sum_chosen(const PooledLines& lines) {
  const PooledLines l = lines;
  each_vector(l, [&](const float* source, const uint8_t* choices, float* output) {
    Floats total = l.taps ? -Floats{} : Floats{};
    for (int64_t tap = 0; tap < l.taps; ++tap) {
      const Ints chosen = load_bytes(choices + l.choice_offsets[tap]) == int32_t(l.positions[tap]);
      total += (Floats)(chosen & (Ints)load(source + l.offsets[tap]));
    }
    store(output, total);
  });
}

}  // namespace frazil::tensor::cpu
