#include <cmath>

#include "core/graph/primitive.h"
#include "core/ops/ops.h"

namespace frazil::tensor {
namespace {

// Up to this many positions in a window, each is an input of one elementwise program, whose inner
// loop is long. Larger windows are reduced.
constexpr int64_t kMaxUnrolled = 16;

struct Window {
  Shape size, stride, dilation;

  int count() const { return static_cast<int>(size.size()); }
  Axes axes() const { return axis_range(-count(), 0); }
  Array of(const Array& x) const { return windows(x, size, stride, dilation); }

  // One element of each window, by its row-major position there.
  Array pick(const Array& all, int64_t position) const {
    Shape starts(all.rank(), 0), shape = all.shape();
    for (int i = 1; i <= count(); ++i) {
      starts[all.rank() - i] = position % size[count() - i];
      position /= size[count() - i];
      shape[all.rank() - i] = 1;
    }
    return reshape(slice(all, starts, Shape(all.rank(), 1), shape), leading(shape, count()));
  }
};

// Of a padded input. The derivative goes whole to the first maximum of each window.
class MaxPool final : public Primitive {
 public:
  explicit MaxPool(Window window)
      : Primitive("max_pool", Role::Composite), window_(std::move(window)) {}

  Arrays decompose(const Arrays& inputs, const Specs&) const override {
    const Array all = window_.of(inputs[0]);
    const int64_t positions = element_count(window_.size);
    if (positions > kMaxUnrolled) return {reduce(Reduction::Max, all, window_.axes())};
    Array best = window_.pick(all, 0);
    for (int64_t i = 1; i < positions; ++i) best = maximum(best, window_.pick(all, i));
    return {best};
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    const Shape& shape = site.inputs[0].shape();
    return {overlap_add(window_last(where(chosen(site), g[0], 0)),
                        Shape(shape.end() - window_.count(), shape.end()), window_.stride,
                        window_.dilation)};
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    return {sum(where(window_last(chosen(site)), window_.of(g[0]), 0), window_.axes())};
  }

  Arrays vmap(const Batch& batch) const override {
    Spec spec = batch.specs[0];
    spec.shape = batch.with_batch(spec.shape);
    return {make_node(shared_from_this(), batch.inputs, spec)};
  }

 private:
  // Whether each position is its window's choice. The window's axes lead, to be slowest in memory.
  Array chosen(const Site& site) const {
    const Array all = window_.of(site.inputs[0]), &y = site.outputs[0];
    const int64_t positions = element_count(window_.size);
    Array first;
    if (positions > kMaxUnrolled) {
      first = reduce(Reduction::ArgMax, all, window_.axes());
    } else {
      first = full({y.shape(), DType::UInt8, y.device()}, positions - 1);
      for (int64_t i = positions - 1; i-- > 0;) {
        const Array x = window_.pick(all, i);
        first = where(equal(x, y) | not_equal(x, x), i, first);
      }
    }
    const Array position = iota(joined(window_.size, Shape(y.rank(), 1)), y.device());
    return equal(first, astype(position, first.dtype()));
  }

  Array window_last(Array x) const {
    for (int i = 0; i < window_.count(); ++i) x = move_axis(x, 0, -1);
    return x;
  }

  Window window_;
};

// The padding at the far end of each axis. In ceil mode it grows to complete the last window,
// provided that this starts before the padding.
Shape far_padding(const char* op, const Array& x, const Window& window, const Shape& padding,
                  bool ceil_mode) {
  require_kind(op, x.dtype(), kFloat);
  const size_t count = window.size.size();
  require(padding.size() == count && window.stride.size() == count &&
              window.dilation.size() == count && static_cast<int>(count) <= x.rank(),
          op, "the window ", window.size, ", stride ", window.stride, " and padding ", padding,
          " need one entry for each spatial axis of ", x.shape());
  Shape after(x.rank(), 0), padded = x.shape();
  for (size_t i = 0, axis = x.rank() - count; i < count; ++i, ++axis) {
    const int64_t stride = window.stride[i], extent = padded[axis];
    for (int64_t value : {window.size[i], stride, window.dilation[i]}) {
      require(value > 0 && value <= INT32_MAX, op, "the window ", window.size, ", stride ",
              window.stride, " and dilation ", window.dilation, " must be from 1 to 2**31");
    }
    const int64_t span = window.dilation[i] * (window.size[i] - 1) + 1;
    require(padding[i] >= 0 && padding[i] <= span / 2, op, "the padding ", padding,
            " must be from 0 to half of the window ", window.size);
    after[axis] = padding[i];
    const int64_t room = extent + 2 * padding[i] - span;
    if (ceil_mode && room > -stride) {
      const int64_t last = (room + stride - 1) / stride * stride;
      if (last < extent + padding[i]) after[axis] += last - room;
    }
    padded[axis] += padding[i] + after[axis];
  }
  windows_shape(op, padded, window.size, window.stride, window.dilation);
  return after;
}

Shape near_padding(const Array& x, const Shape& padding) {
  return joined(Shape(x.rank() - padding.size(), 0), padding);
}

}  // namespace

Array max_pool(const Array& x, const Shape& size, const Shape& stride, const Shape& padding,
               const Shape& dilation, bool ceil_mode) {
  const Window window{size, stride, dilation};
  const Shape after = far_padding("max_pool", x, window, padding, ceil_mode);
  const Array padded = pad(x, near_padding(x, padding), after, -HUGE_VAL);
  return make_node(std::make_shared<MaxPool>(window), {padded},
                   {leading(window.of(padded).shape(), window.count()), x.dtype(), x.device()});
}

Array avg_pool(const Array& x, const Shape& size, const Shape& stride, const Shape& padding,
               bool ceil_mode, bool count_include_pad) {
  const Window window{size, stride, Shape(size.size(), 1)};
  const Shape after = far_padding("avg_pool", x, window, padding, ceil_mode);
  const Shape before = near_padding(x, padding);
  const Array total = sum(widened(window.of(pad(x, before, after, 0))), window.axes());
  if (after == before && (count_include_pad || before == Shape(x.rank(), 0))) {
    return astype(total / element_count(size), x.dtype());
  }
  Array divisor = full({{}, DType::Int64, x.device()}, 1);
  for (int i = 0, axis = x.rank() - window.count(); axis < x.rank(); ++i, ++axis) {
    const int64_t margin = count_include_pad ? padding[i] : 0;
    const Shape line = with_extent(Shape(x.rank(), 1), axis, total.shape(axis));
    const Array start = iota(line, x.device()) * stride[i] - padding[i];
    divisor =
        divisor * (minimum(start + size[i], x.shape(axis) + margin) - maximum(start, -margin));
  }
  return astype(total / divisor, x.dtype());
}

}  // namespace frazil::tensor
