// Layer, batch, group and RMS norm. They work in the compute type, and their gradients keep only
// the input and two statistics a row.
//
// Sums and squares of finite values can overflow where the result would not. So the work is done on
// u = x * shrink, for a power of two that keeps sums in range and changes no digit. Squares of u
// are summed twice in one pass, the second time after a further shrinking, for rows where the first
// sum overflows.
#include "ops/normalization.h"

#include <algorithm>
#include <cmath>

#include "graph/primitive.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

constexpr int64_t kFewestPixels = 32;

// 2^exponent for float32, and as far along the range of float64.
double power_for(const Array& x, int exponent) {
  return std::ldexp(1.0, x.dtype() == DType::Float64 ? 8 * exponent : exponent);
}

double usual_shrink(const Array& x) { return power_for(x, -32); }

// Squares of ordinary values then vanish, and do not become subnormal, which is slow on a CPU.
double further_shrink(const Array& x) { return power_for(x, -64); }

// Of each row of u.
struct Moments {
  Array mean;
  Array variance;      // Not finite if the squares overflow.
  Array far_variance;  // Of u * further_shrink.
};

// Inputs x, weight and bias, all of one rank. Outputs y, the mean, the variance, and the scale that
// takes a deviation of u to unit variance.
class Normalize final : public Primitive {
 public:
  Normalize(Axes axes, double eps, bool center)
      : Primitive("normalize", Role::Composite),
        axes_(std::move(axes)),
        eps_(eps),
        center_(center) {}

  Attributes attributes() const override {
    return {{"axes", axes_}, {"eps", eps_}, {"center", center_}};
  }
  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    return results(in, specs, false);
  }

  bool sums_wide(const Array& x) const {
    return x.dtype() != DType::Float64 && x.size() > 0 && count_of(x) > 1 &&
           capabilities_of(x.device()).has_fast_wide_sums;
  }

  Arrays results(const Arrays& in, const Specs& specs, bool wide) const {
    const Array &x = in[0], shrink = shrink_of(x, specs[1]), u = widened(x) * shrink;
    const bool images = has_pixels(in);
    // A row stays in cache between its two sums. Columns do not, so they are read only once.
    const Moments found = wide          ? in_float64(x, shrink, images)
                          : !center_    ? about_zero(u, specs[1])
                          : images      ? of_channels(u, x.dtype())
                          : has_rows(x) ? of_rows(u)
                                        : of_columns(u, x.dtype());
    const Array near = less(found.variance, HUGE_VAL);
    const Array scale =
        rsqrt(where(near, found.variance + eps_ * shrink * shrink, found.far_variance)) *
        where(near, full(specs[1], 1), further_shrink(u));
    const Array grow = 1 / shrink, mean = found.mean * grow;
    const Array d = center_ ? u - mean * shrink : u, weight = like(in[1], mean);
    const Array y = images || constant_in_row(weight) ? d * (scale * weight) : d * scale * weight;
    return {astype(y + like(in[2], mean), x.dtype()), mean, found.variance * grow * grow, scale};
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    const Array &x = site.inputs[0], &scale = site.outputs[3];
    const Array weight = like(site.inputs[1], scale), shrink = shrink_of(x, scale.spec());
    const Array d = deviation(site, shrink);
    const double count = count_of(x);
    Array dx, dw, db;
    if (g[0]) {
      const Array dy = widened(g[0]);
      if (has_pixels(site.inputs)) {
        db = sum(dy, pixels().axes_, true);
        dw = sum(dy * d, pixels().axes_, true) * scale;
        const auto pooled = [&](const Array& terms) {
          return sum(terms * weight, {axes_[0]}, true) / count;
        };
        dx = (dy * weight - pooled(db) - d * (pooled(dw) * scale)) * scale;
      } else if (count > 0 && constant_in_row(weight) && constant_in_row(site.inputs[2])) {
        // As in batch norm, where the same two sums give the parameters' gradients. An empty row's
        // scale is NaN, and must not reach them.
        db = sum(dy, axes_, true);
        dw = sum(dy * d, axes_, true) * scale;
        dx = (center_ ? dy - db / count : dy) - d * (dw * scale / count);
        dx = dx * (scale * weight);
      } else {
        const Array unit = d * scale, weighted = dy * weight;
        db = dy;
        dw = dy * unit;
        dx = weighted - unit * average(weighted * unit);
        dx = (center_ ? dx - average(weighted) : dx) * scale;
      }
      dx = dx * shrink;  // Taken with the scale, it would be one more statistic to keep.
    }
    if (g[1] && center_) dx = add_present(dx, broadcast_to(g[1] / count, x.shape()));
    if (g[2]) dx = add_present(dx, d / shrink * (g[2] * (2 / count)));
    if (g[3]) dx = add_present(dx, d * scale * (g[3] * scale * (scale * shrink) / -count));

    Arrays found{dx, dw, db};
    for (size_t i = 0; i < found.size(); ++i) {
      if (!wanted[i] || !found[i]) continue;
      found[i] = astype(sum_to(found[i], site.inputs[i].shape()), site.inputs[i].dtype());
    }
    return found;
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    const Array &x = site.inputs[0], &scale = site.outputs[3], shrink = shrink_of(x, scale.spec());
    const Array d = deviation(site, shrink), unit = d * scale, slope = scale * shrink;
    Arrays found(4);
    if (g[0]) {
      if (center_) found[1] = average(widened(g[0]));
      const Array moved = center_ ? widened(g[0]) - found[1] : widened(g[0]);
      const Array along = average(unit * moved);
      found[0] = (moved - unit * along) * slope * like(site.inputs[1], scale);
      found[2] = 2 * average(d * moved) / shrink;
      found[3] = -scale * (slope * along);
    }
    if (g[1]) found[0] = add_present(found[0], unit * like(g[1], scale));
    if (g[2]) found[0] = add_present(found[0], broadcast_to(like(g[2], scale), x.shape()));
    found[0] = astype(found[0], x.dtype());
    return found;
  }

  Arrays vmap(const Batch& batch) const override {
    Axes axes = axes_;
    for (int& axis : axes) ++axis;
    Arrays inputs{batch.full(0)};
    for (size_t i : {1, 2}) {
      const Array& p = batch.inputs[i];
      inputs.push_back(batch.batched[i] ? p : reshape(p, joined({1}, p.shape())));
    }
    Specs specs = batch.specs;
    for (Spec& spec : specs) spec.shape = batch.with_batch(spec.shape);
    return make_nodes(std::make_shared<Normalize>(axes, eps_, center_), inputs, specs);
  }

 private:
  static Array like(const Array& a, const Array& other) { return astype(a, other.dtype()); }

  bool constant_in_row(const Array& parameter) const {
    return std::all_of(axes_.begin(), axes_.end(), [&](int a) { return parameter.shape(a) == 1; });
  }
  bool has_rows(const Array& x) const {
    return x.size() == 0 || axes_.empty() || axes_[0] == x.rank() - static_cast<int>(axes_.size());
  }
  // As in group norm, where a row is some channels of an image. Their pixels may lie far apart, so
  // each channel is summed by itself, which takes one pass in any order of memory.
  bool has_pixels(const Arrays& in) const {
    const Array& x = in[0];
    if (!center_ || axes_.size() < 2 || !has_rows(x) || x.size() == 0 || x.shape(axes_[0]) == 1)
      return false;
    const Normalize rest = pixels();
    return rest.count_of(x) >= kFewestPixels && rest.constant_in_row(in[1]) &&
           rest.constant_in_row(in[2]);
  }
  Normalize pixels() const { return {Axes(axes_.begin() + 1, axes_.end()), eps_, center_}; }
  double count_of(const Array& x) const {
    double count = 1;
    for (int axis : axes_) count *= static_cast<double>(x.shape(axis));
    return count;
  }
  Array average(const Array& terms) const { return sum(terms, axes_, true) / count_of(terms); }
  Array mean_square(const Array& terms) const { return average(terms * terms); }

  // Any usual eps hides the squares that underflow. Without one, each row has its own factor.
  Array shrink_of(const Array& x, const Spec& row) const {
    if (eps_ >= power_for(x, -46) || x.size() == 0) return full(row, usual_shrink(x));
    const Array size = stop_gradient(reduce(Reduction::Max, abs(widened(x)), axes_, true));
    return where(less(size, power_for(x, -30)), power_for(x, 76),
                 where(less(size, power_for(x, 30)), full(row, 1), usual_shrink(x)));
  }

  Array deviation(const Site& site, const Array& shrink) const {
    const Array u = widened(site.inputs[0]) * shrink;
    return center_ ? u - site.outputs[1] * shrink : u;
  }

  // float64 holds any sum and square of narrower floats, so one pass over x is enough.
  Moments in_float64(const Array& x, const Array& shrink, bool images) const {
    const Array wide = astype(x, DType::Float64), factor = like(shrink, wide);
    const auto mean_and_variance = [](const Normalize& over, const Array& terms) {
      return std::pair(over.average(terms),
                       reduce(Reduction::Spread, terms, over.axes_, true) / over.count_of(terms));
    };
    auto [mean, variance] = center_ ? mean_and_variance(images ? pixels() : *this, wide)
                                    : std::pair(full(factor.spec(), 0), mean_square(wide));
    if (images) {
      const Normalize channels({axes_[0]}, eps_, center_);
      const auto [overall, between] = mean_and_variance(channels, mean);
      mean = overall, variance = channels.average(variance) + between;
    }
    const Array near = variance * (factor * factor);
    return {like(mean * factor, shrink), like(near, shrink),
            like(near * std::pow(further_shrink(x), 2), shrink)};
  }

  Moments about_zero(const Array& u, const Spec& row) const {
    return {full(row, 0), mean_square(u), mean_square(u * further_shrink(u))};
  }

  // The second pass also finds the error of the first mean, so that equal values deviate by zero.
  Moments of_rows(const Array& u) const {
    const Array rough = average(u), d = u - rough, error = average(d);
    const Array far_error = error * further_shrink(u);
    const Array far = mean_square(d * further_shrink(u)) - far_error * far_error;
    const Array near = mean_square(d) - error * error;
    // The squares of that error alone can overflow.
    const Array none = less(near, 0) | (not_equal(near, near) & less_equal(far, 0));
    return {rough + error, where(none, 0, near), far};
  }

  Moments of_columns(const Array& u, DType given) const {
    const auto spread = [&](const Array& terms) {
      return reduce(Reduction::Spread, terms, axes_, true) / count_of(u);
    };
    const Array mean = average(u), variance = spread(u), far = u * further_shrink(u);
    if (given != u.dtype()) {
      // Plain sums have digits to spare for 16-bit values, and take fewer registers on a GPU.
      const Array far_mean = mean * further_shrink(u), square = mean_square(far);
      return {mean, variance, maximum(square - far_mean * far_mean, square * 0x1p-24)};
    }
    // A sum of equal values rounds. Of tiny ones, a variance of zero may be an underflow.
    const Array same = equal(variance, 0) & less(power_for(u, -40), abs(mean));
    return {where(same, reduce(Reduction::Max, u, axes_, true), mean), variance, spread(far)};
  }

  // The variance within the channels, plus that of their means.
  Moments of_channels(const Array& u, DType given) const {
    const Normalize channels({axes_[0]}, eps_, center_);
    const Moments within = pixels().of_columns(u, given), between = channels.of_rows(within.mean);
    return {between.mean, channels.average(within.variance) + between.variance,
            channels.average(within.far_variance) + between.far_variance};
  }

  Axes axes_;
  double eps_;
  bool center_;
};

}  // namespace

Arrays normalized_in_float64(const Node& node) {
  const auto* norm = dynamic_cast<const Normalize*>(node.primitive.get());
  return norm && norm->sums_wide(node.inputs[0]) ? norm->results(node.inputs, node.specs, true)
                                                 : Arrays{};
}

Arrays normalize(const Array& x, const Array& weight, const Array& bias, const Axes& given,
                 double eps, bool center) {
  require_kind("normalize", x.dtype(), kFloat);
  const Axes axes = checked_axes("normalize", given, x.rank());
  Spec statistic{x.shape(), compute_type(x.dtype()), x.device()};
  for (int axis : axes) statistic.shape[axis] = 1;
  const auto parameter = [&](const Array& p, double neutral) {
    if (!p) return full({Shape(x.rank(), 1), statistic.dtype, x.device()}, neutral);
    require_kind("normalize", p.dtype(), kFloat);
    require(broadcast_shapes("normalize", x.shape(), p.shape()) == x.shape(), "normalize",
            "a weight or bias of shape ", p.shape(), " does not fit the input ", x.shape());
    return reshape(p, joined(Shape(x.rank() - p.rank(), 1), p.shape()));
  };
  Arrays outputs = make_nodes(std::make_shared<Normalize>(axes, eps, center),
                              {x, parameter(weight, 1), parameter(bias, -0.0)},
                              {x.spec(), statistic, statistic, statistic});
  outputs.pop_back();
  return outputs;
}

}  // namespace frazil::tensor
