// Gather, scatter and argsort along one axis, searchsorted, and embedding.
#include <algorithm>

#include "graph/primitive.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace frazil::tensor {
namespace {

// Where each index picks whole runs of the values, as of a channels-last image, they stay whole.
Axes order_of_runs(const View& values, const View& indices, int axis) {
  Axes order = memory_order(values);
  if (order.back() == axis || indices.strides[order.back()] != 0)
    std::sort(order.begin(), order.end());
  return order;
}

int place_of(int axis, const Axes& order) {
  return std::find(order.begin(), order.end(), axis) - order.begin();
}

class GatherOp final : public Primitive {
 public:
  explicit GatherOp(int axis) : Primitive("gather", Role::Kernel), axis_(axis) {}

  int axis() const { return axis_; }
  Attributes attributes() const override { return {{"axis", axis_}}; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    const View &source = inputs[0], &indices = inputs[1];
    const Axes order = order_of_runs(source, indices, axis_);
    backend.allocate(outputs[0], order);
    backend.run(Gather{place_of(axis_, order), permuted(source, order), permuted(indices, order),
                       permuted(outputs[0], order)});
    return true;
  }
  // Many cotangents may meet in one row of a table, too many to add in half precision.
  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    const Array& x = site.inputs[0];
    const Array zeros = full({x.shape(), compute_type(x.dtype()), x.device()}, 0);
    return {astype(scatter(Combine::Add, zeros, site.inputs[1], widened(g[0]), axis_), x.dtype())};
  }
  Arrays jvp(const Site& site, const Arrays& g) const override {
    return {gather(g[0], site.inputs[1], axis_)};
  }
  Arrays vmap(const Batch& batch) const override {
    if (batch.batched[0]) return {gather(batch.inputs[0], batch.full(1), axis_ + 1)};
    // One longer lookup, so that the gradient is not a copy of the table for each element.
    const Shape& shape = batch.specs[0].shape;
    const Array indices = move_axis(batch.inputs[1], 0, axis_);
    const Shape merged = with_extent(shape, axis_, batch.size * shape[axis_]);
    const Array found = gather(batch.inputs[0], reshape(indices, merged), axis_);
    return {move_axis(reshape(found, indices.shape()), axis_, 0)};
  }

 private:
  int axis_;
};

// Its inputs are the array, the indices and the updates.
class ScatterOp final : public Primitive {
 public:
  ScatterOp(Combine combine, int axis)
      : Primitive("scatter", Role::Kernel), combine_(combine), axis_(axis) {}

  Attributes attributes() const override {
    return {{"axis", axis_}, {"combine", combine_, kCombineNames}};
  }
  bool overwrites(size_t i) const override { return i == 0; }
  int axis_if_adding() const { return combine_ == Combine::Add ? axis_ : -1; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    const View &indices = inputs[1], &updates = inputs[2];
    // With many updates, following their memory order gains more than a copy of the array costs.
    const bool follows = updates.size() >= inputs[0].size();
    const Axes order =
        follows ? order_of_runs(updates, indices, axis_) : axis_range(0, updates.rank());
    outputs[0] = writable(backend, inputs[0], order);
    if (indices.size() == 0) return true;
    backend.run(Scatter{combine_, place_of(axis_, order), permuted(indices, order),
                        permuted(updates, order), permuted(outputs[0], order)});
    return true;
  }
  // Combines the updates within a short array of just the elements that they touch, and sets those.
  Arrays decompose(const Arrays& inputs, const Specs&) const override {
    const Array &x = inputs[0], &indices = inputs[1], &u = inputs[2];
    const Array slots = slots_of(indices, x.shape(axis_));
    const Array old =
        scatter(Combine::Set, full(u.spec(), 1), slots, gather(x, indices, axis_), axis_);
    const Array updated = gather(scatter(combine_, old, slots, u, axis_), slots, axis_);
    return {scatter(Combine::Set, x, indices, updated, axis_)};
  }
  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    if (is_small(site) && combine_ != Combine::Set) return Primitive::vjp(site, g, wanted);
    const auto [of_array, of_updates] = partials(site);
    const Array of_touched = scaled(gather(g[0], site.inputs[1], axis_), of_updates);
    return {through_array(site, g[0], of_array), {}, of_touched};
  }
  Arrays jvp(const Site& site, const Arrays& g) const override {
    if (is_small(site) && combine_ != Combine::Set) return Primitive::jvp(site, g);
    const auto [of_array, of_updates] = partials(site);
    const Array base = g[0] ? through_array(site, g[0], of_array) : full(site.outputs[0].spec(), 0);
    if (!g[2]) return {base};
    return {scatter(Combine::Add, base, site.inputs[1], scaled(g[2], of_updates), axis_)};
  }
  Arrays vmap(const Batch& batch) const override {
    return {scatter(combine_, batch.full(0), batch.full(1), batch.full(2), axis_ + 1)};
  }

 private:
  // A null factor is one, and a bool selects.
  static Array scaled(const Array& g, const Array& factor) {
    return !factor ? g : factor.dtype() == DType::Bool ? where(factor, g, 0) : g * factor;
  }

  // Whether the rules take care to touch only what the updates do. Those of Add always do.
  bool is_small(const Site& site) const {
    const int64_t count = site.inputs[2].size();
    return combine_ != Combine::Add && count > 0 && is_small_part(count, site.inputs[0].size());
  }

  Array through_array(const Site& site, const Array& g, const Array& factor) const {
    if (!is_small(site)) return scaled(g, factor);
    return scatter(Combine::Set, g, site.inputs[1], full(site.inputs[2].spec(), 0), axis_);
  }

  // Numbers the distinct indices of each line from zero.
  Array slots_of(const Array& indices, int64_t extent) const {
    const Array zeros = full(indices.spec(), 0);
    const int64_t count = indices.shape(axis_);
    if (count == 1) return zeros;
    const Array wrapped = where(less(indices, 0), indices + extent, indices);
    const Array order = argsort(wrapped, axis_, false), sorted = gather(wrapped, order, axis_);
    const Array before = concatenate(
        {slice_axis(sorted, axis_, 0, 1), slice_axis(sorted, axis_, 0, count - 1)}, axis_);
    const Array changes = astype(not_equal(sorted, before), DType::Int64);
    return scatter(Combine::Set, zeros, order, cumulative(Reduction::Sum, changes, axis_), axis_);
  }

  // The derivative of each result by the element of the array, and by each update, that went in.
  std::pair<Array, Array> partials(const Site& site) const {
    const Array &x = site.inputs[0], &indices = site.inputs[1], &u = site.inputs[2];
    const auto into = [&](Combine combine, const Array& base, const Array& updates) {
      return scatter(combine, base, indices, updates, axis_);
    };
    const auto back = [&](const Array& array) { return gather(array, indices, axis_); };
    if (combine_ == Combine::Add) return {};
    if (combine_ == Combine::Set) {
      const Array order = iota_along(u.shape(), axis_, u.device());
      if (is_small(site)) {
        if (u.shape(axis_) == 1) return {};
        const Array slots = slots_of(indices, x.shape(axis_));
        const Array last = scatter(Combine::Max, full(order.spec(), -1), slots, order, axis_);
        return {{}, equal(gather(last, slots, axis_), order)};
      }
      const Array last = into(Combine::Max, full({x.shape(), DType::Int64, x.device()}, -1), order);
      return {less(last, 0), equal(back(last), order)};
    }
    if (combine_ == Combine::Multiply) {
      const Array zero = astype(equal(u, 0), DType::Int32), safe = where(zero, 1, u);
      const Array product = into(Combine::Multiply, full(x.spec(), 1), safe);
      const Array zeros = into(Combine::Add, full({x.shape(), DType::Int32, x.device()}, 0), zero);
      return {into(Combine::Multiply, full(x.spec(), 1), u),
              where(equal(back(zeros), zero), back(x * product) / safe, 0)};
    }
    const Array& y = site.outputs[0];
    const Array kept = astype(equal(x, y) | not_equal(x, x), x.dtype());
    const Array won = astype(equal(u, back(y)) | not_equal(u, u), x.dtype());
    const Array ties = into(Combine::Add, kept, won);
    return {kept / ties, won / back(ties)};
  }

  Combine combine_;
  int axis_;
};

// Its result may be shorter than its input along the axis.
class ArgSortOp final : public Primitive {
 public:
  ArgSortOp(int axis, bool descending)
      : Primitive("argsort", Role::Kernel), axis_(axis), descending_(descending) {}

  Attributes attributes() const override { return {{"axis", axis_}, {"descending", descending_}}; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    backend.allocate(outputs[0]);
    backend.run(ArgSort{axis_, descending_, inputs[0], outputs[0], outputs[0].shape[axis_]});
    return true;
  }
  Arrays vmap(const Batch& batch) const override {
    return {argsort(batch.inputs[0], axis_ + 1, descending_, batch.specs[0].shape[axis_])};
  }

 private:
  int axis_;
  bool descending_;
};

// Its inputs are the table and a vector of values.
class SearchOp final : public Primitive {
 public:
  explicit SearchOp(bool right) : Primitive("searchsorted", Role::Kernel), right_(right) {}

  Attributes attributes() const override { return {{"right", right_}}; }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    Search kernel{right_, inputs[0], inputs[1], outputs[0]};
    if (!backend.try_run(kernel)) return false;
    outputs[0] = std::move(kernel.output);
    return true;
  }
  // A bisection for all values at once, one bit of the answer at a time.
  Arrays decompose(const Arrays& inputs, const Specs& specs) const override {
    const auto before = [](const Array& a, const Array& b) {
      return less(a, b) | (equal(a, a) & not_equal(b, b));
    };
    const Array &table = inputs[0], &values = inputs[1];
    const int64_t size = table.size();
    Array count = full(specs[0], 0);
    for (int64_t step = int64_t{1} << 62; step > 0; step /= 2) {
      if (step > size) continue;
      const Array next = count + step, pivot = gather(table, minimum(next, size) - 1, 0);
      const Array passes = right_ ? bitwise_invert(before(values, pivot)) : before(pivot, values);
      count = where(passes & less_equal(next, size), next, count);
    }
    return {count};
  }
  Arrays vmap(const Batch& batch) const override {
    if (batch.batched[0]) return Primitive::vmap(batch);
    return {searchsorted(batch.inputs[0], batch.inputs[1], right_)};
  }

 private:
  bool right_;
};

Array as_index(const char* op, const Array& indices) {
  require<TypeError>(is_kind(indices.dtype(), kInteger), op, "indices must be integers, not ",
                     indices.dtype(), "; convert with astype");
  // The top half of uint64 must stay out of range, not turn negative.
  return astype(indices.dtype() == DType::UInt64 ? minimum(indices, INT64_MAX) : indices,
                DType::Int64);
}

int index_axis(const char* op, const Array& x, const Array& indices, int axis) {
  require(indices.rank() == x.rank(), op, "indices of shape ", indices.shape(),
          " need as many axes as the tensor of shape ", x.shape());
  return checked_axis(op, axis, x.rank());
}

void require_elements(const char* op, int64_t extent, const Shape& picked) {
  require<std::out_of_range>(extent > 0 || element_count(picked) == 0, op,
                             "every index is out of range for an axis of size 0");
}

}  // namespace

Array gather(const Array& x, const Array& indices, int axis) {
  axis = index_axis("gather", x, indices, axis);
  const Shape shape = broadcast_shapes("gather", with_extent(x.shape(), axis, indices.shape(axis)),
                                       indices.shape());
  require_elements("gather", x.shape(axis), shape);
  return make_node(std::make_shared<GatherOp>(axis),
                   {broadcast_to(x, with_extent(shape, axis, x.shape(axis))),
                    broadcast_to(as_index("gather", indices), shape)},
                   {shape, x.dtype(), x.device()});
}

Array scatter(Combine combine, const Array& x, const Array& indices, const Array& updates,
              int axis) {
  axis = index_axis("scatter", x, indices, axis);
  require<TypeError>(x.dtype() == updates.dtype(), "scatter", "cannot put ", updates.dtype(),
                     " into ", x.dtype(), "; convert with astype");
  if (x.dtype() == DType::Bool && combine == Combine::Add) combine = Combine::Max;
  if (x.dtype() == DType::Bool && combine == Combine::Multiply) combine = Combine::Min;
  if (combine == Combine::Max || combine == Combine::Min) {
    require_kind("scatter", x.dtype(), kOrdered);
  }
  const Shape shape = with_extent(x.shape(), axis, indices.shape(axis));
  require_elements("scatter", x.shape(axis), shape);
  return make_node(
      std::make_shared<ScatterOp>(combine, axis),
      {x, broadcast_to(as_index("scatter", indices), shape), broadcast_to(updates, shape)},
      x.spec());
}

int gather_axis(const Node& node) {
  const auto* op = dynamic_cast<const GatherOp*>(node.primitive.get());
  return op ? op->axis() : -1;
}

int axis_of_scatter_into_zeros(const Node& node) {
  if (!node.primitive || !node.primitive->overwrites(0)) return -1;
  const auto* op = dynamic_cast<const ScatterOp*>(node.primitive.get());
  const Primitive* base = node.inputs[0].node()->primitive.get();
  if (!op || !base || base->role() != Primitive::Role::Constant) return -1;
  const Scalar value = base->constant();
  return value.integer == 0 && value.real == 0 && value.imag == 0 ? op->axis_if_adding() : -1;
}

// Looking the indices up in 0, 1, 2... checks them on the device, with no wait.
Array wrap_index(const Array& indices, int64_t extent) {
  const Array flat = reshape(as_index("index", indices), {indices.size()});
  return reshape(gather(iota({extent}, indices.device()), flat, 0), indices.shape());
}

Array unwrapped_index(const char* op, const Array& indices) {
  const Array wide = as_index(op, indices);
  return where(less(wide, 0), maximum(wide, kNoWrap) + kNoWrap, wide);
}

Array embedding(const Array& weight, const Array& indices) {
  require(weight.rank() == 2, "embedding", "the weight must have the shape (rows, features), not ",
          weight.shape());
  const Array rows = reshape(unwrapped_index("embedding", indices), {indices.size(), 1});
  return reshape(gather(weight, rows, 0), joined(indices.shape(), {weight.shape(1)}));
}

Array argsort(const Array& x, int axis, bool descending, int64_t most) {
  require_kind("sort", x.dtype(), kOrdered);
  require(most >= 0, "sort", "cannot keep ", most, " positions");
  axis = checked_axis("sort", axis, x.rank());
  const Shape shape = with_extent(x.shape(), axis, std::min(most, x.shape(axis)));
  return make_node(std::make_shared<ArgSortOp>(axis, descending), {x},
                   {shape, DType::Int64, x.device()});
}

Array searchsorted(const Array& sorted, const Array& values, bool right) {
  require(sorted.rank() == 1, "searchsorted",
          "the sorted tensor must have one axis, not the shape ", sorted.shape());
  const DType dtype = promote_types(sorted.dtype(), values.dtype(), "searchsorted");
  require_kind("searchsorted", dtype, kOrdered);
  const Spec spec{{values.size()}, DType::Int64, values.device()};
  const Arrays inputs{astype(sorted, dtype), astype(reshape(values, spec.shape), dtype)};
  const Array places =
      sorted.size() ? make_node(std::make_shared<SearchOp>(right), inputs, spec) : full(spec, 0);
  return reshape(places, values.shape());
}

}  // namespace frazil::tensor
