// Matrix products: matmul, and linear with its bias.
#include "ops/anchor.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

// a @ b + bias, with an optional bias. With `transposed`, b is given as (n, k), and so its gradient
// comes out in the layout of a linear layer's weight.
class Product final : public AnchorPrimitive {
 public:
  Product(bool transposed, bool tf32)
      : AnchorPrimitive(transposed ? "linear" : "matmul"), transposed_(transposed), tf32_(tf32) {}

  AnchoredFusion::Anchor anchor() const override {
    return AnchoredFusion::MatmulAnchor{transposed_, tf32_};
  }
  Attributes attributes() const override {
    return tf32_ ? Attributes{{"tf32", true}} : Attributes{};
  }
  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    if (inputs[0].size() == 0) return false;
    Matmul kernel{inputs[0], inputs[1], inputs.size() > 2 ? inputs[2] : View{}, outputs[0], tf32_};
    if (transposed_) kernel.b = permuted(kernel.b, {1, 0});
    if (!backend.try_run(kernel)) return false;
    outputs[0] = std::move(kernel.output);
    return true;
  }

  // The products fuse into the sum, so they take no memory.
  Arrays decompose(const Arrays& inputs, const Specs& specs) const override {
    const Array a = widened(inputs[0]), b = widened(matrix_transpose(right(inputs[1])));
    Shape rows = a.shape(), columns = b.shape();
    rows.insert(rows.end() - 1, 1);
    columns.insert(columns.end() - 2, 1);
    const Array total = sum(reshape(a, rows) * reshape(b, columns), {-1});
    return {astype(inputs.size() > 2 ? total + inputs[2] : total, specs[0].dtype)};
  }

  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const override {
    const Array &a = site.inputs[0], &b = site.inputs[1], &g = cotangents[0];
    Arrays found(wanted.size());
    if (wanted[0]) found[0] = times(g, transposed_ ? b : matrix_transpose(b));
    if (wanted[1]) {
      found[1] = transposed_ ? times(matrix_transpose(g), a) : times(matrix_transpose(a), g);
    }
    if (wanted.size() > 2 && wanted[2]) found[2] = sum(g, {0});
    return found;
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    Array total;
    if (g[0]) total = times(g[0], right(site.inputs[1]));
    if (g[1]) total = add_present(total, times(site.inputs[0], right(g[1])));
    if (g.size() > 2 && g[2]) {
      total = add_present(total, broadcast_to(g[2], site.outputs[0].shape()));
    }
    return {total};
  }

  Arrays vmap(const Batch& batch) const override {
    const Arrays& in = batch.inputs;
    const Array bias = in.size() > 2 ? in[2] : Array();
    const bool biases = bias && batch.batched[2];
    if (transposed_ && !batch.batched[1] && !biases) return {linear(in[0], in[1], bias, tf32_)};
    return {add_present(times(in[0], right(in[1])),
                        biases ? reshape(bias, {batch.size, 1, bias.shape(1)}) : bias)};
  }

 private:
  Array right(const Array& b) const { return transposed_ ? matrix_transpose(b) : b; }
  Array times(const Array& a, const Array& b) const { return matmul(a, b, tf32_); }

  bool transposed_, tf32_;
};

// With one matrix on the right, all rows on the left make one product, and so does its gradient.
Array rows_times_matrix(Arrays inputs, bool transposed, bool tf32) {
  const Shape outer = leading(inputs[0].shape(), 1);
  const int64_t rows = element_count(outer), columns = inputs[1].shape(transposed ? 0 : 1);
  inputs[0] = reshape(inputs[0], {rows, inputs[0].shape(-1)});
  const Spec spec{{rows, columns}, inputs[0].dtype(), inputs[0].device()};
  return reshape(make_node(std::make_shared<Product>(transposed, tf32), std::move(inputs), spec),
                 joined(outer, {columns}));
}

}  // namespace

Array matmul(const Array& left, const Array& right, bool tf32) {
  require(left.rank() > 0 && right.rank() > 0, "matmul", "the shapes ", left.shape(), " and ",
          right.shape(), " include a scalar; use * to scale");
  const int64_t inner = right.shape(right.rank() == 1 ? 0 : -2);
  require(left.shape(-1) == inner, "matmul", "the shapes ", left.shape(), " and ", right.shape(),
          " do not chain: ", left.shape(-1), " columns meet ", inner, " rows");
  const DType dtype = promote_types(left.dtype(), right.dtype(), "matmul");
  require_kind("matmul", dtype, kNumber);
  const Array a = astype(left, dtype), b = astype(right, dtype);
  tf32 &= dtype == DType::Float32;

  if (b.rank() == 1) return reshape(matmul(a, reshape(b, {inner, 1}), tf32), leading(a.shape(), 1));
  if (b.rank() == 2) return rows_times_matrix({a, b}, false, tf32);
  if (a.rank() == 1) {
    return reshape(matmul(reshape(a, {1, inner}), b, tf32),
                   joined(leading(b.shape(), 2), {b.shape(-1)}));
  }
  const Shape outer = broadcast_shapes("matmul", leading(a.shape(), 2), leading(b.shape(), 2));
  const int64_t m = a.shape(-2), n = b.shape(-1);
  return make_node(
      std::make_shared<Product>(false, tf32),
      {broadcast_to(a, joined(outer, {m, inner})), broadcast_to(b, joined(outer, {inner, n}))},
      {joined(outer, {m, n}), dtype, a.device()});
}

Array linear(const Array& x, const Array& weight, const Array& bias, bool tf32) {
  require(x.rank() > 0 && weight.rank() == 2 && x.shape(-1) == weight.shape(1), "linear",
          "an input of shape ", x.shape(), " does not fit a weight of shape ", weight.shape(),
          "; they must be (..., in_features) and (out_features, in_features)");
  Arrays inputs{x, weight};
  if (bias) {
    require(bias.shape() == Shape{weight.shape(0)}, "linear", "a weight of shape ", weight.shape(),
            " needs a bias of shape ", Shape{weight.shape(0)}, ", not ", bias.shape());
    inputs.push_back(bias);
  }
  DType dtype = x.dtype();
  for (const Array& input : inputs) dtype = promote_types(dtype, input.dtype(), "linear");
  require_kind("linear", dtype, kNumber);
  for (Array& input : inputs) input = astype(input, dtype);
  return rows_times_matrix(std::move(inputs), true, tf32 && dtype == DType::Float32);
}

}  // namespace frazil::tensor
