#include <catch2/catch_template_test_macros.hpp>

#include "cpu/work.h"
#include "oracle.h"

using namespace frazil::fft;

TEMPLATE_TEST_CASE("CPU passes compute the DFT with each instruction set", "", float, double) {
  const auto run = [](const Pass& pass, const Multiplier* multiplier, auto& in, auto&, auto& out) {
    const Precision precision = sizeof(TestType) == 4 ? Precision::kSingle : Precision::kDouble;
    cpu::Work(pass, multiplier, precision, in.data(), out.data()).drain();
  };
  for (frazil::Simd level : frazil::available_simd()) {
    frazil::set_simd(frazil::simd_name(level));
    CAPTURE(frazil::simd_name(level));
    // Each radix alone and mixed, the largest, and primes beyond it; whole tiles and ragged ones.
    for (int64_t n : {1, 2, 3, 4, 5, 7, 8, 30, 61, 67, 121, 134, 256, 420, 509}) {
      oracle::compare_all<TestType>(run, n, n, 32);
      oracle::compare_all<TestType>(run, n, 2 * n, 5);
    }
  }
}
