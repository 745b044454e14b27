// Operations that copy their inputs into parts of a new array: pad, slice_update, concatenate and
// overlap_add (col2im).
#include <algorithm>

#include "graph/primitive.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

class Pad final : public Primitive {
 public:
  Pad(Shape starts, Shape steps, Scalar value)
      : Primitive("pad", Role::Kernel),
        starts_(std::move(starts)),
        steps_(std::move(steps)),
        value_(value) {}

  Attributes attributes() const override {
    return {{"starts", starts_}, {"steps", steps_}, {"value", value_}};
  }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    backend.allocate(outputs[0], memory_order(inputs[0]));
    backend.fill(outputs[0], value_);
    backend.copy(inputs[0], sliced(outputs[0], starts_, steps_, inputs[0].shape));
    return true;
  }
  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    return {slice(g[0], starts_, steps_, site.inputs[0].shape())};
  }
  Arrays jvp(const Site& site, const Arrays& g) const override {
    return {pad_strided(g[0], starts_, steps_, site.outputs[0].shape(), 0)};
  }
  Arrays vmap(const Batch& batch) const override {
    Spec spec = batch.specs[0];
    spec.shape = batch.with_batch(spec.shape);
    return {make_node(std::make_shared<Pad>(joined({0}, starts_), joined({1}, steps_), value_),
                      batch.inputs, spec)};
  }

  bool pads_with_zeros() const {
    return value_.integer == 0 && value_.real == 0 && value_.imag == 0;
  }
  const Shape& starts() const { return starts_; }
  const Shape& steps() const { return steps_; }
  Array added_to(const Array& total, const Array& x) const {
    return slice_update(total, slice(total, starts_, steps_, x.shape()) + x, starts_, steps_);
  }

 private:
  Shape starts_, steps_;
  Scalar value_;
};

class SliceUpdate final : public LinearPrimitive {
 public:
  SliceUpdate(Shape starts, Shape steps)
      : LinearPrimitive("slice_update", Role::Kernel),
        starts_(std::move(starts)),
        steps_(std::move(steps)) {}

  Attributes attributes() const override { return {{"starts", starts_}, {"steps", steps_}}; }
  bool overwrites(size_t i) const override { return i == 0; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    outputs[0] = writable(backend, inputs[0], memory_order(inputs[0]));
    backend.copy(inputs[1], sliced(outputs[0], starts_, steps_, inputs[1].shape));
    return true;
  }
  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    const Array& update = site.inputs[1];
    return {slice_update(g[0], full(update.spec(), 0), starts_, steps_),
            slice(g[0], starts_, steps_, update.shape())};
  }
  Arrays vmap(const Batch& batch) const override {
    return {slice_update(batch.full(0), batch.full(1), joined({0}, starts_), joined({1}, steps_))};
  }

 private:
  Shape starts_, steps_;
};

class Concatenate final : public LinearPrimitive {
 public:
  explicit Concatenate(int axis) : LinearPrimitive("concat", Role::Kernel), axis_(axis) {}

  Attributes attributes() const override { return {{"axis", axis_}}; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    if (join_in_place(inputs, outputs[0])) return true;
    const bool extends = extend_in_place(inputs[0], outputs[0]);
    if (!extends) backend.allocate(outputs[0], memory_order(inputs[0]));
    View part = outputs[0];
    const Program copy{{{Instruction::Load, {}, part.dtype}}, {}, {0}};
    std::vector<Map> copies;
    for (const View& input : inputs) {
      part.shape = input.shape;
      const bool is_there = extends && &input == &inputs[0];
      if (input.size() > 0 && !is_there) copies.push_back({copy, {input}, {part}});
      part.offset += input.shape[axis_] * part.strides[axis_];
    }
    backend.run_together(copies);
    return true;
  }
  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    Arrays found;
    int64_t start = 0;
    for (const Array& input : site.inputs) {
      found.push_back(slice_axis(g[0], axis_, start, input.shape(axis_)));
      start += input.shape(axis_);
    }
    return found;
  }
  Arrays vmap(const Batch& batch) const override {
    Arrays inputs;
    for (size_t i = 0; i < batch.inputs.size(); ++i) inputs.push_back(batch.full(i));
    return {concatenate(inputs, axis_ + 1)};
  }

 private:
  // The first piece may have been given the result's layout, with room for the others.
  static bool extend_in_place(const View& first, View& output) {
    const Strides strides = dense_strides(output.shape);
    if (first.size() == 0 || first.buffer.use_count() != 1 || first.buffer->shared ||
        first.offset != 0 || first.strides != strides ||
        first.buffer->bytes != size_t(output.size()) * size_of(output.dtype)) {
      return false;
    }
    output.buffer = first.buffer, output.offset = 0, output.strides = strides;
    return true;
  }

  // Pieces may already lie side by side, as the gradients of packed queries, keys and values do.
  bool join_in_place(const Views& inputs, View& output) const {
    View whole = inputs[0];
    if (whole.size() == 0 || whole.buffer->shared) return false;
    if (whole.shape[axis_] == 1) whole.strides[axis_] = inputs[1].offset - whole.offset;
    if (whole.strides[axis_] <= 0) return false;
    int64_t offset = whole.offset;
    for (const View& input : inputs) {
      if (input.buffer != whole.buffer || input.offset != offset) return false;
      for (int i = 0; i < input.rank(); ++i) {
        if (input.shape[i] > 1 && input.strides[i] != whole.strides[i]) return false;
      }
      offset += input.shape[axis_] * whole.strides[axis_];
    }
    whole.shape = output.shape;
    output = std::move(whole);
    return true;
  }

  int axis_;
};

class OverlapAdd final : public LinearPrimitive {
 public:
  OverlapAdd(Shape stride, Shape dilation)
      : LinearPrimitive("overlap_add", Role::Kernel),
        stride_(std::move(stride)),
        dilation_(std::move(dilation)) {}

  Attributes attributes() const override { return {{"stride", stride_}, {"dilation", dilation_}}; }
  // Adds the input in parts within which no two elements meet, so it needs no atomics. An axis
  // whose windows overlap is split by the position in the window, or by the window if those are
  // fewer.
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    const View& input = inputs[0];
    const int count = static_cast<int>(stride_.size()), rank = outputs[0].rank();
    Shape part = input.shape;
    for (int i = 0; i < count; ++i) {
      int64_t &places = part[rank - count + i], &size = part[rank + i];
      if (places > 1 && dilation_[i] * (size - 1) >= stride_[i])
        (size < places ? size : places) = 1;
    }
    const bool once = part == input.shape;
    Axes order = memory_order(input);
    order.erase(std::remove_if(order.begin(), order.end(), [&](int a) { return a >= rank; }),
                order.end());
    const DType dtype = once ? input.dtype : compute_type(input.dtype);
    const View total = backend.empty(outputs[0].shape, dtype, order);
    if (!once || total.size() != input.size()) backend.fill(total, {});
    const View target = windowed(total, input.shape, stride_, dilation_);
    if (once) {
      backend.copy(input, target);
    } else {
      accumulate(backend, input, target, part);
    }
    if (dtype == input.dtype) {
      outputs[0] = total;
    } else {
      backend.allocate(outputs[0], order);
      backend.copy(total, outputs[0]);
    }
    return true;
  }
  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    const Shape& shape = site.inputs[0].shape();
    return {windows(g[0], Shape(shape.end() - stride_.size(), shape.end()), stride_, dilation_)};
  }
  Arrays vmap(const Batch& batch) const override {
    const Shape& shape = batch.specs[0].shape;
    return {overlap_add(batch.inputs[0], Shape(shape.end() - stride_.size(), shape.end()), stride_,
                        dilation_)};
  }

 private:
  static void accumulate(Backend& backend, const View& input, const View& target,
                         const Shape& part) {
    Program program{
        {{Instruction::Load, {}, target.dtype, {0}}, {Instruction::Load, {}, input.dtype, {1}}},
        {},
        {}};
    if (input.dtype != target.dtype) {
      program.code.push_back({Instruction::Cast, {}, target.dtype, {1}});
    }
    const int last = static_cast<int>(program.code.size()) - 1;
    program.code.push_back({Instruction::Apply, Op::Add, target.dtype, {0, last}});
    program.results = {last + 1};

    const Shape steps(part.size(), 1);
    Shape at(part.size(), 0);
    for (int axis = 0; axis >= 0;) {
      const View sums = sliced(target, at, steps, part);
      backend.run(Map{program, {sums, sliced(input, at, steps, part)}, {sums}});
      for (axis = input.rank() - 1; axis >= 0; at[axis--] = 0) {
        if ((at[axis] += part[axis]) < input.shape[axis]) break;
      }
    }
  }

  Shape stride_, dilation_;
};

const Pad& pad_of(const Array& x) { return static_cast<const Pad&>(*x.node()->primitive); }
const Array& part_of(const Array& x) { return x.node()->inputs[0]; }

// The sum of slices that tile one axis, as those of a split do. Null for any others.
Array as_concatenation(Arrays terms) {
  if (terms.size() < 2 || !std::all_of(terms.begin(), terms.end(), is_zero_padded)) return {};
  std::sort(terms.begin(), terms.end(),
            [](const Array& a, const Array& b) { return pad_of(a).starts() < pad_of(b).starts(); });
  const Shape &whole = terms[0].shape(), &first = part_of(terms[0]).shape();
  const int axis = std::mismatch(whole.begin(), whole.end(), first.begin()).first - whole.begin();
  if (axis == terms[0].rank()) return {};
  Arrays parts;
  Shape starts(whole.size(), 0);
  for (const Array& term : terms) {
    const Array& part = parts.emplace_back(part_of(term));
    if (pad_of(term).starts() != starts || pad_of(term).steps() != Shape(whole.size(), 1) ||
        with_extent(part.shape(), axis, whole[axis]) != whole) {
      return {};
    }
    starts[axis] += part.shape(axis);
  }
  return starts[axis] == whole[axis] ? concatenate(parts, axis) : Array();
}

}  // namespace

View writable(Backend& backend, const View& view, const Axes& order) {
  if (view.buffer.use_count() == 1 && !view.buffer->shared && is_dense(view, order)) {
    View same = view;
    same.strides = dense_strides(view.shape, order);
    return same;
  }
  View copy = backend.empty(view.shape, view.dtype, order);
  backend.copy(view, copy);
  return copy;
}

Array pad_strided(const Array& x, const Shape& starts, const Shape& steps, const Shape& shape,
                  const Operand& number) {
  check_slice("pad", shape, starts, steps, x.shape());
  return make_node(std::make_shared<Pad>(starts, steps, scalar_as("pad", number, x.dtype())), {x},
                   {shape, x.dtype(), x.device()});
}

bool is_zero_padded(const Array& x) {
  const auto* padded = dynamic_cast<const Pad*>(x.node()->primitive.get());
  return padded && padded->pads_with_zeros();
}

Array add_zero_padded(Array total, const Arrays& terms) {
  if (const Array whole = as_concatenation(terms)) return add_present(total, whole);
  for (const Array& term : terms) {
    total = total && is_zero_padded(term) ? pad_of(term).added_to(total, part_of(term))
                                          : add_present(total, term);
  }
  return total;
}

Array pad(const Array& x, const Shape& before, const Shape& after, const Operand& number) {
  Shape shape = x.shape();
  bool valid = before.size() == shape.size() && after.size() == shape.size();
  for (size_t i = 0; valid && i < shape.size(); ++i) {
    valid = before[i] >= 0 && after[i] >= 0 && (before[i] | after[i]) >> 60 == 0;
    if (valid) shape[i] += before[i] + after[i];
  }
  require(valid, "pad", "the amounts ", before, " and ", after,
          " need one entry, from 0 to 2**60, for each axis of ", x.shape());
  return shape == x.shape() ? x : pad_strided(x, before, Shape(shape.size(), 1), shape, number);
}

Array slice_update(const Array& x, const Array& update, const Shape& starts, const Shape& steps) {
  check_slice("slice_update", x.shape(), starts, steps, update.shape());
  require<TypeError>(x.dtype() == update.dtype(), "slice_update", "cannot put ", update.dtype(),
                     " into ", x.dtype(), "; convert with astype");
  return make_node(std::make_shared<SliceUpdate>(starts, steps), {x, update}, x.spec());
}

Array concatenate(const Arrays& arrays, int axis) {
  require(!arrays.empty(), "concat", "needs at least one tensor");
  axis = checked_axis("concat", axis, arrays[0].rank());
  Spec spec = arrays[0].spec();
  const Shape common = with_extent(spec.shape, axis, 0);
  spec.shape = common;
  for (const Array& array : arrays) {
    require(array.rank() == arrays[0].rank() && with_extent(array.shape(), axis, 0) == common,
            "concat", "the shapes ", arrays[0].shape(), " and ", array.shape(),
            " may differ only along axis ", axis);
    spec.shape[axis] += array.shape(axis);
    check_shape("concat", spec.shape);
    spec.dtype = promote_types(spec.dtype, array.dtype(), "concat");
  }
  if (arrays.size() == 1) return arrays[0];
  Arrays inputs;
  for (const Array& array : arrays) inputs.push_back(astype(array, spec.dtype));
  return make_node(std::make_shared<Concatenate>(axis), std::move(inputs), spec);
}

Array overlap_add(const Array& x, const Shape& extents, const Shape& stride,
                  const Shape& dilation) {
  const int count = static_cast<int>(extents.size());
  require(x.rank() >= 2 * count, "overlap_add", "the shape ", x.shape(), " has too few axes");
  const Shape shape = joined(leading(x.shape(), 2 * count), extents);
  const Shape size(x.shape().end() - count, x.shape().end());
  const Shape expected = windows_shape("overlap_add", shape, size, stride, dilation);
  require(expected == x.shape(), "overlap_add", "the windows of ", shape, " have the shape ",
          expected, ", not ", x.shape());
  return make_node(std::make_shared<OverlapAdd>(stride, dilation), {x},
                   {shape, x.dtype(), x.device()});
}

}  // namespace frazil::tensor
