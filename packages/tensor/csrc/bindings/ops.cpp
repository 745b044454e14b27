// Binds the operations of ops/ops.h as functions of `_native`.
#include "bindings/handle.h"
#include "exec/eager.h"
#include "ops/quantized.h"
#include "ops/recurrence.h"
#include "ops/sparse.h"

namespace frazil::tensor {
namespace {

using Optional = std::optional<Array>;

Array or_null(const Optional& array) { return array ? *array : Array(); }

template <class... Args, class... Extras>
void def(nb::module_& module, const char* name, Array (*function)(Args...), Extras... extras) {
  module.def(name, [function](Args... args) { return wrap(function(args...)); }, extras...);
}

// The enumerator at the position of `name`.
template <class Enum, size_t N>
Enum named(const std::string& name, const char* const (&names)[N]) {
  int position = 0;
  for (const char* candidate : names) {
    if (name == candidate) return static_cast<Enum>(position);
    ++position;
  }
  throw std::invalid_argument("there is no operation named '" + name + "'");
}

Reduction reduction_named(const std::string& name) {
  return named<Reduction>(name, {"sum", "prod", "max", "min", "argmax", "argmin"});
}

Combine combine_named(const std::string& name) { return named<Combine>(name, kCombineNames); }

Operand number_of(const char* op, nb::handle object) {
  Operand number = operand_of(op, object);
  require<TypeError>(!number.array, op, "the value must be a Python number, not a tensor");
  return number;
}

template <class... Handles>
void def_elementwise(nb::module_& module, Op op) {
  const auto function = [op](Handles... objects) {
    const Operand operands[] = {operand_of(info_of(op).name, objects)...};
    const Operand* addresses[sizeof...(Handles)];
    for (size_t i = 0; i < sizeof...(Handles); ++i) addresses[i] = &operands[i];
    return wrap(elementwise(op, addresses));
  };
  // So that None gets the same message as any other wrong operand.
  module.def(info_of(op).name, function, (void(sizeof(Handles)), nb::arg().none())...);
}

// Norms and losses work in at least float32 inside, and their weights may be wider than x.
void bind_networks(nb::module_& module) {
  def(module, "matmul", &matmul, "a"_a, "b"_a, "tf32"_a = false,
      "As the standard's, vectors and broadcasting included.");
  def(module, "convolution", &convolution, "x"_a, "weight"_a, "stride"_a, "padding"_a, "dilation"_a,
      "groups"_a, "tf32"_a = false,
      "As PyTorch's, with a batch axis and any number of spatial axes. Sequences have one entry "
      "for each of those.");
  def(module, "convolution_transpose", &convolution_transpose, "x"_a, "weight"_a, "stride"_a,
      "padding"_a, "output_padding"_a, "dilation"_a, "groups"_a, "tf32"_a = false);
  def(module, "max_pool", &max_pool, "x"_a, "size"_a, "stride"_a, "padding"_a, "dilation"_a,
      "ceil_mode"_a,
      "As PyTorch's, with a batch axis and any number of spatial axes. So is `avg_pool`.");
  def(module, "avg_pool", &avg_pool, "x"_a, "size"_a, "stride"_a, "padding"_a, "ceil_mode"_a,
      "count_include_pad"_a);
  def(module, "relu", &relu);
  def(module, "gelu_tanh", &gelu_tanh);
  def(module, "softmax", &softmax, "x"_a, "axis"_a);
  def(module, "log_softmax", &log_softmax, "x"_a, "axis"_a);
  def(module, "embedding", &embedding, "weight"_a, "indices"_a, "A negative index is an error.");
  def(module, "cross_entropy", &cross_entropy, "logits"_a, "labels"_a, "ignore_index"_a,
      "(..., C) and (...) to a loss for each label, in at least float32; 0 where ignored.");
  def(module, "dequantize", &dequantize, "levels"_a, "scales"_a, "offsets"_a);
  module.def(
      "linear",
      [](const Array& x, const Array& weight, const Optional& bias, bool tf32) {
        return wrap(linear(x, weight, or_null(bias), tf32));
      },
      "x"_a, "weight"_a, "bias"_a.none(), "tf32"_a = false);
  module.def(
      "normalize",
      [](const Array& x, const Optional& weight, const Optional& bias, const Axes& axes, double eps,
         bool center) {
        return nb::tuple(wrap(normalize(x, or_null(weight), or_null(bias), axes, eps, center)));
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
      nb::sig("def normalize(x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: "
              "Sequence[int], eps: float, center: bool, /) -> tuple[Tensor, Tensor, Tensor]"),
      "Batch, layer, group and (not centred) RMS norm over `axes`; weight and bias broadcast to x. "
      "Returns y in x's dtype, then the mean and biased variance, which keep their axes.");
  module.def(
      "attention",
      [](const Array& q, const Array& k, const Array& v, const Optional& mask, bool causal,
         double scale, const Optional& keep) {
        return wrap(attention(q, k, v, or_null(mask), causal, scale, or_null(keep)));
      },
      "q"_a, "k"_a, "v"_a, "mask"_a.none(), "causal"_a, "scale"_a, "keep"_a.none(),
      "(B, H, L, D), (B, G, S, D) and (B, G, S, E) to (B, H, L, E), where G divides H. `mask` "
      "(bool, or added to the scores) and `keep` (dropout's factor on the probabilities) broadcast "
      "to (B, H, L, S). Only a bool `keep` can go to a fused kernel.");
  module.def(
      "attention_with_seed",
      [](const Array& q, const Array& k, const Array& v, const Optional& mask, bool causal,
         double scale, const Array& seed, double rate) {
        return wrap(attention_with_seed(q, k, v, or_null(mask), causal, scale, seed, rate));
      },
      "q"_a, "k"_a, "v"_a, "mask"_a.none(), "causal"_a, "scale"_a, "seed"_a, "rate"_a,
      "With dropout whose mask the back end draws from a uint64, and never stores. It has only "
      "first derivatives, by q, k and v.");
  module.def(
      "recurrence",
      [](const std::string& kind, const Array& x, const Arrays& initial, const Arrays& weights,
         const Optional& lengths, bool reverse, const std::string& gate,
         const std::string& candidate, const std::string& output, std::optional<double> clip,
         bool tf32) {
        using Cell = RecurrentCell;
        const auto activation = [](const std::string& name) {
          return named<Cell::Activation>(name, Cell::kActivations);
        };
        const Cell cell{named<Cell::Kind>(kind, Cell::kKinds),
                        activation(gate),
                        activation(candidate),
                        activation(output),
                        clip.value_or(HUGE_VAL),
                        tf32};
        return wrap(recurrence(cell, x, initial, weights, reverse, or_null(lengths)));
      },
      "kind"_a, "x"_a, "initial"_a, "weights"_a, "lengths"_a = nb::none(), "reverse"_a = false,
      "gate"_a = "sigmoid", "candidate"_a = "tanh", "output"_a = "tanh", "clip"_a = nb::none(),
      "tf32"_a = false,
      "One recurrent layer, as ops/recurrence.h describes it. Returns y and the last states.");
}

}  // namespace

// Ops are lazy, but check shapes and devices (ValueError) and dtypes (TypeError) when called.
// Elementwise ops broadcast and promote their operands, of which at least one must be a tensor.
// Functions of floats take integers as float32; floor, ceil, trunc and round leave them unchanged.
void bind_ops(nb::module_& module) {
  using H = OperandHandle;
  for (int i = 0; i < kOpCount; ++i) {
    const Op op = static_cast<Op>(i);
    if (kOps[i].arity == 1) def_elementwise<H>(module, op);
    if (kOps[i].arity == 2) def_elementwise<H, H>(module, op);
    if (kOps[i].arity == 3) def_elementwise<H, H, H>(module, op);
  }
  def(module, "conj", &conj);

  module.def("promote_types", [](DTypeHandle a, DTypeHandle b) {
    return dtype_object(promote_types(dtype_from(a), dtype_from(b)));
  });
  module.def(
      "full",
      [](const Shape& shape, NumberHandle value, DTypeHandle dtype, Device device) {
        backend_of(device);
        return wrap(full({shape, dtype_from(dtype), device}, number_of("full", value)));
      },
      "shape"_a, "value"_a, "dtype"_a, "device"_a);
  module.def(
      "iota",
      [](const Shape& shape, Device device) {
        backend_of(device);
        return wrap(iota(shape, device));
      },
      "shape"_a, "device"_a,
      "0, 1, 2... as int64, in row-major order. Takes no memory when fused.");
  module.def("astype",
             [](const Array& x, DTypeHandle dtype) { return wrap(astype(x, dtype_from(dtype))); });
  module.def(
      "bitcast", [](const Array& x, DTypeHandle t) { return wrap(bitcast(x, dtype_from(t))); },
      "Between dtypes of one size, bool aside.");
  module.def(
      "copy", [](const Array& x) { return wrap(unshared(x)); },
      "A new handle, on new memory if another library can write the tensor's.");
  def(module, "to_device", &to_device);

  module.def("stop_gradient", [](const Tensor& x) { return wrap_view(stop_gradient(use(x)), x); });
  module.def(
      "reshape",
      [](const Tensor& x, const Shape& shape) { return wrap_view(reshape(use(x), shape), x); },
      "One extent may be -1.");
  module.def("transpose", [](const Tensor& x, const Axes& axes) {
    return wrap_view(transpose(use(x), axes), x);
  });
  module.def(
      "slice",
      [](const Tensor& x, const Shape& starts, const Shape& steps, const Shape& sizes) {
        const Region region = Region::of_slice(starts, steps, sizes);
        return wrap_view(slice(use(x, region), starts, steps, sizes), x, region);
      },
      "x"_a, "starts"_a, "steps"_a, "shape"_a,
      "Along each axis, shape[i] elements from starts[i] >= 0. Steps may be negative.");
  def(module, "broadcast_to", &broadcast_to);
  def(module, "windows", &windows, "x"_a, "size"_a, "stride"_a, "dilation"_a,
      "Sliding windows over the last len(size) axes: (..., H, W) to (..., P, Q, R, S).");
  def(module, "overlap_add", &overlap_add, "x"_a, "extents"_a, "stride"_a, "dilation"_a,
      "The transpose of `windows`: (..., P, Q, R, S) to (..., *extents).");
  def(module, "slice_update", &slice_update, "x"_a, "update"_a, "starts"_a, "steps"_a,
      "x with slice(x, starts, steps, update.shape) replaced. Ranks and dtypes are equal.");
  def(module, "concatenate", &concatenate, "tensors"_a, "axis"_a);
  module.def(
      "pad",
      [](const Array& x, const Shape& before, const Shape& after, NumberHandle value) {
        return wrap(pad(x, before, after, number_of("pad", value)));
      },
      "x"_a, "before"_a, "after"_a, "value"_a, "One amount for each axis, none negative.");

  module.def(
      "reduce",
      [](const std::string& op, const Array& x, const Axes& axes, bool keepdims) {
        return wrap(reduce(reduction_named(op), x, axes, keepdims));
      },
      nb::sig("def reduce(op: Literal['sum', 'prod', 'max', 'min', 'argmax', 'argmin'], x: Tensor, "
              "axes: Sequence[int], keepdims: bool, /) -> Tensor"),
      "Keeps the dtype, except that sum and prod of bool give int64. max and min of bool are any "
      "and all, also when empty. argmax and argmin count row-major over `axes`.");
  module.def(
      "cumulative",
      [](const std::string& op, const Array& x, int axis) {
        return wrap(cumulative(reduction_named(op), x, axis));
      },
      nb::sig("def cumulative(op: Literal['sum', 'prod'], x: Tensor, axis: int, /) -> Tensor"));
  def(module, "argsort", &argsort, "x"_a, "axis"_a, "descending"_a, "most"_a = INT64_MAX,
      "Stable, and cut to `most` positions. `gather` then gives the sorted values.");
  def(module, "searchsorted", &searchsorted, "sorted"_a, "values"_a, "right"_a);
  def(module, "gather", &gather, "x"_a, "indices"_a, "axis"_a,
      "take_along_axis. Ranks are equal, and the other axes broadcast both ways at no cost. "
      "Negative indices wrap; others out of range raise IndexError when the result is computed.");
  def(module, "resample", &resample, "x"_a, "places"_a, "weights"_a, "axis"_a,
      "Weighted sums of elements along an axis. `places` and `weights` have the shape "
      "(1 or len(x), terms, results), and a place out of range reads a zero.");
  def(module, "wrap_index", &wrap_index, "indices"_a, "extent"_a,
      "The indices as int64 in [0, extent), checked like `gather`'s. To index several axes at "
      "once, merge them with `reshape` and combine their `wrap_index`.");
  module.def(
      "scatter",
      [](const std::string& op, const Array& x, const Array& indices, const Array& updates,
         int axis) { return wrap(scatter(combine_named(op), x, indices, updates, axis)); },
      nb::sig("def scatter(op: Literal['set', 'add', 'multiply', 'max', 'min'], x: Tensor, "
              "indices: Tensor, updates: Tensor, axis: int, /) -> Tensor"),
      "`indices` (of x's rank) and `updates` (of x's dtype) broadcast to x's shape off `axis`.");
  module.def(
      "scatter_through",
      [](const std::string& op, const Array& x, const Array& part, const Array& indices,
         const Array& updates, int axis) -> nb::object {
        if (updates.size() == 0 || !is_small_part(updates.size(), part.size())) return nb::none();
        axis = checked_axis("scatter", axis, part.rank());
        require(indices.rank() == part.rank() &&
                    updates.shape() == with_extent(part.shape(), axis, indices.shape(axis)),
                "scatter", "the indices ", indices.shape(), " and updates ", updates.shape(),
                " do not fit ", part.shape());
        return wrap(scatter_through(combine_named(op), x, part, indices, updates, axis));
      },
      nb::sig("def scatter_through(op: Literal['set', 'add', 'multiply', 'max', 'min'], x: Tensor, "
              "part: Tensor, indices: Tensor, updates: Tensor, axis: int, /) -> Tensor | None"),
      "x after a `scatter` into `part`, a view of it, at the cost of the updates alone. None if it "
      "is as cheap to scatter into `part` and write that back.");
  module.def(
      "check_write", [](const Array& result) { check_write(result, without_gil); },
      "Raises if an indexed update that was just built has a bad index. On a GPU it waits. A small "
      "write into a large tensor stays pending, and is later done in place.");

  bind_networks(module);
}

}  // namespace frazil::tensor
