// Products that are padded for tensor cores, on a stand-in device. The reference is the same graph
// on the CPU, which pads nothing.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "compiler/flat.h"
#include "exec/plan.h"
#include "ops/ops.h"
#include "stand_in_device.h"

using namespace frazil::tensor;
using namespace frazil::tensor::testing;

namespace {

// Of numbers from -1 to 1, whose sums are exact in any order.
std::vector<float> product(Device device, const Shape& a, const Shape& b, bool flip_a,
                           bool flip_b) {
  Backend& host = host_backend();
  std::mt19937 random(0);
  Arrays inputs;
  Views values;
  for (const Shape& shape : {a, b}) {
    inputs.push_back(placeholder({shape, DType::Float16, device}));
    const View drawn = host.empty(shape, DType::Int32);
    std::generate_n(drawn.data<int32_t>(), drawn.size(), [&] { return int(random() % 3) - 1; });
    host.copy(drawn, values.emplace_back(host.empty(shape, DType::Float16)));
  }
  const Array result = matmul(flip_a ? matrix_transpose(inputs[0]) : inputs[0],
                              flip_b ? matrix_transpose(inputs[1]) : inputs[1]);
  CHECK(bool(aligned_product(*result.node())) == (device == kStandIn));
  const View wide = host.empty(result.shape(), DType::Float32);
  host.copy(Plan(inputs, {result}, {}).run(values)[0], wide);
  return {wide.data<float>(), wide.data<float>() + wide.size()};
}

}  // namespace

TEST_CASE("a padded product has the same values, however its operands are stored") {
  const StandIn device;
  const bool flip_a = GENERATE(false, true), flip_b = GENERATE(false, true);
  const int64_t m = 1031, k = 259, n = 4099;
  const Shape a = flip_a ? Shape{k, m} : Shape{m, k}, b = flip_b ? Shape{n, k} : Shape{k, n};
  const bool equal = product(kStandIn, a, b, flip_a, flip_b) == product({}, a, b, flip_a, flip_b);
  CHECK(equal);
}

TEST_CASE("small, aligned and float32 products are not padded") {
  const StandIn device;
  const auto is_padded = [](int64_t m, int64_t k, int64_t n, DType dtype) {
    const Array result =
        matmul(placeholder({{m, k}, dtype, kStandIn}), placeholder({{k, n}, dtype, kStandIn}));
    return bool(aligned_product(*result.node()));
  };
  CHECK(is_padded(4096, 768, 50257, DType::BFloat16));
  CHECK_FALSE(is_padded(4097, 768, 50304, DType::BFloat16));
  CHECK_FALSE(is_padded(1, 768, 50257, DType::BFloat16));
  CHECK_FALSE(is_padded(4096, 768, 50257, DType::Float32));
}
