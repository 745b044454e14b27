#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <stdexcept>

#include "core/cache.h"
#include "core/dense.h"
#include "core/layout.h"
#include "core/pass.h"
#include "core/roots.h"

using namespace frazil::fft;

TEST_CASE("blocks are the shortest that cover an axis") {
  for (int64_t length = 1; length < 40; ++length) {
    for (int64_t parts = 1; parts < 12; ++parts) {
      const int64_t block = block_length(length, parts);
      REQUIRE((block * parts >= length && (block - 1) * parts < length));
    }
  }
  CHECK_THROWS_AS(block_length(4, 0), std::invalid_argument);
}

TEST_CASE("a pencil holds one axis whole and cuts the others by p, then q") {
  CHECK(pencil_block({10, 9, 7}, {2, 4}, 2) == Shape{5, 3, 7});
  CHECK(pencil_block({10, 9, 7}, {2, 4}, 1) == Shape{5, 9, 2});
  CHECK(pencil_block({10, 9, 7}, {2, 4}, 0) == Shape{10, 5, 2});
  CHECK(pencil_block({10, 9}, {4, 1}, 0) == Shape{10, 3});
  CHECK_THROWS_AS(pencil_block({10, 9}, {2, 2}, 0), std::invalid_argument);
  CHECK_THROWS_AS(pencil_block({10, 9, 7}, {2, 2}, 3), std::invalid_argument);
}

TEST_CASE("slabs exchange once and pencils twice") {
  CHECK(exchanges({8, 8, 8}, {1, 1}).empty());
  CHECK(exchanges({8, 8, 8}, {4, 1}).size() == 1);
  CHECK(exchanges({8, 8, 8}, {1, 4}).size() == 1);
  const auto uneven = exchanges({10, 9, 7}, {2, 4});
  REQUIRE(uneven.size() == 2);
  CHECK((uneven[0].peers == 4 && uneven[0].cells == 5 * 3 * 8));
  CHECK((uneven[1].peers == 2 && uneven[1].cells == 5 * 10 * 2));
  CHECK(exchanges({4096, 4096, 4096}, {2, 1})[0].cells == int64_t{1} << 35);
}

TEST_CASE("process grids are all the factorisations") {
  CHECK(process_grids(3, 4) == std::vector<ProcessGrid>{{4, 1}, {2, 2}, {1, 4}});
  CHECK(process_grids(3, 1) == std::vector<ProcessGrid>{{1, 1}});
  CHECK(process_grids(2, 6) == std::vector<ProcessGrid>{{6, 1}});
}

TEST_CASE("a cache evicts the oldest value that nobody holds") {
  Cache<char, int> cache(3);
  const auto held = cache.get('a', 1);
  cache.get('b', 2);
  cache.get('c', 3);
  CHECK(*cache.get('b', 0) == 2);
  cache.get('d', 4);
  CHECK(*cache.get('a', 0) == 1);
  CHECK(*cache.get('b', 0) == 2);
  CHECK(*cache.get('c', 0) == 0);
}

TEST_CASE("a pass that would leave its buffers is refused") {
  Pass pass{Kind::kComplex, -1, 2, 64, 6, {1, 64}, {3, 22}};
  const auto fuse = [&](const Multiplier& multiplier) { validate(pass, &multiplier); };
  CHECK_NOTHROW(validate(pass));
  CHECK_NOTHROW(fuse({Symbol::kReal, nullptr, {1, 64, 2, 2}, 3}));
  CHECK_THROWS(fuse({Symbol::kReal, nullptr, {1, 63, 2, 3}, 3}));
  CHECK_THROWS(fuse({Symbol::kReal, nullptr, {1, 64, 1, 4}, 4}));
  pass.out = {3, 21};
  CHECK_THROWS(validate(pass));
  CHECK_THROWS(validate({Kind::kComplex, -1, 2, 0, 1, {1, 1}, {1, 1}}));
  CHECK_NOTHROW(validate({Kind::kRealToHalf, -1, 2, 64, 1, {1, 64}, {2, 17}}));
  CHECK_THROWS(validate({Kind::kRealToHalf, -1, 2, 64, 1, {1, 64}, {2, 16}}));
  CHECK_THROWS(validate({Kind::kHalfToReal, 1, 2, 64, 2, {1, 33}, {1, 64}}));
}

TEST_CASE("a transform that cuFFT would take for another is refused") {
  const auto check = [](Kind kind, int sign, int64_t outer, Shape lengths, int64_t inner) {
    validate(Dense{Precision::kSingle, kind, sign, outer, lengths, inner});
  };
  CHECK_NOTHROW(check(Kind::kComplex, 1, 2, {6}, 5));
  CHECK_NOTHROW(check(Kind::kRealToHalf, -1, 2, {6, 5, 4}, 1));
  CHECK_NOTHROW(check(Kind::kHalfToReal, 1, 2, {6, 5}, 1));
  CHECK_THROWS(check(Kind::kComplex, 0, 2, {6}, 1));
  CHECK_THROWS(check(Kind::kComplex, 1, 0, {6}, 1));
  CHECK_THROWS(check(Kind::kComplex, 1, 2, {}, 1));
  CHECK_THROWS(check(Kind::kComplex, 1, 2, {6, 0}, 1));
  CHECK_THROWS(check(Kind::kComplex, 1, 2, {2, 2, 2, 2}, 1));
  CHECK_THROWS(check(Kind::kComplex, 1, 2, {6, 5}, 2));
  CHECK_THROWS(check(Kind::kRealToHalf, -1, 2, {6}, 2));
  CHECK_THROWS(check(Kind::kRealToHalf, 1, 2, {6}, 1));
  CHECK_THROWS(check(Kind::kHalfToReal, -1, 2, {6}, 1));
}

TEST_CASE("cuFFT calls cover the batch, and start on even cells of real data") {
  Dense dense{Precision::kSingle, Kind::kRealToHalf, -1, 3, {900, 900, 900}, 1};
  CHECK(batches(dense).size() == 3);
  CHECK(dense.in_bytes() == int64_t{4} * 900 * 900 * 900);
  CHECK(dense.out_bytes() == int64_t{8} * 900 * 900 * 451);
  dense.outer = 11;
  dense.lengths = {3, 5};
  int64_t next = 0;
  for (const Batch& batch : batches(dense, 45)) {
    CHECK((batch.first == next && batch.first % 2 == 0));
    next += batch.count;
  }
  CHECK(next == 11);
}

TEST_CASE("roots of unity are right to the last place") {
  for (int n : {3, 24, 1536, 4096}) {
    for (int k = 0; k < n + 2; ++k) {
      const long double angle = -2 * std::acos(-1.0L) * k / n;
      const Complex<double> root = root_of_unity(k, n);
      if (std::hypot(root.re - std::cos(angle), root.im - std::sin(angle)) > 2.3e-16L) {
        FAIL("root " << k << " of " << n);
      }
    }
  }
  CHECK(root_of_unity(1, 4).re == 0);
}
