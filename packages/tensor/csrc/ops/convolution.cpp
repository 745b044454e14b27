// Convolution, its transpose and its weight gradient. The primitive takes images and volumes.
//
// sum(y * convolution(x, w)) is linear in each of x, w and y. One primitive computes its derivative
// by any one of them from the other two, and so is closed under differentiation.
#include <algorithm>

#include "graph/body.h"
#include "graph/transforms.h"
#include "ops/anchor.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

using Geometry = Convolution::Geometry;
enum Part { X, W, Y };

// `parts` holds all three; the one to compute is ignored.
Array compute(Part part, const Arrays& parts, const Shape& shape, const Geometry& geometry);

Array by_matmul(const Array& x, const Array& w, const Geometry& g) {
  const Shape margin{0, 0, g.padding[0], g.padding[1]};
  const Array patches = windows(pad(x, margin, margin, 0), {w.shape(2), w.shape(3)},
                                {g.stride[0], g.stride[1]}, {g.dilation[0], g.dilation[1]});
  const int64_t n = x.shape(0), p = patches.shape(2), q = patches.shape(3);
  const int64_t depth = w.shape(1) * w.shape(2) * w.shape(3);
  const Array columns =
      reshape(transpose(patches, {0, 1, 4, 5, 2, 3}), {n, g.groups, depth, p * q});
  return reshape(matmul(reshape(w, {g.groups, w.shape(0) / g.groups, depth}), columns),
                 {n, w.shape(0), p, q});
}

// As a convolution with one axis less: the first spatial axis joins the batch, and the kernel's
// extent along it the channels.
Array by_slices(const Array& x, const Array& w, const Shape& stride, const Shape& padding,
                const Shape& dilation, int64_t groups, bool tf32) {
  const Shape margin = with_extent(Shape(x.rank(), 0), x.rank() - 1, padding[0]);
  const Array line = pad(move_axis(x, 2, -1), margin, margin, 0);
  // (N, C, ..., places, taps) to (N, places, C, taps, ...).
  const Array taps = windows(line, {w.shape(2)}, {stride[0]}, {dilation[0]});
  const Array slices = move_axis(move_axis(taps, -2, 1), -1, 3);
  const int64_t n = x.shape(0), places = slices.shape(1);
  const Array y = convolution(
      reshape(slices, joined({n * places, x.shape(1) * w.shape(2)}, section(x.shape(), 3))),
      reshape(w, joined({w.shape(0), w.shape(1) * w.shape(2)}, section(w.shape(), 3))),
      section(stride, 1), section(padding, 1), section(dilation, 1), groups, tf32);
  return move_axis(reshape(y, joined({n, places}, section(y.shape(), 1))), 1, 2);
}

class ConvolutionOp final : public AnchorPrimitive {
 public:
  ConvolutionOp(Part part, const Geometry& geometry, int axes)
      : AnchorPrimitive(kNames[part]),
        part_(part),
        geometry_(geometry),
        stride_(geometry.stride, geometry.stride + axes),
        padding_(geometry.padding, geometry.padding + axes),
        dilation_(geometry.dilation, geometry.dilation + axes) {}

  Attributes attributes() const override {
    const Attribute stride{"stride", stride_}, padding{"padding", padding_},
        dilation{"dilation", dilation_}, groups{"groups", geometry_.groups};
    if (geometry_.tf32) return {stride, padding, dilation, groups, {"tf32", true}};
    return {stride, padding, dilation, groups};
  }
  AnchoredFusion::Anchor anchor() const override {
    return AnchoredFusion::ConvolutionAnchor{kPasses[part_], geometry_};
  }
  Axes preferred_order(size_t, const Spec& spec) const override {
    const bool channels_last = capabilities_of(spec.device).prefers_channels_last &&
                               (size_of(spec.dtype) == 2 || geometry_.tf32);
    if (!channels_last) return {};
    return stride_.size() == 2 ? Axes{0, 2, 3, 1} : Axes{0, 2, 3, 4, 1};
  }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    if (inputs[0].size() == 0 || inputs[1].size() == 0) {
      backend.allocate(outputs[0]);
      backend.fill(outputs[0], {});
      return true;
    }
    const Views parts = all_three(inputs, outputs[0]);
    Convolution kernel{kPasses[part_], geometry_, parts[X], parts[W], parts[Y]};
    if (!backend.try_run(kernel)) return false;
    outputs[0] = std::move(kernel.output());
    return true;
  }

  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    const auto composed = [&](const Array& x, const Array& w) {
      return x.rank() == 4
                 ? by_matmul(x, w, geometry_)
                 : by_slices(x, w, stride_, padding_, dilation_, geometry_.groups, geometry_.tf32);
    };
    if (part_ == Y) return {composed(in[0], in[1])};
    const auto forward = [&](const Arrays& v) -> Arrays {
      return {part_ == X ? composed(v[0], in[0]) : composed(in[0], v[0])};
    };
    return transpose_linear(forward, specs, {in[1]});
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    const Arrays parts = all_three(site.inputs, g[0]);
    Arrays found(2);
    for (int i = 0; i < 2; ++i) {
      if (wanted[i]) found[i] = compute(input_part(i), parts, site.inputs[i].shape(), geometry_);
    }
    return found;
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    Array total;
    for (int i = 0; i < 2; ++i) {
      if (!g[i]) continue;
      Arrays inputs = site.inputs;
      inputs[i] = g[i];
      total = add_present(total, make_node(shared_from_this(), inputs, site.outputs[0].spec()));
    }
    return {total};
  }

  // With one weight for all, the batch joins the images. Otherwise each element becomes a group.
  Arrays vmap(const Batch& batch) const override {
    const bool one_weight = part_ != W && !batch.batched[part_ == Y];
    const auto axis_of = [&](Part part) { return one_weight || part == W ? 0 : 1; };
    Arrays parts(3);
    for (int i = 0; i < 2; ++i) {
      const Part part = input_part(i);
      if (one_weight && part == W) {
        parts[W] = batch.inputs[i];
        continue;
      }
      const int axis = axis_of(part);
      const Array moved = move_axis(batch.full(i), 0, axis);
      Shape merged = moved.shape();
      merged[axis + 1] *= batch.size;
      merged.erase(merged.begin() + axis);
      parts[part] = reshape(moved, merged);
    }
    Geometry geometry = geometry_;
    if (!one_weight) geometry.groups *= batch.size;
    const int axis = axis_of(part_);
    Shape shape = batch.specs[0].shape;
    const Array result =
        compute(part_, parts, with_extent(shape, axis, shape[axis] * batch.size), geometry);
    shape.insert(shape.begin() + axis, batch.size);
    return {move_axis(reshape(result, shape), axis, 0)};
  }

 private:
  static constexpr const char* kNames[] = {"convolution_transpose", "convolution_weight_gradient",
                                           "convolution"};
  static constexpr Convolution::Pass kPasses[] = {
      Convolution::InputGradient, Convolution::WeightGradient, Convolution::Forward};

  Part input_part(int i) const { return static_cast<Part>(i + (i >= part_)); }

  template <class T>
  std::vector<T> all_three(std::vector<T> inputs, const T& output) const {
    inputs.insert(inputs.begin() + part_, output);
    return inputs;
  }

  Part part_;
  Geometry geometry_;
  Shape stride_, padding_, dilation_;  // Its entries for the axes that there are.
};

Array compute(Part part, const Arrays& parts, const Shape& shape, const Geometry& geometry) {
  Arrays inputs = parts;
  inputs.erase(inputs.begin() + part);
  const Spec spec{shape, inputs[0].dtype(), inputs[0].device()};
  return make_node(std::make_shared<ConvolutionOp>(part, geometry, shape.size() - 2),
                   std::move(inputs), spec);
}

void check_geometry(const char* op, const Array& x, const Array& w, const Shape& stride,
                    const Shape& padding, const Shape& dilation, int64_t groups) {
  const size_t count = stride.size();
  require(count > 0 && padding.size() == count && dilation.size() == count, op, "the stride ",
          stride, ", padding ", padding, " and dilation ", dilation,
          " need one entry for each spatial axis");
  const int rank = static_cast<int>(count) + 2;
  require(x.rank() == rank && w.rank() == rank, op, "the input ", x.shape(), " and the weight ",
          w.shape(), " must both have ", rank, " axes");
  require(groups > 0 && w.shape(0) % groups == 0, op, "the ", w.shape(0), " filters of the weight ",
          w.shape(), " do not divide into ", groups, " groups");
  require(groups <= INT64_MAX / std::max<int64_t>(w.shape(1), 1), op, "the weight ", w.shape(),
          " in ", groups, " groups has too many channels");
  for (size_t i = 0; i < count; ++i) {
    require(stride[i] > 0 && dilation[i] > 0 && padding[i] >= 0 &&
                std::max({stride[i], dilation[i], padding[i]}) <= INT32_MAX,
            op, "the stride ", stride, " and dilation ", dilation,
            " must be positive, the padding ", padding, " not negative, and all below 2**31");
    require(w.shape(2 + i) > 0, op, "the weight ", w.shape(), " has an empty kernel");
  }
}

// One spatial axis is run as an image of height one.
Shape as_image(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return shape;
}

Array convolve(const char* op, Part part, const Array& data, const Array& w, const Shape& shape,
               const Shape& stride, const Shape& padding, const Shape& dilation, int64_t groups,
               bool tf32) {
  const DType dtype = promote_types(data.dtype(), w.dtype(), op);
  require_kind(op, dtype, kFloat);
  Shape padded = part == X ? shape : data.shape();
  for (size_t i = 0; i < padding.size(); ++i) padded[2 + i] += 2 * padding[i];
  check_shape(op, padded);
  const auto image = [&](const Array& a) { return reshape(astype(a, dtype), as_image(a.shape())); };
  const Array given = image(data);
  if (stride.size() > 3) {
    const auto forward = [&](const Arrays& x) -> Arrays {
      return {by_slices(x[0], w, stride, padding, dilation, groups, tf32)};
    };
    return part == Y ? forward({given})[0]
                     : transpose_linear(forward, {{shape, dtype, w.device()}}, {given})[0];
  }
  Geometry geometry{{1, 1, 1}, {0, 0, 0}, {1, 1, 1}, groups, tf32 && dtype == DType::Float32};
  const int first = stride.size() == 1;
  std::copy(stride.begin(), stride.end(), geometry.stride + first);
  std::copy(padding.begin(), padding.end(), geometry.padding + first);
  std::copy(dilation.begin(), dilation.end(), geometry.dilation + first);
  return reshape(compute(part, {given, image(w), given}, as_image(shape), geometry), shape);
}

}  // namespace

Array convolution(const Array& x, const Array& w, const Shape& stride, const Shape& padding,
                  const Shape& dilation, int64_t groups, bool tf32) {
  const char* op = "convolution";
  check_geometry(op, x, w, stride, padding, dilation, groups);
  require(x.shape(1) % groups == 0 && x.shape(1) / groups == w.shape(1), op, "the input ",
          x.shape(), " has ", x.shape(1), " channels, but the weight ", w.shape(), " in ", groups,
          groups == 1 ? " group" : " groups", " takes ", w.shape(1) * groups);
  Shape padded = x.shape();
  for (size_t i = 0; i < padding.size(); ++i) padded[2 + i] += 2 * padding[i];
  Shape shape =
      windows_shape(op, padded, Shape(w.shape().begin() + 2, w.shape().end()), stride, dilation);
  shape.resize(x.rank());
  return convolve(op, Y, x, w, with_extent(shape, 1, w.shape(0)), stride, padding, dilation, groups,
                  tf32);
}

Array convolution_transpose(const Array& y, const Array& w, const Shape& stride,
                            const Shape& padding, const Shape& output_padding,
                            const Shape& dilation, int64_t groups, bool tf32) {
  const char* op = "convolution_transpose";
  check_geometry(op, y, w, stride, padding, dilation, groups);
  require(y.shape(1) == w.shape(0), op, "the input ", y.shape(), " has ", y.shape(1),
          " channels, but the weight ", w.shape(), " takes ", w.shape(0));
  Shape shape{y.shape(0), w.shape(1) * groups}, unused(y.rank(), 0);
  for (size_t i = 0; i < stride.size(); ++i) {
    require(output_padding.size() == stride.size() && output_padding[i] >= 0 &&
                output_padding[i] < std::max(stride[i], dilation[i]),
            op, "the output padding ", output_padding, " must be below the stride ", stride,
            " or the dilation ", dilation, ", and not negative");
    const auto extent = static_cast<__int128_t>(y.shape(2 + i) - 1) * stride[i] - 2 * padding[i] +
                        static_cast<__int128_t>(dilation[i]) * (w.shape(2 + i) - 1) +
                        output_padding[i] + 1;
    require(y.shape(2 + i) > 0 && extent > 0 && extent <= INT64_MAX / 2, op, "the input ",
            y.shape(), " with the padding ", padding, " leaves no output; pad less");
    shape.push_back(static_cast<int64_t>(extent));
    // Output padding of a stride or more makes room for windows that the input does not have.
    unused[2 + i] = output_padding[i] / stride[i];
  }
  return convolve(op, X, pad(y, Shape(y.rank(), 0), unused, 0), w, shape, stride, padding, dilation,
                  groups, tf32);
}

}  // namespace frazil::tensor
