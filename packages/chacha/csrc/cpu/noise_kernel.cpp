// The noise samplers' loops, for the compiler to vectorise for each instruction set.
#include "cpu/kernel.h"
#include "samplers/gumbel.h"
#include "samplers/quick_noise.h"

namespace frazil::chacha::cpu::FRAZIL_SIMD {
namespace {

constexpr int kLanes = FRAZIL_SIMD_BYTES / 4;

// QuickNoise's answers for the first `count` blocks, and the leads of their attempts. Says whether
// an answer is NaN. Short loops overlap their iterations better than one long one.
template <bool kGaussian, bool kWide>
bool answer(const QuickNoise quick, const Batch& blocks, int count, double* __restrict noise,
            float* __restrict leads) {
  const u32* words = reinterpret_cast<const u32*>(&blocks);
  const int lanes = (count + kLanes - 1) / kLanes * kLanes;
  u32 low[kBatch], high[kBatch], sign[kBatch];
  for (int i = 0; i < lanes; ++i) {
    const QuickNoise::Attempt attempt = quick.choose<kGaussian, kWide, kBatch>(words + i);
    low[i] = attempt.low, high[i] = attempt.high, sign[i] = attempt.sign, leads[i] = attempt.lead;
  }
  double s[kBatch], exponent[kBatch];
  for (int i = 0; i < lanes; ++i) {
    const QuickNoise::Reduced x = QuickNoise::reduce(low[i], high[i]);
    s[i] = x.s, exponent[i] = x.exponent;
  }
  for (int i = 0; i < lanes; ++i) noise[i] = QuickNoise::negative_log({s[i], exponent[i]});
  u64 any = 0;
  for (int i = 0; i < lanes; ++i) {
    noise[i] = quick.signed_floor(noise[i], sign[i]);
    any |= bit_cast<u64>(noise[i] - noise[i]);
  }
  return any;
}

// An integer below 2^51 in size. Vectors before AVX-512 have no such conversion.
CHACHA_INLINE i64 whole(double x) { return bit_cast<i64>(x + 0x1.8p52) - bit_cast<i64>(0x1.8p52); }

template <Type kType>
void run_add_noise(const NoiseGrid grid, Type runtime_type, int count, const void* values,
                   const double* noise, void* out) {
  const Type type = kType == Type::none ? runtime_type : kType;
  const int size = size_of(type);
  for (int i = 0; i < count; ++i) {
    const u64 bits = values ? load(values, i, size) : 0;
    store(out, i, size,
          is_float(type) ? grid.add(type, bits, noise[i])
                         : NoiseGrid::add_saturating(type, bits, whole(noise[i])));
  }
}

}  // namespace

int quick_noise(bool gaussian, double scale, int rounds, const u32* first, int count, double* noise,
                u32* open) {
  const QuickNoise quick(scale);
  const auto wide = gaussian ? answer<true, true> : answer<false, true>;
  const auto narrow = gaussian ? answer<true, false> : answer<false, false>;
  const auto run = quick.is_wide() ? wide : narrow;
  u32 state[kBlockWords], waiting[kMostNoise];
  std::memcpy(state, first, sizeof state);
  const int padded = (count + kBatch - 1) / kBatch * kBatch;
  for (int i = 0; i < padded; ++i) waiting[i] = i;
  int opened = 0;
  // Elements whose attempts have all failed go on to the next page together.
  for (int left; count; count = left, ++state[15]) {
    left = 0;
    for (int done = 0; done < count; done += kBatch) {
      const int n = lesser(count - done, kBatch);
      double later[kBatch], *answers = state[15] ? later : noise + done;
      float leads[kBatch];
      Batch blocks;
      transposed(rounds, state, waiting + done, n, blocks);
      if (!run(quick, blocks, n, answers, leads) && !state[15]) continue;
      for (int i = 0; i < n; ++i) {
        const u32 element = waiting[done + i];
        if (answers[i] != answers[i]) {
          (quick.is_spent(leads[i]) ? waiting[left++] : open[opened++]) = element;
        } else if (state[15]) {
          noise[element] = answers[i];
        }
      }
    }
  }
  return opened;
}

void add_noise(const NoiseGrid& grid, Type type, int count, const void* values, const double* noise,
               void* out) {
  const auto run = type == Type::float32    ? run_add_noise<Type::float32>
                   : type == Type::float64  ? run_add_noise<Type::float64>
                   : type == Type::bfloat16 ? run_add_noise<Type::bfloat16>
                   : type == Type::float16  ? run_add_noise<Type::float16>
                   : type == Type::int32    ? run_add_noise<Type::int32>
                   : type == Type::int64    ? run_add_noise<Type::int64>
                                            : run_add_noise<Type::none>;
  run(grid, type, count, values, noise, out);
}

void gumbels(const u32* __restrict words, int count, double* __restrict out) {
  for (int i = 0; i < count; ++i) out[i] = gumbel(words + 4 * i);
}

}  // namespace frazil::chacha::cpu::FRAZIL_SIMD
