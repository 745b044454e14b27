// Plans the launches of matrix products of integers (device/integer_product.cuh).
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {

bool GeneratedKernels::try_integer_product(Matmul& kernel) {
  constexpr int64_t kSide = 64;
  const View &a = kernel.a, &b = kernel.b;
  View& output = kernel.output;
  const int row = output.rank() - 2, column = row + 1, bytes = size_of(output.dtype);
  const int64_t m = output.shape[row], n = output.shape[column];
  // With thin or few tiles, a reduction keeps more threads busy.
  if (kernel.bias.buffer || std::min(m, n) < kSide / 4 || output.size() < 8 * kSide * kSide)
    return false;
  allocate(output);
  Launch product(kIntegerProduct, operands_of({a, b}, {output}),
                 std::max(output.size(), a.shape[column]));
  Axes leading(row);
  std::iota(leading.begin(), leading.end(), 0);
  const Loop batch(output.shape, leading, product.operands);
  product.add_operands(batch, 1);
  product.add_loop("Batch", batch);
  product.set_type("Element", type_name(integer_type(kSigned, bytes)));
  product.set_type("Total", bytes == 8 ? "u64" : "unsigned");
  product.set("kResident", 2);
  product.set("kDeepA", std::abs(a.strides[column]) < std::abs(a.strides[row]));
  product.set("kDeepB", std::abs(b.strides[row]) < std::abs(b.strides[column]));
  product.add({m, a.strides[row], a.strides[column], n, b.strides[column], b.strides[row]});
  product.add({a.shape[column]});
  product.blocks = batch.count() * ceil_div(m, kSide) * ceil_div(n, kSide);
  launch(product);
  return true;
}

}  // namespace frazil::tensor::cuda
