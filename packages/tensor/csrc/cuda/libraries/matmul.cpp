// Runs matrix products with cuBLASLt, with or without an epilogue, copying operands only where
// their strides require it.
#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

#include "cuda/libraries/blas.h"
#include "cuda/libraries/data_types.h"
#include "cuda/libraries/epilogue.h"

namespace frazil::tensor::cuda {
namespace {

using Matrix = Product::Matrix;

constexpr int64_t kLargestRepeat = 1 << 26;  // elements

// Empty unless the last two axes of `view` lie in a way that cuBLASLt takes.
std::optional<Matrix> as_matrix(const View& view) {
  const int rank = view.rank();
  // A recording knows no more of an address than this.
  const int64_t alignment = std::gcd(address_of(view), int64_t{16});
  for (int transposed : {0, 1}) {
    const int inner = rank - 1 - transposed, outer = rank - 2 + transposed;
    const int64_t leading = view.shape[outer] == 1 ? view.shape[inner] : view.strides[outer];
    if ((view.shape[inner] == 1 || view.strides[inner] == 1) && leading >= view.shape[inner] &&
        leading <= std::numeric_limits<int>::max()) {
      return Matrix{transposed, leading, 0, alignment};
    }
  }
  return std::nullopt;
}

// The first `axes` axes of `view` as one stride, if they step evenly forwards.
std::optional<int64_t> merged_stride(const View& view, int axes) {
  Shape shape(view.shape.begin(), view.shape.begin() + axes);
  std::vector<Strides> strides{{view.strides.begin(), view.strides.begin() + axes}};
  collapse_axes(shape, strides);
  if (shape.size() > 1 || strides[0][0] < 0) return std::nullopt;
  return shape[0] == 1 ? 0 : strides[0][0];
}

// Copies `view` only if it must, and repeats a matrix in the copy only if it must.
Matrix arrange(Backend& backend, View& view) {
  const int batch_axes = view.rank() - 2;
  if (!merged_stride(view, batch_axes)) {
    view = backend.dense(view);
  } else if (!as_matrix(view)) {
    view = repeated(backend.dense(unrepeated(view, batch_axes)), view.shape);
  }
  Matrix matrix = as_matrix(view).value();
  matrix.batch_stride = merged_stride(view, batch_axes).value();
  if (matrix.batch_stride != 0) {
    matrix.alignment = std::gcd(matrix.alignment, matrix.batch_stride * size_of(view.dtype));
  }
  return matrix;
}

// With one b for the whole batch, the matrices of a are one tall matrix, which runs faster.
void fold_batch(View& a, View& b) {
  const int rank = a.rank();
  const auto row_stride = merged_stride(a, rank - 1);
  if (rank == 2 || !row_stride || merged_stride(b, rank - 2) != 0) return;
  a.strides = {*row_stride, a.strides.back()};
  a.shape = {a.size() / a.shape.back(), a.shape.back()};
  b.shape.erase(b.shape.begin(), b.shape.end() - 2);
  b.strides.erase(b.strides.begin(), b.strides.end() - 2);
}

// Copies `a` and `b` where need be. Empty if cuBLASLt lacks their dtype, or if they or those
// copies are too large.
std::optional<Product> describe(Dispatcher& backend, const View& output, View& a, View& b) {
  if (!library_type(output.dtype)) return std::nullopt;
  fold_batch(a, b);
  const int64_t m = a.shape[a.rank() - 2], k = a.shape.back(), n = b.shape.back();
  const int64_t batch = output.size() / (m * n);
  if (std::max({batch, m, n, k}) > std::numeric_limits<int>::max()) return std::nullopt;
  for (View* operand : {&a, &b}) {
    if (!needs_separate_matrices(backend.context.platform, *operand)) continue;
    const int64_t held =
        output.size() + unrepeated(a, a.rank()).size() + unrepeated(b, b.rank()).size();
    if (operand->size() > std::max(kLargestRepeat, 4 * held)) return std::nullopt;
    *operand = backend.dense(*operand);
  }
  return Product{int64_t(output.dtype), batch, m, n, k, arrange(backend, a), arrange(backend, b)};
}

}  // namespace

bool Dispatcher::try_run(Matmul& kernel) {
  View& output = kernel.output;
  const DType dtype = output.dtype;
  if (is_kind(dtype, kInteger)) return try_integer_product(kernel);
  View a = kernel.a, b = kernel.b, bias = kernel.bias;
  const Queue::Lock lock(context.queue);
  auto problem = describe(*this, output, a, b);
  if (!problem) return false;
  problem->tf32 = kernel.tf32;
  problem->bias = bias.buffer && is_kind(dtype, kFloat);
  Command command(context.blas().routine(*problem, tunes_));
  if (!accepts(*command.routine) && problem->bias) {
    problem->bias = false;
    command.routine = context.blas().routine(*problem, tunes_);
  }
  if (!accepts(*command.routine)) return false;

  if (problem->bias) bias = aligned_dense(*this, bias, {});
  allocate(output);
  command.add(a, false);
  command.add(b, false);
  command.add(output, true);
  if (problem->bias) command.add(bias, false);
  submit(std::move(command));
  if (bias.buffer && !problem->bias) {
    bias.strides.insert(bias.strides.begin(), output.rank() - 1, 0);
    bias.shape = output.shape;
    ProgramWriter add;
    const int product = add.load(0, dtype);
    add.program.results = {add.apply(Op::Add, dtype, product, add.load(1, dtype))};
    run(Map{add.program, {output, bias}, {output}});
  }
  return true;
}

bool Dispatcher::try_run(Anchored& kernel) {
  return run_with_epilogue(kernel, [this](MatmulWithEpilogue& fused) {
    return fused.addend.buffer || fused.gelu ? try_epilogue(fused) : try_run(fused.product);
  });
}

bool Dispatcher::try_epilogue(MatmulWithEpilogue& kernel) {
  View &output = kernel.product.output, a = kernel.product.a, b = kernel.product.b;
  View bias = kernel.product.bias, addend = kernel.addend;
  const Queue::Lock lock(context.queue);
  auto problem = describe(*this, output, a, b);
  if (!problem || problem->batch != 1) return false;
  if (addend.buffer) {
    if (!is_dense(addend) || address_of(addend) % 16 != 0) return false;
    problem->addend_leading = problem->n;
  }
  problem->bias = bias.buffer != nullptr;
  problem->tf32 = kernel.product.tf32;
  problem->gelu = kernel.gelu;
  problem->keeps_argument = kernel.keeps_argument;
  Command command(context.blas().routine(*problem, tunes_));
  if (!accepts(*command.routine)) return false;

  if (bias.buffer) bias = aligned_dense(*this, bias, {});
  allocate(output);
  if (kernel.keeps_argument) allocate(kernel.argument);
  command.add(a, false);
  command.add(b, false);
  command.add(output, true);
  command.add(bias, false);
  command.add(addend, false);
  command.add(kernel.argument, true);
  submit(std::move(command));
  return true;
}

}  // namespace frazil::tensor::cuda
