#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>

#include "cpu/loops.h"

using namespace frazil::tensor;
using namespace frazil::tensor::cpu;

namespace {

template <class To, class From>
std::vector<To> run(Loop loop, const std::vector<From>& x) {
  std::vector<To> y(x.size());
  loop(y.data(), x.data(), nullptr, nullptr, x.size());
  return y;
}

// Floats of every sign and exponent, with the zeros, infinities and NaNs.
std::vector<float> spread() {
  std::vector<float> values = {-0.0f, 1, -1, INFINITY, -INFINITY, 0.99999994f};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 30011) {
    std::memcpy(&values.emplace_back(), &bits, sizeof(float));
  }
  return values;
}

double ulps(float got, double exact) {
  const float nearest = exact;
  if (std::isnan(exact) || std::isnan(got)) return std::isnan(exact) == std::isnan(got) ? 0 : 1e9;
  if (std::signbit(got) != std::signbit(exact)) return 1e9;
  if (std::isinf(nearest)) return got == nearest ? 0 : 1e9;
  return std::abs(got - exact) / (std::nextafter(std::abs(nearest), INFINITY) - std::abs(nearest));
}

}  // namespace

TEST_CASE("float32 functions are within 4 ulp of float64's on every instruction set", "[cpu]") {
  const std::vector<float> x = spread();
  for (Op op :
       {Op::Exp, Op::Expm1, Op::Log, Op::Log1p, Op::Tanh, Op::Sigmoid, Op::Erf, Op::Erfinv,
        Op::Lgamma, Op::Digamma, Op::Sin, Op::Cos, Op::Sqrt, Op::Rsqrt, Op::Floor, Op::Round}) {
    const auto exact =
        run<double>(op_loop(op, DType::Float64), std::vector<double>(x.begin(), x.end()));
    for (frazil::Simd level : frazil::available_simd()) {
      frazil::set_simd(frazil::simd_name(level));
      const auto y = run<float>(op_loop(op, DType::Float32), x);
      size_t worst = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        if (ulps(y[i], exact[i]) > ulps(y[worst], exact[worst])) worst = i;
      }
      INFO(info_of(op).name << '(' << x[worst] << ") with " << frazil::simd_name(level));
      CHECK(ulps(y[worst], exact[worst]) <= 4);
    }
  }
}

TEST_CASE("float64 erfinv inverts erf, in the tails too", "[cpu]") {
  for (double x : {1e-300, 1e-9, 9e-4, 2e-3, 0.3, 0.5, 0.9, 1 - 1e-6, 1 - 0x1p-53}) {
    const double y = run<double>(op_loop(Op::Erfinv, DType::Float64), std::vector{x})[0];
    CHECK(std::abs(std::erf(y) / x - 1) < 1e-15);
    CHECK(std::abs(std::erfc(y) / (1 - x) - 1) < 2e-14);
  }
}

TEST_CASE("16-bit floats round to the nearest, ties to even", "[cpu]") {
  for (const auto& [dtype, infinity] :
       {std::pair{DType::Float16, 0x7c00}, {DType::BFloat16, 0x7f80}}) {
    std::vector<uint16_t> codes;
    for (int code = 0; code <= infinity + 1; ++code) codes.push_back(code);
    const auto values = run<float>(cast_loop(dtype, DType::Float32), codes);
    CHECK(values[1] == (dtype == DType::Float16 ? 0x1p-24f : 0x1p-133f));
    CHECK(values[infinity - 1] == (dtype == DType::Float16 ? 65504 : 0x1.fep127f));
    CHECK(std::isinf(values[infinity]));
    CHECK(std::isnan(values[infinity + 1]));

    // Just off a tie, where rounding first to float32 would land on it.
    std::vector<double> x = {1e300, -1e300};
    std::vector<uint16_t> expected = {uint16_t(infinity), uint16_t(infinity | 0x8000)};
    for (int code = 0; code + 1 < infinity; ++code) {
      const double tie = (double{values[code]} + values[code + 1]) / 2;
      x.insert(x.end(), {values[code], tie * (1 - 1e-12), tie, -tie * (1 + 1e-12)});
      for (int e : {code, code, code + code % 2, (code + 1) | 0x8000}) expected.push_back(e);
    }
    CHECK((run<uint16_t>(cast_loop(DType::Float64, dtype), x) == expected));
  }
}

TEST_CASE("floats saturate when cast to integers", "[cpu]") {
  const std::vector<float> x = {NAN, -1e30f, 1e30f, -1.5f, 2.9f};
  CHECK(run<int32_t>(cast_loop(DType::Float32, DType::Int32), x) ==
        std::vector<int32_t>{0, INT32_MIN, INT32_MAX, -1, 2});
  CHECK(run<uint64_t>(cast_loop(DType::Float32, DType::UInt64), x) ==
        std::vector<uint64_t>{0, 0, UINT64_MAX, 0, 2});
}
