// The operations on arrays. Each checks its arguments, and adds nodes to the graph without
// computing anything. Axes may be negative.
#pragma once

#include "graph/array.h"
#include "graph/require.h"
#include "kernel/backend.h"

namespace frazil::tensor {

// An array, or a number that takes the dtype of the arrays beside it.
struct Operand {
  Operand(const Array& array) : array(array) {}
  Operand(int value) : Operand(int64_t{value}) {}
  Operand(int64_t value) : kind(kSigned), value{value, static_cast<double>(value)} {}
  Operand(double value) : kind(kFloat), value{0, value} {}
  // `value.real` is always set. kUnsigned is for integers from 2**63, and kInteger for those that
  // need more than 64 bits.
  Operand(Kind kind, Scalar value) : kind(kind), value(value) {}

  Array array;
  Kind kind = kAny;
  Scalar value;
};

// Checks.

void require_kind(const char* op, DType dtype, unsigned kinds);
int checked_axis(const char* op, int64_t axis, int rank);
Axes checked_axes(const char* op, const Axes& axes, int rank);  // Sorted, and distinct.

// Types and shapes.

DType promote_types(DType a, DType b, const char* op = "result_type");
Scalar scalar_as(const char* op, const Operand& number, DType dtype);
Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);
Shape joined(Shape first, const Shape& second);  // One after the other.
Shape leading(const Shape& shape, int dropped);  // Without its last axes.
Shape with_extent(Shape shape, int axis, int64_t extent);
Axes axis_range(int begin, int end);

// Creation and conversion.

Array full(const Spec& spec, const Operand& number);
// The row-major position of each element, as int64.
Array iota(const Shape& shape, Device device);
// The position along one axis.
Array iota_along(const Shape& shape, int axis, Device device);
Array astype(const Array& x, DType dtype);
Array widened(const Array& x);  // As its compute type.
Array bitcast(const Array& x, DType dtype);
Array to_device(const Array& x, Device device);
Array identity(const Array& x);  // A new node with the same value.
Array stop_gradient(const Array& x);
bool is_stop_gradient(const Node& node);

// Elementwise: one function for each row of the table, with promotion and broadcasting.

Array elementwise(Op op, const Operand* const* operands);

#define FRAZIL_OPERANDS_1 const Operand& a
#define FRAZIL_OPERANDS_2 const Operand &a, const Operand &b
#define FRAZIL_OPERANDS_3 const Operand &a, const Operand &b, const Operand &c
#define FRAZIL_ROW(Enumerator, name, arity, ...) Array name(FRAZIL_OPERANDS_##arity);
FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW

Array conj(const Array& x);
inline Array operator-(const Operand& a) { return negative(a); }
inline Array operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Array operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Array operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Array operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Array operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Array operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
// Where either may be null, meaning zero.
Array add_present(const Array& a, const Array& b);

// Layout.

Array reshape(const Array& x, Shape shape);
Array transpose(const Array& x, const Axes& axes);
Array move_axis(const Array& x, int from, int to);
Array matrix_transpose(const Array& x);
Array broadcast_to(const Array& x, const Shape& shape);
Array slice(const Array& x, const Shape& starts, const Shape& steps, const Shape& shape);
Array slice_axis(const Array& x, int axis, int64_t start, int64_t count, int64_t step = 1);
// Sliding windows over the last axes, as a view of shape (..., *positions, *size), and its
// transpose, which adds them up into axes of the given `extents`.
Array windows(const Array& x, const Shape& size, const Shape& stride, const Shape& dilation);
Array overlap_add(const Array& x, const Shape& extents, const Shape& stride, const Shape& dilation);
Array slice_update(const Array& x, const Array& update, const Shape& starts, const Shape& steps);
// An array of `shape` that holds `x` in one slice, and `number` elsewhere.
Array pad_strided(const Array& x, const Shape& starts, const Shape& steps, const Shape& shape,
                  const Operand& number);
Array pad(const Array& x, const Shape& before, const Shape& after, const Operand& number);
Array concatenate(const Arrays& arrays, int axis);
// Whether `x` was made by pad_strided with zeros, as the gradient of a slice is.
bool is_zero_padded(const Array& x);
// `total`, which may be null, plus such arrays, without touching their zeros.
Array add_zero_padded(Array total, const Arrays& terms);

void check_slice(const char* op, const Shape& whole, const Shape& starts, const Shape& steps,
                 const Shape& shape);
// A dense view with the same values that may be written: `view` itself if nothing else can see it.
View writable(Backend& backend, const View& view, const Axes& order = {});
// The shape of `windows`.
Shape windows_shape(const char* op, const Shape& shape, const Shape& size, const Shape& stride,
                    const Shape& dilation);
View windowed(View view, const Shape& shape, const Shape& stride, const Shape& dilation);

// Reductions.

Array reduce(Reduction reduction, const Array& x, const Axes& axes, bool keepdims = false);
Array sum(const Array& x, const Axes& axes, bool keepdims = false);
// The transpose of broadcasting from `shape`.
Array sum_to(const Array& x, const Shape& shape);
Array cumulative(Reduction reduction, const Array& x, int axis);

// Indexing and sorting.

inline constexpr const char* kCombineNames[] = {"set", "add", "multiply", "max", "min"};

Array gather(const Array& x, const Array& indices, int axis);
Array scatter(Combine combine, const Array& x, const Array& indices, const Array& updates,
              int axis);
// As the Resample kernel. `places` and `weights` have the shape (1 or x.shape(0), taps, results).
Array resample(const Array& x, const Array& places, const Array& weights, int axis);
// Checks the indices, and counts negative ones from the end.
Array wrap_index(const Array& indices, int64_t extent);
// As int64, with negative ones made out of range instead of counting from the end.
Array unwrapped_index(const char* op, const Array& indices);
Array embedding(const Array& weight, const Array& indices);
// Only the first `most` positions, which may cost less.
Array argsort(const Array& x, int axis, bool descending, int64_t most = INT64_MAX);
Array searchsorted(const Array& sorted, const Array& values, bool right);

// Networks. Optional arrays may be null.

// With `tf32`, a GPU may round float32 operands to TF32, here and in the derivatives.
Array matmul(const Array& a, const Array& b, bool tf32 = false);
Array linear(const Array& x, const Array& weight, const Array& bias, bool tf32 = false);
Array convolution(const Array& x, const Array& weight, const Shape& stride, const Shape& padding,
                  const Shape& dilation, int64_t groups, bool tf32 = false);
Array convolution_transpose(const Array& x, const Array& weight, const Shape& stride,
                            const Shape& padding, const Shape& output_padding,
                            const Shape& dilation, int64_t groups, bool tf32 = false);
Array max_pool(const Array& x, const Shape& size, const Shape& stride, const Shape& padding,
               const Shape& dilation, bool ceil_mode);
Array avg_pool(const Array& x, const Shape& size, const Shape& stride, const Shape& padding,
               bool ceil_mode, bool count_include_pad);
Arrays normalize(const Array& x, const Array& weight, const Array& bias, const Axes& axes,
                 double eps, bool center);
Array relu(const Array& x);
Array gelu_tanh(const Array& x);
Array softmax(const Array& x, int axis);
Array log_softmax(const Array& x, int axis);
Array cross_entropy(const Array& logits, const Array& labels, int64_t ignore_index);
Array attention(const Array& q, const Array& k, const Array& v, const Array& mask, bool causal,
                double scale, const Array& keep);
// With dropout whose mask is never stored. The back end draws it from `seed`, a uint64, in its own
// way, so the only derivatives are the first ones by q, k and v.
Array attention_with_seed(const Array& q, const Array& k, const Array& v, const Array& mask,
                          bool causal, double scale, const Array& seed, double rate);

}  // namespace frazil::tensor
