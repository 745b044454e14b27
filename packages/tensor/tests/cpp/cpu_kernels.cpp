// Each kernel against a loop over single elements, on random shapes and layouts.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "cpu/pool.h"
#include "cpu_support.h"

using namespace frazil::tensor;
using namespace frazil::tensor::cpu::testing;
using cpu::backend;

namespace {

constexpr DType kF32 = DType::Float32;
constexpr auto kLoad = Instruction::Load, kApply = Instruction::Apply;

View without_memory(const Shape& shape) { return {nullptr, 0, shape, {}, kF32}; }

}  // namespace

TEST_CASE("Map follows any strides, also in place", "[cpu]") {
  Random random(1);
  // (a + b) * 3, then a - that, which reads `a` after the first result has been written over it.
  const Program program{{{kLoad, {}, kF32, {0}},
                         {kLoad, {}, kF32, {1}},
                         {Instruction::Constant, {}, kF32, {0}},
                         {kApply, Op::Add, kF32, {0, 1}},
                         {kApply, Op::Multiply, kF32, {3, 2}},
                         {kApply, Op::Subtract, kF32, {0, 4}},
                         {Instruction::Index, {}, DType::Int64, {2}}},
                        {{0, 3, 0}},
                        {4, 5, 6}};
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = random_shape(random, trial % 5);
    const View a = random_view(random, shape, false), b = random_view(random, shape);
    const View first = trial % 2 ? a : random_view(random, shape, false);
    const View second = random_view(random, shape, false);
    const View counts = backend().empty(shape, DType::Int64);
    std::vector<float> old;
    each_position(shape, [&](const Shape& p) { old.push_back(at(a, p)); });
    const View index{nullptr, 5, shape, dense_strides(shape), DType::Int64};
    backend().run(Map{program, {a, b, index}, {first, second, counts}});
    int64_t i = 0, wrong = 0;
    each_position(shape, [&](const Shape& p) {
      const float product = (old[i] + at(b, p)) * 3;
      wrong += at(first, p) != product || at(second, p) != old[i] - product;
      wrong += at<int64_t>(counts, p) != 5 + i++;
    });
    INFO("trial " << trial);
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("Reduce sums and finds the first extreme over any axes", "[cpu]") {
  Random random(2);
  const Program program{{{kLoad, {}, kF32, {0}}}, {}, {0}};
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = random_shape(random, 1 + trial % 4);
    const View x = random_view(random, shape);
    // Rare values, so that the extreme may lie in any block.
    for (float rare : {9.0f, 9.0f, trial % 3 ? 8.0f : NAN}) {
      Shape p;
      for (int64_t extent : shape) p.push_back(between(random, 0, extent - 1));
      at(x, p) = rare;
    }
    const int64_t chosen = between(random, 1, (1 << shape.size()) - 1);
    Axes axes, order;
    Shape kept;
    for (int axis = 0; axis < x.rank(); ++axis) {
      (chosen >> axis & 1 ? axes : order).push_back(axis);
      if (!(chosen >> axis & 1)) kept.push_back(shape[axis]);
    }
    order.insert(order.end(), axes.begin(), axes.end());
    const View sum = backend().empty(kept, kF32), max = backend().empty(kept, kF32);
    const View where = backend().empty(kept, DType::Int64), lines = permuted(x, order);
    backend().run(Reduce{program, Reduction::Sum, shape, axes, {x}, sum});
    backend().run(Reduce{program, Reduction::Max, shape, axes, {x}, max});
    backend().run(Reduce{program, Reduction::ArgMax, shape, axes, {x}, where});

    std::vector<float> values;
    each_position(lines.shape, [&](const Shape& p) { values.push_back(at(lines, p)); });
    const auto same = [](float a, float b) { return a == b || (a != a && b != b); };
    int64_t wrong = 0;
    for (int64_t i = 0, n = x.size() / sum.size(); i < sum.size(); ++i) {
      const float* line = values.data() + i * n;
      const float* best = std::find_if(line, line + n, [](float v) { return v != v; });
      if (best == line + n) best = std::max_element(line, line + n);
      wrong += !same(sum.data<float>()[i], std::accumulate(line, line + n, 0.0f));
      wrong += !same(max.data<float>()[i], *best) || where.data<int64_t>()[i] != best - line;
    }
    INFO("trial " << trial);
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("Gather, Scatter, Scan and ArgSort work along any axis", "[cpu]") {
  Random random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const Shape shape = random_shape(random, 1 + trial % 3);
    const int axis = random() % shape.size();
    Shape table_shape = shape;
    const int64_t extent = table_shape[axis] = between(random, 4, 9);
    const View x = random_view(random, shape), table = random_view(random, table_shape);
    View indices = cpu::dense_as(random_view(random, shape), DType::Int64);
    for (int64_t i = 0; i < x.size(); ++i) indices.data<int64_t>()[i] %= 4;
    if (trial % 2) indices.strides.back() = 0;

    const View gathered = backend().empty(shape, kF32), sums = backend().empty(shape, kF32);
    const View target = backend().empty(table_shape, kF32);
    const View order = backend().empty(shape, DType::Int64);
    backend().fill(target, {});
    backend().run(Gather{axis, table, indices, gathered});
    backend().run(Scatter{Combine::Add, axis, indices, x, target});
    backend().run(Scan{Reduction::Sum, axis, x, sums});
    backend().run(ArgSort{axis, trial % 4 < 2, x, order});

    int64_t wrong = 0;
    Shape q;
    each_position(shape, [&](const Shape& p) {
      const auto along = [&](int64_t i) -> Shape& { return q = p, q[axis] = i, q; };
      const int64_t index = (at<int64_t>(indices, p) + extent) % extent;
      wrong += at(gathered, p) != at(table, along(index));
      at(target, along(index)) -= at(x, p);
      wrong += at(sums, p) != at(x, p) + (p[axis] ? at(sums, along(p[axis] - 1)) : 0);
      if (p[axis] == 0) return;
      const int64_t i = at<int64_t>(order, along(p[axis] - 1)), j = at<int64_t>(order, p);
      const float a = at(x, along(i)), b = at(x, along(j));
      wrong += a == b ? i >= j : (a > b) != (trial % 4 < 2);
    });
    each_position(table_shape, [&](const Shape& p) { wrong += at(target, p) != 0; });
    INFO("trial " << trial);
    REQUIRE(wrong == 0);
    indices.data<int64_t>()[0] = extent;
    CHECK_THROWS_AS(backend().run(Gather{axis, table, indices, gathered}), std::out_of_range);
  }
}

TEST_CASE("Matmul takes any layout on any number of threads", "[cpu]") {
  Random random(4);
  for (int trial = 0; trial < 200; ++trial) {
    cpu::set_thread_count(1 + trial % 6);
    const auto extent = [&] { return random() % 4 ? between(random, 2, 130) : 1; };
    const int64_t stack = between(random, 1, 3), m = extent(), k = extent(), n = extent();
    Matmul kernel{random_view(random, {stack, m, k}), random_view(random, {stack, k, n}),
                  trial % 2 ? random_view(random, {n}) : View{}, without_memory({stack, m, n})};
    REQUIRE(backend().try_run(kernel));
    int64_t wrong = 0;
    each_position(kernel.output.shape, [&](const Shape& p) {
      const float *a = &at(kernel.a, {p[0], p[1], 0}), *b = &at(kernel.b, {p[0], 0, p[2]});
      float sum = trial % 2 ? at(kernel.bias, {p[2]}) : 0;
      for (int64_t i = 0; i < k; ++i)
        sum += a[i * kernel.a.strides[2]] * b[i * kernel.b.strides[1]];
      wrong += at(kernel.output, p) != sum;
    });
    INFO("trial " << trial);
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("Convolution and its two gradients equal their sums", "[cpu]") {
  Random random(5);
  for (int trial = 0; trial < 150; ++trial) {
    cpu::set_thread_count(1 + trial % 4);
    const auto pick = [&](int64_t least, int64_t most) { return between(random, least, most); };
    const bool plain = trial % 5 == 0, depthwise = trial % 7 == 0;
    Convolution::Geometry g{{1, 1}, {0, 0}, {1, 1}, pick(1, 3)};
    const int64_t inputs = depthwise ? 1 : pick(1, 10), outputs = depthwise ? 1 : pick(1, 10);
    Shape xs = {pick(1, 3), g.groups * inputs}, ws = {g.groups * outputs, inputs};
    Shape ys = {xs[0], ws[0]};
    for (int i : {0, 1}) {
      if (!plain) g.stride[i] = pick(1, 2), g.padding[i] = pick(0, 2), g.dilation[i] = pick(1, 2);
      ws.push_back(plain ? 1 : pick(1, 3));
      const int64_t span = g.dilation[i] * (ws.back() - 1) + 1;
      xs.push_back(span + pick(0, trial % 3 ? 24 : 0));
      ys.push_back((xs.back() + 2 * g.padding[i] - span) / g.stride[i] + 1);
    }
    const View x = random_view(random, xs), w = random_view(random, ws),
               y = random_view(random, ys);
    Convolution passes[] = {{Convolution::Forward, g, x, w, without_memory(ys)},
                            {Convolution::InputGradient, g, without_memory(xs), w, y},
                            {Convolution::WeightGradient, g, x, without_memory(ws), y}};
    for (Convolution& pass : passes) REQUIRE(backend().try_run(pass));

    // Taking every term away again must leave zeros.
    Shape xp(4), wp(4);
    each_position(ys, [&](const Shape& yp) {
      each_position({inputs, ws[2], ws[3]}, [&](const Shape& t) {
        xp = {yp[0], yp[1] / outputs * inputs + t[0], 0, 0}, wp = {yp[1], t[0], t[1], t[2]};
        for (int i : {0, 1}) {
          xp[2 + i] = yp[2 + i] * g.stride[i] + t[1 + i] * g.dilation[i] - g.padding[i];
          if (xp[2 + i] < 0 || xp[2 + i] >= xs[2 + i]) return;
        }
        at(passes[0].y, yp) -= at(x, xp) * at(w, wp);
        at(passes[1].x, xp) -= at(y, yp) * at(w, wp);
        at(passes[2].w, wp) -= at(x, xp) * at(y, yp);
      });
    });
    for (Convolution& pass : passes) {
      int64_t wrong = 0;
      each_position(pass.output().shape, [&](auto& p) { wrong += at(pass.output(), p) != 0; });
      INFO("trial " << trial << ", pass " << int{pass.pass});
      REQUIRE(wrong == 0);
    }
  }
}
