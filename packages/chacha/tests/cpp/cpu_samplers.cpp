#include <cmath>
#include <random>
#include <stdexcept>

#include "samplers/quick_noise.h"
#include "samplers/select.h"
#include "support.h"

using namespace frazil::chacha;

namespace {

struct ChosenBits {
  u64 halves[2], tails[2];
  u64 half(int which) const { return halves[which]; }
  u64 tail(int which) const { return tails[which]; }
};

double exact_normal(u32 a, u32 b, int which) {
  const float u = float(a) * 0x1p-32f + (float(b) * 0x1p-64f + 0x1p-65f);
  const double t = ((b & 0x7fffff) + 0.5) * 0x1p-22 - 1;
  const double radius = std::sqrt(0x1p-25 - 2 * std::log(double{u})) * (b >> 23 & 1 ? -1 : 1);
  return radius * (which ? std::cos(M_PI_2 * t) : std::sin(M_PI_2 * t));
}

double ulps(float value, double exact) {
  return std::fabs(value - exact) / std::ldexp(1.0, std::ilogb(exact) - 23);
}

}  // namespace

TEST_CASE("uniform and normal follow their definitions on every level") {
  // A whole cipher state, to read the words of the samplers' domains.
  Job raw = make_job(Kind::uniform, Type::float32, 50002);
  u32 state[16];
  Plan(raw).state(0, 0, state);
  raw.kind = Kind::bits, raw.type = Type::uint32, raw.source = Source::state64, raw.keys = state;
  const std::vector<u32> for_uniform = draw<u32>(raw);
  state[14] = 4;
  const std::vector<u32> for_normal = draw<u32>(raw);
  on_every_level([&] {
    const auto uniform = draw<float>(make_job(Kind::uniform, Type::float32, 50001));
    const auto normal = draw<float>(make_job(Kind::normal, Type::float32, 50001));
    double worst = 0;
    u64 equal = 0;
    for (u64 i = 0; i < normal.size(); ++i) {
      equal += uniform[i] == (for_uniform[i] >> 8) / 16777216.0;
      const double exact = exact_normal(for_normal[i & ~1], for_normal[i | 1], i & 1);
      worst = std::fmax(worst, ulps(normal[i], exact));
    }
    CHECK(equal == uniform.size());
    CHECK(worst <= 7);
  });
}

TEST_CASE("the extreme words give finite normals that are not zero") {
  for (u32 first : {0u, 1u, 0xffffff00u, 0xffffffffu}) {
    for (u32 second : {0u, 0x3fffffu, 0x400000u, 0x7fffffu, 0xffffffffu}) {
      u32 a = first, b = second;
      Maps<OneLane>::normal_pair(a, b);
      CHECK(ulps(bit_cast<float>(a), exact_normal(first, second, 0)) <= 7);
      CHECK(ulps(bit_cast<float>(b), exact_normal(first, second, 1)) <= 7);
    }
  }
  u32 a = 0, b = 0;
  Maps<OneLane>::normal_pair(a, b);
  CHECK(bit_cast<float>(a) < -9.4f);
}

TEST_CASE("integer samplers give the values of the format's Python model") {
  on_every_level([] {
    Job job = make_job(Kind::randint, Type::int32, 6);
    job.params[0] = {Type::int64}, job.params[1] = {Type::int64, Extent::shared, nullptr, 1000};
    CHECK(draw<i32>(job) == std::vector<i32>{733, 185, 603, 16, 761, 388});
    job.kind = Kind::poisson, job.params[0] = real(45.5), job.params[1] = {};
    CHECK(draw<i32>(job) == std::vector<i32>{50, 46, 44, 49, 44, 42});
    job.kind = Kind::discrete_gaussian;
    CHECK(draw<i32>(job) == std::vector<i32>{-8, 41, -6, 60, -40, 66});
    job.params[0] = real(NAN);
    CHECK_THROWS_AS(draw<i32>(job), std::invalid_argument);
  });
}

TEST_CASE("the last of 128 bits can decide a magnitude or an acceptance") {
  // floor(2^128 exp(-7/3)) and floor(2^127 exp(-2)), from Python's decimal module.
  const u64 u_head = 0x18d327a69b3be5a8, u_tail = 0x9091f41b3ea83993;
  CHECK(magnitude(ChosenBits{{u_head}, {u_tail - 1}}, 3.0) == 7);
  CHECK(magnitude(ChosenBits{{u_head}, {u_tail + 1}}, 3.0) == 6);
  const u64 v_head = 0x1152aaa3bf81cb9f, v_tail = 0xdb76eae12d029571;
  CHECK(accepts(ChosenBits{{0, v_head << 1}, {0, v_tail - 1}}, 3.0, 9));
  CHECK_FALSE(accepts(ChosenBits{{0, v_head << 1}, {0, v_tail + 1}}, 3.0, 9));
}

TEST_CASE("at a boundary, the quick sampler is right or gives no answer") {
  std::mt19937_64 random(0);
  std::uniform_real_distribution<double> unit;
  const auto near = [&](long double x) {  // Within 2^-60 to 2^-10 of x, as 64 bits.
    const long double moved = x + std::ldexp(unit(random) - 0.5, -10 - int(random() % 50));
    return static_cast<u64>(std::fmin(std::fmax(moved, 0.0L), 1 - 0x1p-53L) * 0x1p64L);
  };
  int answers = 0, wrong = 0;
  for (int i = 0; i < 20000; ++i) {
    const double scale = std::exp2(unit(random) * 44 - 4);
    const long double y = std::floor(scale * 6 * unit(random)), x = y / scale;
    const u64 a = i % 2 ? near(std::exp(-x)) : near(std::exp(-x - 0.5 / scale));
    const ChosenBits bits{{a, i % 2 ? random() : near(std::exp(-(x - 1) * (x - 1) / 2))}, {}};
    u32 block[kBlockWords];
    for (int at = 0; at < kBlockWords; at += 4) std::memcpy(block + at, bits.halves, 16);
    const QuickNoise quick(scale);
    const auto attempt =
        quick.is_wide() ? quick.choose<true, true>(block) : quick.choose<true, false>(block);
    const double value = quick.value(attempt);
    if (std::isnan(value) && !quick.is_spent(attempt.lead)) continue;
    const i64 size = magnitude(bits, scale), sign = bits.half(1) & 1 ? -1 : 1;
    const bool succeeds = (size || sign > 0) && accepts(bits, scale, size);
    wrong += succeeds ? value != size * sign : !std::isnan(value);
    ++answers;
  }
  CHECK(answers > 5000);
  CHECK(wrong == 0);
}

TEST_CASE("the quick chance of acceptance is within half its margin") {
  double worst = 0;
  // Every small word, and then words 2^-16 of their size apart.
  for (u64 word = 0; word >> 32 == 0; word += 1 + (word >> 16)) {
    const double distance = -std::log((word + 0.5) * 0x1p-32) - 1;
    const double error = QuickNoise::wide_chance(word) - std::exp(-distance * distance / 2);
    if (!(std::fabs(error) <= worst)) worst = std::fabs(error);
  }
  CHECK(worst < 0x1p-19);
}

TEST_CASE("Gumbel noise is accurate from one tail to the other") {
  const auto noise = [](u64 high, u64 low) {
    const u32 words[] = {u32(high), u32(high >> 32), u32(low), u32(low >> 32)};
    return gumbel(words);
  };
  for (int shift = 0; shift < 64; ++shift) {
    const u64 bits = 0xb504f333f9de6484 >> shift;
    const long double u = (bits + 0x1p-65L) * 0x1p-64L;
    REQUIRE(std::fabs(noise(bits, 0) + std::log(-std::log1p(-u))) < 0x1p-44);
    REQUIRE(std::fabs(noise(~bits, ~u64{0}) + std::log(-std::log(u))) < 0x1p-44);
  }
  CHECK(std::fabs(noise(0, 0) - 129 * std::log(2.0)) < 0x1p-44);
}

TEST_CASE("magnitudes reach far into the tail") {
  CHECK(magnitude(ChosenBits{{0}, {0}}, 1000.0) == 89415);                 // 129 ln 2
  CHECK(magnitude(ChosenBits{{0}, {u64{1} << 28}}, 1000.0) == 69314);      // 100 ln 2
  CHECK(magnitude(ChosenBits{{1 << 16}, {0}}, 0x1p40) == 36581922469718);  // 48 ln 2
  CHECK(magnitude(ChosenBits{{~u64{0}}, {~u64{0}}}, 0x1p40) == 0);
  CHECK(magnitude(ChosenBits{{0}, {0}}, 0x1p-64) == 0);
}

TEST_CASE("Poisson's logarithms and exponentials are accurate") {
  for (double x = 1e-30; x < 1e30; x *= 1.37) {
    REQUIRE(std::fabs(stable_log(x) / std::log(x) - 1) < 1e-15);
  }
  for (double x = 0; x < 10; x += 0.037) {
    REQUIRE(std::fabs(stable_exp_negative(x) * std::exp(x) - 1) < 3e-15);
  }
  for (double mean : {10.0, 77.7}) {
    for (int k = 0; k < 200; ++k) {
      const double expected = k * std::log(mean) - mean - std::lgamma(k + 1.0);
      REQUIRE(std::fabs(log_poisson(k, mean) - expected) < 1e-12);
    }
  }
  // P(k + 1) / P(k) = λ / (k + 1), which the naive form misses by 1e-3 here.
  const double k = 1e12 + 3e6;
  CHECK(std::fabs(log_poisson(k + 1, 1e12) - log_poisson(k, 1e12) - std::log(1e12 / (k + 1))) <
        1e-13);
}

TEST_CASE("every half-precision value survives a round trip, and ties go to even") {
  for (Type type : {Type::float16, Type::bfloat16}) {
    u32 wrong = 0;
    for (u32 bits = 0; bits < 0xffff; ++bits) {
      const float value = widen(bits, type), next = widen(bits + 1, type);
      if (std::isnan(value)) continue;
      wrong += narrow(value, type) != bits;
      if (std::isfinite(next))
        wrong += narrow(value + (next - value) / 2, type) != (bits + 1) / 2 * 2;
    }
    CHECK(wrong == 0);
  }
  CHECK(widen(0x7bff, Type::float16) == 65504);
  CHECK(narrow(1e9f, Type::float16) == 0x7c00);
}
