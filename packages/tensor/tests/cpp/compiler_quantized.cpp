// Products with quantised weights on a stand-in device, which like a GPU has no kernel for them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "compiler/flat.h"
#include "cpu/memory.h"
#include "exec/plan.h"
#include "exec/stepper.h"
#include "kernel/quantized.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "stand_in_device.h"

using namespace frazil::tensor;
using namespace frazil::tensor::testing;

namespace {

constexpr int64_t kOutputs = 512, kDepth = 1024, kGroups = 16;

struct Measured {
  std::vector<float> values;
  size_t peak_bytes;
};

// Of small whole numbers, whose sums are exact in any order.
Measured product(Device device, int64_t rows, DType levels) {
  Backend& host = host_backend();
  std::mt19937 random(0);
  Arrays in;
  Views values;
  const auto add = [&](const Shape& shape, DType dtype, int count) {
    in.push_back(placeholder({shape, dtype, device}));
    const View drawn = host.empty(shape, DType::Int32);
    std::generate_n(drawn.data<int32_t>(), drawn.size(), [&] { return random() % count; });
    host.copy(drawn, values.emplace_back(host.empty(shape, dtype)));
  };
  add({rows, kDepth}, DType::Float32, 3);
  add({kOutputs, kDepth / levels_per_byte(levels)}, levels, 256);
  add({kOutputs, kGroups}, DType::Float32, 3);
  add({kOutputs, kGroups}, DType::Float32, 3);
  add({kOutputs}, DType::Float32, 3);
  Plan plan(in, {linear(in[0], dequantize(in[1], in[2], in[3]), in[4])}, {});
  cpu::reset_peak_memory();
  const size_t before = cpu::memory_stats().active;
  const View y = host.dense(plan.run(values)[0]);
  return {{y.data<float>(), y.data<float>() + y.size()}, cpu::memory_stats().peak - before};
}

}  // namespace

TEST_CASE("a few rows meet a quantised weight in a reduction, and many in a matrix product") {
  const StandIn device;
  const DType levels = GENERATE(DType::Int8, DType::UInt8);
  const int64_t rows = GENERATE(1, 4, 5);
  const Measured result = product(kStandIn, rows, levels);
  const bool equal = result.values == product({}, rows, levels).values;
  CHECK(equal);
  CHECK((result.peak_bytes < kOutputs * kDepth / 2) == (rows <= 4));
}

TEST_CASE("that reduction is one kernel, in 16 bits too") {
  const StandIn device;
  const DType levels = GENERATE(DType::Int8, DType::UInt8);
  const int64_t rows = GENERATE(1, 4);
  const auto input = [](const Shape& shape, DType dtype = DType::BFloat16) {
    return placeholder({shape, dtype, kStandIn});
  };
  const Arrays in{input({rows, kDepth}),
                  input({kOutputs, kDepth / levels_per_byte(levels)}, levels),
                  input({kOutputs, kGroups}), input({kOutputs, kGroups}), input({kOutputs})};
  const Array y = quantized_product(*linear(in[0], dequantize(in[1], in[2], in[3]), in[4]).node());
  const Plan plan(in, y.node()->primitive->decompose(in, {y.spec()}), single_use());
  const auto& steps = plan.schedule().steps;
  INFO(plan.describe());
  CHECK(std::count_if(steps.begin(), steps.end(), [](const Step& s) { return !is_view(s); }) == 1);
}
