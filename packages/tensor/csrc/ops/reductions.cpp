// Reductions along axes (sum, prod, max, min, argmax, argmin) and cumulative sums and products.
#include <algorithm>

#include "graph/primitive.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

const char* name_of(Reduction reduction) {
  constexpr const char* names[] = {"sum", "prod", "max", "min", "argmax", "argmin", "spread"};
  return names[static_cast<int>(reduction)];
}

Shape kept_shape(Shape shape, const Axes& axes) {
  for (int axis : axes) shape[axis] = 1;
  return shape;
}

class ReduceOp final : public Primitive {
 public:
  ReduceOp(Reduction reduction, Axes axes)
      : Primitive(name_of(reduction), Role::Reduce),
        reduction_(reduction),
        axes_(std::move(axes)) {}

  Reduction reduction() const override { return reduction_; }
  Axes axes() const override { return axes_; }
  Attributes attributes() const override { return {{"axes", axes_}}; }

  // Of a product, by halves. Unlike y / x, its derivatives of all orders are right at zeros.
  Arrays decompose(const Arrays& inputs, const Specs& specs) const override {
    Array x = widened(inputs[0]);
    for (int axis : axes_) {
      while (x.shape(axis) > 1) {
        const int64_t half = (x.shape(axis) + 1) / 2;
        x = pad(x, Shape(x.rank(), 0), with_extent(Shape(x.rank(), 0), axis, x.shape(axis) % 2), 1);
        x = slice_axis(x, axis, 0, half) * slice_axis(x, axis, half, half);
      }
    }
    return {reshape(astype(x, specs[0].dtype), specs[0].shape)};
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    if (reduction_ == Reduction::Prod) return Primitive::vjp(site, g, wanted);
    const Shape& shape = site.inputs[0].shape();
    const Shape kept = kept_shape(shape, axes_);
    if (reduction_ == Reduction::Spread) return {centred(site) * reshape(2 * g[0], kept)};
    if (reduction_ == Reduction::Sum) return {broadcast_to(reshape(g[0], kept), shape)};
    return {where(winners(site), reshape(per_winner(site, g[0]), kept), 0)};
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    if (reduction_ == Reduction::Prod) return Primitive::jvp(site, g);
    if (reduction_ == Reduction::Sum) return {sum(g[0], axes_)};
    if (reduction_ == Reduction::Spread) return {2 * sum(centred(site) * g[0], axes_)};
    return {per_winner(site, sum(where(winners(site), g[0], 0), axes_))};
  }

  Arrays vmap(const Batch& batch) const override {
    Axes axes = axes_;
    for (int& axis : axes) ++axis;
    return {reduce(reduction_, batch.inputs[0], axes)};
  }

 private:
  Array centred(const Site& site) const {
    const Array& x = site.inputs[0];
    int64_t count = 1;
    for (int axis : axes_) count *= x.shape(axis);
    return x - sum(x, axes_, true) / count;
  }

  Array winners(const Site& site) const {
    const Array& x = site.inputs[0];
    return equal(x, reshape(site.outputs[0], kept_shape(x.shape(), axes_))) | not_equal(x, x);
  }

  // Equal extremes share the derivative.
  Array per_winner(const Site& site, const Array& g) const {
    const Array wide = widened(g);
    return astype(wide / sum(astype(winners(site), wide.dtype()), axes_), g.dtype());
  }

  Reduction reduction_;
  Axes axes_;
};

class ScanOp final : public Primitive {
 public:
  ScanOp(Reduction reduction, int axis)
      : Primitive(reduction == Reduction::Sum ? "cumulative_sum" : "cumulative_prod", Role::Kernel),
        reduction_(reduction),
        axis_(axis) {}

  Attributes attributes() const override { return {{"axis", axis_}}; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    // The result lies in memory as the input does, so that both are passed through in order.
    Axes order = memory_order(inputs[0]);
    if (!is_dense(inputs[0], order)) std::sort(order.begin(), order.end());
    const int axis = std::find(order.begin(), order.end(), axis_) - order.begin();
    backend.allocate(outputs[0], order);
    backend.run(Scan{reduction_, axis, permuted(inputs[0], order), permuted(outputs[0], order)});
    return true;
  }

  // Of a running product, by doubling, for the same reason as a product's.
  Arrays decompose(const Arrays& inputs, const Specs& specs) const override {
    Array x = widened(inputs[0]);
    const int64_t extent = x.shape(axis_);
    const Shape none(x.rank(), 0);
    for (int64_t shift = 1; shift < extent; shift *= 2) {
      x = x *
          pad(slice_axis(x, axis_, 0, extent - shift), with_extent(none, axis_, shift), none, 1);
    }
    return {astype(x, specs[0].dtype)};
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    if (reduction_ == Reduction::Prod) return Primitive::vjp(site, g, wanted);
    const int64_t extent = g[0].shape(axis_);
    const auto flip = [&](const Array& x) { return slice_axis(x, axis_, extent - 1, extent, -1); };
    return {flip(cumulative(reduction_, flip(g[0]), axis_))};
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    if (reduction_ == Reduction::Prod) return Primitive::jvp(site, g);
    return {cumulative(reduction_, g[0], axis_)};
  }

  Arrays vmap(const Batch& batch) const override {
    return {cumulative(reduction_, batch.inputs[0], axis_ + 1)};
  }

 private:
  Reduction reduction_;
  int axis_;
};

Array countable(const Array& x) { return x.dtype() == DType::Bool ? astype(x, DType::Int64) : x; }

}  // namespace

Array reduce(Reduction reduction, const Array& input, const Axes& given, bool keepdims) {
  const char* op = name_of(reduction);
  const Axes axes = checked_axes(op, given, input.rank());
  const bool spread = reduction == Reduction::Spread;
  require<TypeError>(!spread || input.dtype() == DType::Float32 || input.dtype() == DType::Float64,
                     op, "takes float32 or float64, not ", input.dtype());
  const bool arithmetic = reduction == Reduction::Sum || reduction == Reduction::Prod || spread;
  const bool position = reduction == Reduction::ArgMax || reduction == Reduction::ArgMin;
  if (!arithmetic) require_kind(op, input.dtype(), kOrdered);
  const Array x = arithmetic ? countable(input) : input;

  Spec spec{x.shape(), position ? DType::Int64 : x.dtype(), x.device()};
  int64_t count = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    count *= x.shape(axes[i]);
    spec.shape.erase(spec.shape.begin() + axes[i]);
  }
  Array result;
  if (count == 0) {
    require(arithmetic || (x.dtype() == DType::Bool && !position), op, "the shape ", x.shape(),
            " has no elements along the axes ", Shape(axes.begin(), axes.end()));
    result = full(spec, reduction == Reduction::Prod || reduction == Reduction::Min ? 1 : 0);
  } else if (count == 1) {
    result = position ? full(spec, 0) : spread ? x - x : x;
  } else {
    result = make_node(std::make_shared<ReduceOp>(reduction, axes), {x}, spec);
  }
  return reshape(result, keepdims ? kept_shape(x.shape(), axes) : spec.shape);
}

Array sum(const Array& x, const Axes& axes, bool keepdims) {
  return reduce(Reduction::Sum, x, axes, keepdims);
}

Array sum_to(const Array& x, const Shape& shape) {
  const int added = x.rank() - static_cast<int>(shape.size());
  Axes axes;
  for (int i = 0; i < x.rank(); ++i) {
    if (i < added || shape[i - added] != x.shape(i)) axes.push_back(i);
  }
  return reshape(sum(x, axes), shape);
}

Array cumulative(Reduction reduction, const Array& input, int axis) {
  require(reduction == Reduction::Sum || reduction == Reduction::Prod, "cumulative",
          "there is no running ", name_of(reduction));
  const Array x = countable(input);
  axis = checked_axis(reduction == Reduction::Sum ? "cumulative_sum" : "cumulative_prod", axis,
                      x.rank());
  return make_node(std::make_shared<ScanOp>(reduction, axis), {x}, x.spec());
}

}  // namespace frazil::tensor
