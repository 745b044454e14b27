// Random strided operands, and element-by-element access to them, for the CPU kernels' tests.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "cpu/backend.h"

namespace frazil::tensor::cpu::testing {

using Random = std::mt19937;

inline int64_t between(Random& random, int64_t least, int64_t most) {
  return least + random() % (most - least + 1);
}

template <class T = float>
T& at(const View& view, const Shape& position) {
  return view.data<T>()[std::inner_product(position.begin(), position.end(), view.strides.begin(),
                                           int64_t{0})];
}

// Calls f(position) in row-major order.
template <class F>
void each_position(const Shape& shape, const F& f) {
  Shape position(shape.size());
  for (int64_t i = element_count(shape); i > 0; --i) {
    f(position);
    for (int axis = shape.size(); axis-- > 0 && ++position[axis] == shape[axis];)
      position[axis] = 0;
  }
}

// Small whole numbers in float32, whose sums and products are exact in any order. The axes are in a
// random order, and some are reversed, have gaps or, if `repeats`, have a stride of zero.
inline View random_view(Random& random, const Shape& shape, bool repeats = true) {
  Axes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (random() % 2) std::shuffle(order.begin(), order.end(), random);
  Shape room = shape;
  for (int64_t& extent : room) extent += random() % 6 == 0;
  View view = backend().empty(room, DType::Float32, order);
  std::generate_n(view.data<float>(), view.size(), [&] { return between(random, -4, 4); });
  view.shape = shape;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (repeats && random() % 8 == 0) view.strides[axis] = 0;
    if (random() % 8 != 0) continue;
    view.offset += (shape[axis] - 1) * view.strides[axis];
    view.strides[axis] *= -1;
  }
  return view;
}

// Extents on both sides of the sizes at which the kernels change their ways.
inline Shape random_shape(Random& random, int rank) {
  constexpr int64_t kExtents[] = {1, 2, 3, 7, 8, 16, 17, 33, 128, 160, 513, 1025, 5000};
  for (Shape shape(rank);;) {
    for (int64_t& extent : shape) extent = kExtents[random() % std::size(kExtents)];
    if (element_count(shape) <= 100000) return shape;
  }
}

}  // namespace frazil::tensor::cpu::testing
