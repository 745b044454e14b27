#include <catch2/catch_test_macros.hpp>

#include "cuda/libraries/errata.h"

using namespace frazil::tensor;
using namespace frazil::tensor::cuda;

namespace {

Product product(int64_t m, int64_t n, int64_t k) {
  return {int64_t(DType::BFloat16), 1, m, n, k, {0, k, 0, 16}, {0, n, 0, 16}};
}

View stack(Shape shape, Strides strides) { return {nullptr, 0, shape, strides, DType::Float16}; }

}  // namespace

TEST_CASE("no split that leaves a tail of the inner axis is allowed") {
  for (int splits = 2; splits < 70; ++splits) {
    for (int64_t k = 1; k < 20000; ++k) {
      // As reported from runs on the hardware, which is narrower than NVIDIA's condition.
      const bool loses = k % 64 != 0 && k / 64 % splits == 0 && splits > k % 64;
      if (!loses) continue;
      for (const Platform platform : {Platform{90, 120901}, {100, 130100}, {110, 130700}}) {
        REQUIRE(is_faulty(platform, product(8, 8, k), {66, splits, true}));
      }
    }
  }
  CHECK(!is_faulty({90, 130800}, product(1, 8, 11528), {66, 9, true}));
  CHECK(!is_faulty({90, 130100}, product(1, 8, 11528), {23, 9, true}));
  CHECK(!is_faulty({90, 130100}, product(1, 8, 11528), {66, 1, true}));
  CHECK(!is_faulty({90, 130100}, product(768, 768, 16384), {66, 4, false}));
}

TEST_CASE("algorithms are barred only where they are known to fail") {
  CHECK(is_faulty({90, 130201}, product(2, 8, 1 << 30), {66, 1, true}));
  CHECK(!is_faulty({90, 130300}, product(2, 8, 1 << 30), {66, 1, true}));
  CHECK(is_faulty({90, 130801, true}, product(64, 64, 64), {66, 1, false}));
  CHECK(!is_faulty({90, 130801, true}, product(64, 64, 64), {66, 1, true}));
  CHECK(is_faulty({120, 130600}, product(1 << 27, 1, 16), {68, 1, true}));
  CHECK(!is_faulty({120, 130600}, product((1 << 27) - 1, 1, 16), {68, 1, true}));

  Product with_sum = product(1, 4'000'000, 8);
  CHECK(!is_faulty({120, 130600}, with_sum, {13, 1, true}));
  with_sum.addend_leading = with_sum.n;
  CHECK(is_faulty({120, 130600}, with_sum, {13, 1, true}));
  CHECK(!is_faulty({120, 130700}, with_sum, {13, 1, true}));
}

TEST_CASE("engines are barred only where they are known to fail") {
  const ConvolutionTraits forward{Convolution::Forward, DType::Float32, 64};
  CHECK(is_faulty({86, 130100}, 92301, forward, "eng5_k2=1"));
  CHECK(!is_faulty({86, 130100}, 92301, forward, "eng58_k2=1"));
  CHECK(!is_faulty({86, 130100}, 92400, forward, "eng5"));
  CHECK(is_faulty({120, 130100}, 91900, forward, "eng58_k25=1"));
  CHECK(!is_faulty({120, 130601}, 91900, forward, "eng58_k25=1"));

  const auto weights = [](int64_t pixels) {
    return ConvolutionTraits{Convolution::WeightGradient, DType::BFloat16, pixels};
  };
  CHECK(is_faulty({90, 130100}, 91900, weights(4801), "eng62_k25=2"));
  CHECK(!is_faulty({90, 130100}, 91900, weights(4800), "eng62_k25=2"));
  CHECK(!is_faulty({90, 130100}, 91900, weights(4801), "eng65_k2=5"));
  CHECK(!is_faulty({90, 130800}, 91900, weights(4801), "eng62_k25=2"));
}

TEST_CASE("small matrices that share memory are separated on sm_120") {
  const View repeated = stack({9, 16, 16}, {0, 16, 1}), heads = stack({4, 16, 8}, {8, 32, 1});
  for (const View& view : {repeated, heads}) {
    CHECK(needs_separate_matrices({120, 130100}, view));
    CHECK(needs_separate_matrices({121, 130600}, view));
    for (const Platform platform : {Platform{120, 130002}, {120, 130601}, {90, 130100}}) {
      CHECK(!needs_separate_matrices(platform, view));
    }
  }
  CHECK(!needs_separate_matrices({120, 130100}, stack({9, 16, 16}, {256, 16, 1})));
  CHECK(!needs_separate_matrices({120, 130100}, stack({9, 1024, 1024}, {0, 1024, 1})));
}

TEST_CASE("libraries are kept apart where cuBLAS is at fault") {
  CHECK(libraries_must_not_overlap({100, 120901}));
  CHECK(libraries_must_not_overlap({110, 130202}));
  CHECK(!libraries_must_not_overlap({100, 130300}));
  CHECK(!libraries_must_not_overlap({120, 130100}));
}
