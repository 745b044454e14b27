// Chooses among the three kernels for Scatter, and plans their launches.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

View nothing(const Shape& shape) { return counter(shape, Strides(shape.size())); }

View position_along(const Shape& shape, int axis) {
  View position = nothing(shape);
  position.strides[axis] = 1;
  return position;
}

View skip_of(const Scatter& kernel) {
  const Shape& shape = kernel.updates.shape;
  return kernel.skip.buffer ? everywhere(kernel.skip, shape) : nothing(shape);
}

// The indices without the lines that only repeat others.
View distinct_lines(const Scatter& kernel) {
  View indices = unrepeated(kernel.indices, kernel.indices.rank());
  indices.shape[kernel.axis] = kernel.indices.shape[kernel.axis];
  return indices;
}

void set_arithmetic(Launch& launch, const Scatter& kernel) {
  static constexpr const char* kNames[] = {"Last", "Sum", "Prod", "Max", "Min"};
  launch.set_type("Element", type_name(kernel.target.dtype));
  launch.set_type("Value", type_name(compute_type(kernel.target.dtype)));
  launch.set_combine(kNames[static_cast<int>(kernel.combine)]);
  launch.set("kMaySkip", kernel.skip.buffer != nullptr);
  launch.checks_indices = true;
}

// Indices as `dtype`, counted from the start of the axis. Those out of range become its extent.
Program sorting_keys(int64_t extent, DType dtype) {
  ProgramWriter w;
  const int given = w.load(0, DType::Int64), end = w.constant({extent}, DType::Int64);
  const int negative = w.apply(Op::Less, DType::Bool, given, w.constant({}, DType::Int64));
  const int from_end = w.apply(Op::Add, DType::Int64, given, end);
  const int index =
      w.cast(w.apply(Op::Where, DType::Int64, negative, from_end, given), DType::UInt64);
  const int key = w.apply(Op::Minimum, DType::UInt64, index, w.cast(end, DType::UInt64));
  w.program.results = {w.cast(key, dtype)};
  return w.program;
}

}  // namespace

void GeneratedKernels::run(const Scatter& given) {
  if (given.combine == Combine::Add && is_kind(given.target.dtype, kInteger) &&
      size_of(given.target.dtype) >= 4) {
    return tally(given);
  }
  Scatter kernel = given;
  kernel.updates = in_rows(*this, given.updates, given.updates.size());
  kernel.indices = in_rows(*this, given.indices, given.updates.size());
  if (!try_scatter_lines(kernel)) scatter_sorted(kernel);
}

void GeneratedKernels::tally(const Scatter& kernel) {
  constexpr int64_t kLocalBytes = 32 << 10, kEach = 8;
  const View &updates = kernel.updates, &target = kernel.target;
  const Shape& shape = updates.shape;
  const int bytes = size_of(target.dtype);
  const View skip = skip_of(kernel);
  Launch tally(kTally,
               {{updates, Operand::Read},
                {target, Operand::Write},
                {kernel.indices, Operand::Read},
                {skip, Operand::Read}},
               updates.size());
  tally.operands[1].strides[kernel.axis] = 0;
  const Loop loop(shape, leading_order(shape, {updates, kernel.indices}, {}), tally.operands);
  const bool local =
      target.size() * bytes <= kLocalBytes && updates.size() >= kEach * target.size();
  tally.add_operands(loop, 1);
  tally.add_loop("Elements", loop);
  tally.set_type("Element", type_name(integer_type(kUnsigned, bytes)));
  tally.set("kLocal", local);
  tally.set("kMaySkip", skip.buffer != nullptr);
  tally.add(
      {target.shape[kernel.axis], target.strides[kernel.axis], target.size(), fault_address_});
  tally.checks_indices = true;
  tally.shared_bytes = local ? target.size() * bytes : 0;
  tally.blocks =
      std::min<int64_t>(ceil_div(loop.count(), kThreads * kEach),
                        hardware_.processors * hardware_.threads_per_processor / kThreads);
  launch(tally);
}

bool GeneratedKernels::try_scatter_lines(const Scatter& kernel) {
  const View &updates = kernel.updates, &target = kernel.target;
  const int axis = kernel.axis;
  const int64_t length = updates.shape[axis], extent = target.shape[axis];
  Launch scatter(kScatterLines,
                 {{updates, Operand::Read},
                  {target, Operand::Write},
                  {kernel.indices, Operand::Read},
                  {skip_of(kernel), Operand::Read}},
                 updates.size());
  const Loop lines(updates.shape, without(traversal_order(target), axis), scatter.operands);
  // A sort costs little if many lines share it, and it spreads a long line over many processors.
  const bool shares = !scatter.small && distinct_lines(kernel).size() * 8 <= updates.size();
  const int64_t longest = lines.count() >= 512 ? 1 << 16 : 512;
  if (length == 1 || length > longest || shares || extent > std::numeric_limits<int>::max())
    return false;
  const int64_t bytes = kWarps * extent * size_of(compute_type(target.dtype));
  const bool local =
      bytes <= hardware_.shared_bytes / 2 && extent <= 8 * std::max<int64_t>(length, 32);
  if (!local && is_narrow(target.dtype)) return false;  // Each step would round.

  scatter.add_operands(lines, 1);
  scatter.add_loop("Lines", lines);
  set_arithmetic(scatter, kernel);
  scatter.set("kLocal", local);
  scatter.add({updates.strides[axis], target.strides[axis], kernel.indices.strides[axis], length,
               extent, __builtin_ctzll(next_power_of_two(extent)), fault_address_});
  scatter.shared_bytes = local ? bytes : 0;
  scatter.blocks = ceil_div(lines.count(), kWarps);
  launch(scatter);
  return true;
}

// The Runs of device/run.cuh, in the shape of the updates.
View GeneratedKernels::find_runs(const Scatter& kernel, int64_t chunk) {
  const int axis = kernel.axis;
  const int64_t extent = kernel.target.shape[axis];
  const View indices = distinct_lines(kernel);
  const Shape& shape = indices.shape;
  const View keys =
      empty(shape, extent <= std::numeric_limits<int>::max() ? DType::Int32 : DType::Int64);
  const View order = empty(shape, DType::Int64), runs = empty(shape, DType::Complex128);
  run(Map{sorting_keys(extent, keys.dtype), {indices}, {keys}});
  run(ArgSort{axis, false, keys, order});

  Launch find(kRuns,
              {{indices, Operand::Read},
               {keys, Operand::Read},
               {order, Operand::Read},
               {runs, Operand::Write},
               {position_along(shape, axis), Operand::Read}},
              indices.size());
  for (size_t i = 0; i + 1 < find.operands.size(); ++i) find.operands[i].strides[axis] = 0;
  const Loop loop(shape, traversal_order(runs), find.operands);
  find.add_operands(loop, 1);
  find.add_loop("Elements", loop);
  find.set_type("Key", type_name(keys.dtype));
  find.add({indices.strides[axis], runs.strides[axis], shape[axis], extent, chunk});
  find.blocks = ceil_div(loop.count(), kThreads);
  launch(find);
  return repeated(runs, kernel.updates.shape);
}

void GeneratedKernels::scatter_sorted(const Scatter& kernel) {
  const View &updates = kernel.updates, &target = kernel.target;
  const int axis = kernel.axis;
  const int64_t length = updates.shape[axis];
  const int64_t chunk = next_power_of_two(std::max<int64_t>(64, std::sqrt(length)));
  const DType value = compute_type(target.dtype);
  const View runs = length == 1 ? kernel.indices : find_runs(kernel, chunk);
  Shape chunks = updates.shape;
  chunks[axis] = ceil_div(length, chunk);
  const View partials = length > chunk ? empty(chunks, value) : nothing(chunks);

  const auto pass = [&](const Shape& shape, bool makes_partials) {
    Launch scatter(kScatter,
                   {{updates, Operand::Read},
                    {target, Operand::Write},
                    {runs, Operand::Read},
                    {partials, Operand::Write},
                    {position_along(updates.shape, axis), Operand::Read},
                    {skip_of(kernel), Operand::Read}},
                   updates.size());
    Strides along;
    for (size_t i = 0; i + 2 < scatter.operands.size(); ++i) {
      Operand& operand = scatter.operands[i];
      along.push_back(std::exchange(operand.strides[axis], 0));
      if (along.back() * operand.vector_bytes % 16 != 0) operand.vector_bytes = 0;
    }
    Loop loop(shape, traversal_order(counter(shape, dense_strides(shape))), scatter.operands);
    // Lanes of bytes share a register, and cannot be combined in place.
    const int width = size_of(value) == 1 ? 1 : scatter.width_sharing(loop, {2, 4});
    const int unroll = std::min(2, scatter.unroll_for(width * size_of(value)));
    scatter.add_operands(loop, width);
    scatter.add_loop("Elements", loop);
    set_arithmetic(scatter, kernel);
    scatter.set("kUnroll", unroll);
    scatter.set("kSingle", length == 1);
    for (int64_t stride : along) scatter.add({stride});
    scatter.add({target.shape[axis], __builtin_ctzll(chunk), makes_partials, fault_address_});
    scatter.blocks = ceil_div(loop.count(), kThreads * width * unroll);
    launch(scatter);
  };
  if (length > chunk) pass(chunks, true);
  pass(updates.shape, false);
}

}  // namespace frazil::tensor::cuda
