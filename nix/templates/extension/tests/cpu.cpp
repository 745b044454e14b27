#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "softplus.h"

TEST_CASE("softplus neither overflows nor writes past the end") {
  const float x[] = {-200, 0, 200, 1};
  float y[] = {-1, -1, -1, -1};
  softplus::on_cpu(x, y, 3);
  CHECK(y[0] == 0);
  CHECK(std::abs(y[1] - std::log(2.0)) < 1e-7);
  CHECK(y[2] == 200);
  CHECK(y[3] == -1);
}
