// Weighted sums of a few elements along an axis: interpolation, adaptive pooling and sampling.
//
// The sum over result * weight * source is linear in each of the three. One primitive computes its
// derivative by any of them from the other two, and so is its own gradient.
#include <array>

#include "graph/primitive.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

const char* const kPassNames[] = {"forward", "source_gradient", "weight_gradient"};

// The result, the source and the weights, of which pass i computes number i.
using Operands = std::array<Array, 3>;

// Its inputs are the places, and the two operands that it does not compute.
class ResampleOp final : public Primitive {
 public:
  ResampleOp(int pass, int axis)
      : Primitive("resample", Role::Kernel),
        pass_(static_cast<Resample::Pass>(pass)),
        axis_(axis) {}

  static Array make(int pass, int axis, const Array& places, const Operands& operands,
                    const Spec& spec) {
    return make_node(std::make_shared<ResampleOp>(pass, axis),
                     {places, operands[pass == 0], operands[2 - (pass == 2)]}, spec);
  }

  Attributes attributes() const override { return {{"pass", pass_, kPassNames}, {"axis", axis_}}; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    Resample kernel{pass_, axis_, inputs[0], {}, {}, {}};
    View* const operands[] = {&kernel.result, &kernel.source, &kernel.weights};
    for (int i : {1, 2}) *operands[role_of(i)] = inputs[i];
    *operands[pass_] = outputs[0];
    if (kernel.result.size() == 0 || !backend.try_run(kernel)) return false;
    outputs[0] = std::move(*operands[pass_]);
    return true;
  }

  Arrays decompose(const Arrays& inputs, const Specs& specs) const override {
    const auto [result, source, weights] = operands_of(inputs);
    const Array& places = inputs[0];
    const Shape& shape = pass_ == Resample::SourceGradient ? specs[0].shape : source.shape();
    const int64_t taps = places.shape(1), count = places.shape(2);
    // The terms have the taps on an axis of their own, or merged with the resampled one.
    const auto with_taps = [&](Shape extents, int64_t taps) {
      extents[axis_] = count;
      extents.insert(extents.begin() + axis_, taps);
      return extents;
    };
    const Shape table = with_extent(Shape(shape.size(), 1), 0, places.shape(0));
    const Shape merged = with_extent(shape, axis_, taps * count), split = with_taps(shape, taps);
    const Array given = reshape(places, with_extent(table, axis_, taps * count));
    const Array inside = less_equal(0, given) & less(given, shape[axis_]),
                index = where(inside, given, 0);
    const Array factors = weights ? reshape(weights, with_taps(table, taps)) : Array();
    const Array spread = result ? reshape(result, with_taps(shape, 1)) : Array();
    if (pass_ == Resample::SourceGradient) {
      const Array terms = where(inside, reshape(spread * factors, merged), 0);
      return {scatter(Combine::Add, full(specs[0], 0), index, terms, axis_)};
    }
    const Array values = reshape(where(inside, gather(source, index, axis_), 0), split);
    if (pass_ == Resample::Forward) return {sum(values * factors, {axis_})};
    return {reshape(sum_to(values * spread, with_taps(table, taps)), places.shape())};
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    Operands operands = operands_of(site.inputs);
    operands[pass_] = g[0];
    Arrays found(3);
    for (int i : {1, 2}) {
      if (wanted[i])
        found[i] = make(role_of(i), axis_, site.inputs[0], operands, site.inputs[i].spec());
    }
    return found;
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    Array total;
    for (int i : {1, 2}) {
      if (!g[i]) continue;
      Operands operands = operands_of(site.inputs);
      operands[role_of(i)] = g[i];
      total =
          add_present(total, make(pass_, axis_, site.inputs[0], operands, site.outputs[0].spec()));
    }
    return {total};
  }

 private:
  // Which operand input i is.
  int role_of(int i) const { return i - (i <= pass_); }
  Operands operands_of(const Arrays& inputs) const {
    Operands operands;
    for (int i : {1, 2}) operands[role_of(i)] = inputs[i];
    return operands;
  }

  Resample::Pass pass_;
  int axis_;
};

}  // namespace

Array resample(const Array& x, const Array& places, const Array& weights, int axis) {
  const char* op = "resample";
  axis = checked_axis(op, axis, x.rank());
  require<TypeError>(is_kind(x.dtype(), kFloat) && !is_narrow(x.dtype()) &&
                         weights.dtype() == x.dtype() && places.dtype() == DType::Int64,
                     op, "needs float32 or float64, weights of that dtype and int64 places, got ",
                     x.dtype(), ", ", weights.dtype(), " and ", places.dtype());
  require(places.rank() == 3 && places.shape() == weights.shape() && places.shape(1) > 0 &&
              x.shape(axis) > 0 &&
              (places.shape(0) == 1 || (axis > 0 && places.shape(0) == x.shape(0))),
          op, "places ", places.shape(), " and weights ", weights.shape(), " do not fit axis ",
          axis, " of ", x.shape());
  return ResampleOp::make(Resample::Forward, axis, places, {Array(), x, weights},
                          {with_extent(x.shape(), axis, places.shape(2)), x.dtype(), x.device()});
}

}  // namespace frazil::tensor
