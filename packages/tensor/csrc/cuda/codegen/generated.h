// The kernels that no library supplies, as launches of the templates in device/.
#pragma once

#include "cuda/codegen/launch.h"
#include "kernel/backend.h"

namespace frazil::tensor::cuda {

// Plans launches and makes no CUDA call, so their sources can be had without a GPU.
class GeneratedKernels : public Backend {
 public:
  void run(const Map& kernel) override;
  void run(const Reduce& kernel) override;
  void run(const Scan& kernel) override;
  void run(const ArgSort& kernel) override;
  void run(const Gather& kernel) override;
  void run(const Scatter& kernel) override;
  void run_together(const std::vector<Map>& kernels) override;
  using Backend::try_run;
  bool try_run(const Fused& kernel) override;
  bool try_run(Search& kernel) override;
  bool try_run(Resample& kernel) override;
  void restore(const Gather& kernel, const View& flag) override;
  bool try_integer_product(Matmul& kernel);
  // Declines unless each channel has one filter of its own. Images come out with the channels last.
  bool try_depthwise(Convolution& kernel);
  // Whether one block can hold a whole head, in both passes.
  bool is_short(const Attention& kernel) const;
  // The results must have their memory, and each row of features must be dense and aligned to 16.
  void run_short(const Attention& kernel);
  void run_short(const AttentionGradient& kernel);
  // The same for attention of any length, a tile of scores at a time.
  bool fits_tiles(const Attention& kernel) const;
  void run_tiled(Attention kernel);
  void run_tiled(const AttentionGradient& kernel);

 protected:
  virtual void launch(const Launch& launch) = 0;

  Hardware hardware_;
  int64_t fault_address_ = 0;  // Where a kernel reports a bad index.

 private:
  // These take a kernel whose outputs are repeated to its shape.
  bool try_sweep(const Fused& kernel);
  bool try_rows(const Fused& kernel);
  bool try_long_rows(const Fused& kernel);
  // Either of the last two, on row-major copies of the operands that lie across the rows.
  bool try_any_rows(const Fused& kernel);

  // Adds up `parts`, of float32, along `axes`, where `total` has one element.
  void sum_parts(const View& parts, const Axes& axes, const View& total);
  // Memory for each head's part of the bias's gradient, in float32, and then their sum.
  View bias_parts(const AttentionGradient& kernel);
  void sum_bias_parts(const View& parts, const View& whole);
  View arrange_masks(Attention& kernel);
  void tally(const Scatter& kernel);
  bool try_scatter_lines(const Scatter& kernel);
  void scatter_sorted(const Scatter& kernel);
  View find_runs(const Scatter& kernel, int64_t chunk);

  bool try_transpose(const Map& kernel);
  bool try_resample_weights(Resample& kernel);

  void merge_sort(const ArgSort& kernel);
  bool try_radix_sort(const ArgSort& kernel);
  void partition(const ArgSort& kernel);
  void select(const ArgSort& kernel);
};

// Builds a Program an instruction at a time. Each method returns the value that it defines.
struct ProgramWriter {
  int add(Instruction instruction) {
    program.code.push_back(instruction);
    return static_cast<int>(program.code.size()) - 1;
  }
  int load(int input, DType dtype) { return add({Instruction::Load, {}, dtype, {input}}); }
  int index(int input) { return add({Instruction::Index, {}, DType::Int64, {input}}); }
  int cast(int a, DType dtype) { return add({Instruction::Cast, {}, dtype, {a}}); }
  int constant(Scalar value, DType dtype) {
    program.constants.push_back(value);
    return add({Instruction::Constant, {}, dtype, {int(program.constants.size()) - 1}});
  }
  int reduce(Reduction reduction, DType dtype, int a) {
    return add({Instruction::Reduce, {}, dtype, {a}, reduction});
  }
  int apply(Op op, DType dtype, int a, int b = 0, int c = 0) {
    return add({Instruction::Apply, op, dtype, {a, b, c}});
  }

  Program program;
};

// A view that has no memory and only counts.
View counter(const Shape& shape, Strides strides);
// The axes of `shape` as the view with the most bytes lays them out, slowest first.
Axes leading_order(const Shape& shape, const std::vector<View>& inputs,
                   const std::vector<View>& outputs);
// `view` with each of the first `axes` axes that it only repeats cut to one element.
View unrepeated(View view, int axes);
// The reverse: `view` repeated along its axes of extent 1, to `shape`.
View repeated(View view, const Shape& shape);
// The first element of `flag`, repeated to `shape`.
View everywhere(const View& flag, const Shape& shape);
Axes without(Axes axes, int axis);
// `view`, or a row-major copy where that is cheaper than `reads` reads across its memory order.
View in_rows(Backend& backend, const View& view, int64_t reads);
// As Backend::dense, and also aligned to the 16 bytes that NVIDIA's libraries assume.
View aligned_dense(Backend& backend, const View& view, const Axes& order);

}  // namespace frazil::tensor::cuda
