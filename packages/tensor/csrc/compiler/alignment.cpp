// Pads a large matrix product with zeros where its operands' rows would not start at multiples of
// 16 bytes. Tensor cores are several times slower on such rows, as of a vocabulary of 50,257.
#include <algorithm>

#include "compiler/flat.h"
#include "ops/anchor.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

// The copies must cost little beside the product.
constexpr int64_t kShortestAxis = 256;
constexpr double kFewestMultiplications = 1 << 30;

// A matrix as the array that it is a transpose of, or as itself.
struct Stored {
  explicit Stored(Array matrix) : array(std::move(matrix)) {
    const auto is_transpose = [](const Node& node) {
      return !node.computed() && node.primitive && node.primitive->is("transpose");
    };
    for (; is_transpose(*array.node()); flipped = !flipped) array = Array(array.node()->inputs[0]);
  }

  Array padded(int64_t rows, int64_t columns) const {
    const Shape shape = flipped ? Shape{columns, rows} : Shape{rows, columns};
    Array whole = array;
    for (int axis : {1, 0}) {
      const Shape margin = with_extent(whole.shape(), axis, shape[axis] - whole.shape(axis));
      if (margin[axis] == 0) continue;
      whole = concatenate({whole, full({margin, whole.dtype(), whole.device()}, 0)}, axis);
    }
    return flipped ? matrix_transpose(whole) : whole;
  }

  Array array;
  bool flipped = false;
};

}  // namespace

Array aligned_product(const Node& node) {
  const Spec& spec = node.specs[0];
  const auto* primitive = dynamic_cast<const AnchorPrimitive*>(node.primitive.get());
  if (!primitive || spec.shape.size() != 2) return {};
  const int64_t step = capabilities_of(spec.device).product_alignment / size_of(spec.dtype);
  const auto [transposed, tf32] = std::get<AnchoredFusion::MatmulAnchor>(primitive->anchor());
  const int64_t m = spec.shape[0], n = spec.shape[1], k = node.inputs[0].shape(1);
  if (step < 2 || (size_of(spec.dtype) != 2 && !tf32) || std::min({m, n, k}) < kShortestAxis ||
      double(m) * n * k < kFewestMultiplications) {
    return {};
  }
  Stored a(node.inputs[0]), b(node.inputs[1]);
  b.flipped ^= transposed;
  const auto fitted = [&](int64_t extent, bool is_a_row) {
    return is_a_row ? (extent + step - 1) / step * step : extent;
  };
  const int64_t rows = fitted(m, a.flipped), columns = fitted(n, true),
                inner = fitted(k, !a.flipped || b.flipped);
  if (rows == m && columns == n && inner == k) return {};

  Arrays operands{a.padded(rows, inner), b.padded(inner, columns)};
  if (transposed) operands[1] = matrix_transpose(operands[1]);
  if (node.inputs.size() > 2) operands.push_back(pad(node.inputs[2], {0}, {columns - n}, 0));
  const Array product =
      make_node(node.primitive, operands, {{rows, columns}, spec.dtype, spec.device});
  return slice(product, {0, 0}, {1, 1}, spec.shape);
}

}  // namespace frazil::tensor
