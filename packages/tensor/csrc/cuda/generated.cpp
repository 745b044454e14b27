#include "cuda/generated.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int kMaxWidth = 8;
constexpr int64_t kMaxSplits = 65535;   // CUDA's limit on a grid's y
constexpr int64_t kBusyBlocks = 1024;   // enough to fill the largest GPUs
constexpr int64_t kLongestChain = 128;  // additions in a row: rounding error grows with it

std::vector<Operand> operands_of(const std::vector<View>& inputs) {
  std::vector<Operand> operands;
  for (const View& input : inputs) operands.emplace_back(input, Operand::Read);
  return operands;
}

View counter(const Shape& shape, Strides strides) {
  return {nullptr, 0, shape, std::move(strides), DType::Int64};
}

Axes without(Axes axes, int axis) {
  axes.erase(std::find(axes.begin(), axes.end(), axis));
  return axes;
}

const char* combine_name(Reduction reduction) {
  static constexpr const char* kNames[] = {"Sum", "Prod", "Max", "Min", "Max", "Min"};
  return kNames[static_cast<int>(reduction)];
}

const char* combine_name(Combine combine) {
  static constexpr const char* kNames[] = {"Last", "Sum", "Prod", "Max", "Min"};
  return kNames[static_cast<int>(combine)];
}

// Threads to a line, each with about four steps. Columns keep a warp's worth of lines side by side.
int64_t team_size(int64_t lines, int64_t steps, bool columns) {
  const int64_t most = kThreads / (columns ? next_power_of_two(std::min<int64_t>(lines, 32)) : 1);
  return next_power_of_two(std::min(most, ceil_div(steps, 4)));
}

// The input with the most bytes to read sets the order of the loops.
Axes reading_order(const Reduce& kernel) {
  View leader = counter(kernel.shape, dense_strides(kernel.shape));
  int64_t most = 1;
  for (const View& input : kernel.inputs) {
    const int64_t count = unrepeated(input, input.rank()).size();
    if (!input.buffer || count == 1 || count * size_of(input.dtype) <= most) continue;
    most = count * size_of(input.dtype);
    leader = input;
  }
  return traversal_order(leader);
}

}  // namespace

View unrepeated(View view, int axes) {
  for (int i = 0; i < axes; ++i) {
    if (view.strides[i] == 0) view.shape[i] = 1;
  }
  return view;
}

View repeated(View view, const Shape& shape) {
  for (int i = 0; i < view.rank(); ++i) {
    if (view.shape[i] == 1) view.strides[i] = 0;
  }
  view.shape = shape;
  return view;
}

View aligned_dense(Backend& backend, const View& view, const Axes& order) {
  if (address_of(view) % 16 == 0 && is_dense(view, order)) return view;
  const View copy = backend.empty(view.shape, view.dtype, order);
  backend.copy(view, copy);
  return copy;
}

void GeneratedKernels::run(const Map& kernel) {
  const View& first = kernel.outputs.front();
  std::vector<Operand> operands = operands_of(kernel.inputs);
  for (const View& output : kernel.outputs) operands.emplace_back(output, Operand::Write);
  Launch map(kMap, std::move(operands), first.size());
  Loop loop(first.shape, traversal_order(first), map.operands);
  map.add_operands(loop, kMaxWidth);
  map.add_loop("kRank", loop);
  map.add_program(kernel.program);
  map.blocks = ceil_div(loop.count(), kThreads);
  launch(map);
}

void GeneratedKernels::run(const Reduce& kernel) {
  const Shape& shape = kernel.shape;
  const bool finds_position =
      kernel.reduction == Reduction::ArgMax || kernel.reduction == Reduction::ArgMin;
  const auto is_reduced = [&](int axis) {
    return std::binary_search(kernel.axes.begin(), kernel.axes.end(), axis);
  };
  View position = counter(shape, Strides(shape.size()));
  View output{kernel.output.buffer, kernel.output.offset, shape, position.strides,
              kernel.output.dtype};
  int64_t length = 1;
  for (int axis = position.rank() - 1, kept = kernel.output.rank(); axis >= 0; --axis) {
    if (is_reduced(axis)) {
      if (finds_position) position.strides[axis] = length;
      length *= shape[axis];
    } else {
      output.strides[axis] = kernel.output.strides[--kept];
    }
  }
  std::vector<Operand> operands = operands_of(kernel.inputs);
  operands.emplace_back(position, Operand::Read);
  operands.emplace_back(output, Operand::Write).vector_bytes = 0;
  Launch reduce(kReduce, std::move(operands), element_count(shape));

  const Axes order = reading_order(kernel);
  const bool columns = !is_reduced(order.back());
  Axes line_axes, step_axes;
  for (int axis : order) (is_reduced(axis) ? step_axes : line_axes).push_back(axis);
  Loop lines(shape, line_axes, reduce.operands), steps(shape, step_axes, reduce.operands);
  const DType value = compute_type(kernel.program.code[kernel.program.results[0]].dtype);
  // No state is larger, and 64 bytes of them a thread keep shared memory small.
  const int state_bytes = finds_position ? 16 : size_of(value);
  const int width = reduce.add_operands(
      columns ? lines : steps, std::min(kMaxWidth, 64 / state_bytes), columns ? &steps : &lines);
  reduce.add_loop("kLineRank", lines);
  reduce.add_loop("kStepRank", steps);
  reduce.add_program(kernel.program);
  reduce.set("kColumns", columns);
  reduce.set("kFindsPosition", finds_position);
  reduce.set("kUnroll", reduce.is_small() || kernel.program.code.size() * width > 96 ? 1 : 4);
  reduce.set_type("Value", type_name(value));
  reduce.set_type("Output", type_name(output.dtype));
  reduce.set_combine(combine_name(kernel.reduction));

  const int64_t team = team_size(lines.count(), steps.count(), columns);
  const int64_t chain = ceil_div(steps.count(), team);
  reduce.blocks = ceil_div(lines.count(), kThreads / team);
  const int64_t to_fill = std::min(kBusyBlocks / reduce.blocks, chain / 8);
  reduce.splits = std::min(kMaxSplits, std::max(to_fill, ceil_div(chain, kLongestChain)));
  View partials;
  if (reduce.splits > 1) {
    partials = empty({reduce.splits * kernel.output.size() * state_bytes}, DType::UInt8);
  }
  reduce.add({team, address_of(partials), 0});
  launch(reduce);
  if (reduce.splits == 1) return;
  reduce.arguments.back() = reduce.splits;
  reduce.splits = 1;
  launch(reduce);
}

void GeneratedKernels::run(const Scan& kernel) {
  constexpr int kItems = 4;
  const View &input = kernel.input, &output = kernel.output;
  const int axis = kernel.axis;
  const DType value = compute_type(input.dtype);
  const Axes order = traversal_order(input);
  Launch scan(kScan, {{input, Operand::Read}, {output, Operand::Write}}, input.size());
  Loop lines(input.shape, without(order, axis), scan.operands);
  scan.add_operands(lines, 1);
  scan.add_loop("kRank", lines);
  scan.set("kItems", kItems);
  scan.set_type("Element", type_name(input.dtype));
  scan.set_type("Value", type_name(value));
  scan.set_combine(combine_name(kernel.reduction));

  const bool columns = order.back() != axis;
  const int64_t length = input.shape[axis], team = team_size(lines.count(), length, columns);
  const int64_t tile = team * kItems;
  const int64_t chunk = tile * std::max<int64_t>(16, ceil_div(length, tile * kMaxSplits));
  scan.blocks = ceil_div(lines.count(), kThreads / team);
  scan.splits = ceil_div(length, chunk);
  scan.add({length, chunk, input.strides[axis], output.strides[axis], team, columns});
  View running_totals;
  if (scan.splits > 1) {
    const View totals = empty({lines.count(), scan.splits}, value);
    Launch first = scan;
    first.add({address_of(totals), 0});
    launch(first);
    running_totals = empty(totals.shape, value);
    run(Scan{kernel.reduction, 1, totals, running_totals});
  }
  scan.add({0, address_of(running_totals)});
  launch(scan);
}

void GeneratedKernels::run(const ArgSort& kernel) {
  constexpr int64_t kTile = 1024;
  const View &input = kernel.input, &output = kernel.output;
  const int axis = kernel.axis;
  const int64_t length = input.shape[axis];
  const bool long_keys = size_of(input.dtype) == 8;
  Launch sort(kSort, {{input, Operand::Read}, {output, Operand::Write}}, input.size());
  Loop lines(input.shape, without(traversal_order(input), axis), sort.operands);
  sort.add_operands(lines, 1);
  sort.add_loop("kRank", lines);
  sort.set_type("Element", type_name(input.dtype));
  sort.set_type("Key", long_keys ? "u64" : "unsigned");
  sort.set("kTile", kTile);
  sort.add({length, input.strides[axis], output.strides[axis], kernel.descending});

  View from, to;
  const auto pass = [&](int64_t blocks, int64_t run, bool last) {
    if (!last && !to.buffer) {
      to = empty({input.size(), long_keys || sort.wide ? 2 : 1}, DType::Int64);
    }
    Launch step = sort;
    step.blocks = blocks;
    step.add({run, address_of(from), last ? 0 : address_of(to)});
    launch(step);
    std::swap(from, to);
  };
  const int64_t run = next_power_of_two(std::min(length, kTile));
  pass(ceil_div(lines.count(), kTile / run) * ceil_div(length, kTile), run, length <= kTile);
  for (int64_t merged = kTile; merged < length; merged *= 2) {
    pass(lines.count() * ceil_div(length, kTile), merged, 2 * merged >= length);
  }
}

void GeneratedKernels::run(const Gather& kernel) {
  const View &source = kernel.source, &output = kernel.output;
  const int axis = kernel.axis, bytes = size_of(source.dtype);
  Launch gather(
      kGather, {{output, Operand::Write}, {kernel.indices, Operand::Read}, {source, Operand::Read}},
      output.size());
  Operand& table = gather.operands.back();
  table.strides[axis] = 0;
  if (source.strides[axis] * bytes % 16 != 0) table.vector_bytes = 0;
  Loop loop(output.shape, traversal_order(output), gather.operands);
  gather.add_operands(loop, loop.strides[1].back() == 0 ? kMaxWidth : 1);
  gather.add_loop("kRank", loop);
  gather.set_type("Element", type_name(bytes == 1   ? DType::UInt8
                                       : bytes == 2 ? DType::UInt16
                                       : bytes == 4 ? DType::UInt32
                                       : bytes == 8 ? DType::UInt64
                                                    : DType::Complex128));
  // Bytes of 0xff make a NaN of every float.
  gather.add({source.shape[axis], source.strides[axis], is_kind(source.dtype, kInexact) ? 0xff : 0,
              fault_address()});
  gather.blocks = ceil_div(loop.count(), kThreads);
  launch(gather);
}

// The positions that bring equal indices together, with the shape of the updates. Each distinct
// line of indices is sorted once, however often it is repeated.
View GeneratedKernels::sorting_order(const Scatter& kernel) {
  const Shape& shape = kernel.indices.shape;
  if (shape[kernel.axis] == 1) return counter(shape, Strides(shape.size()));
  View indices = unrepeated(kernel.indices, kernel.indices.rank());
  indices.shape[kernel.axis] = shape[kernel.axis];

  ProgramWriter wrap;
  const int index = wrap.load(0, DType::Int64);
  const int negative = wrap.apply(Op::Less, DType::Bool, index, wrap.constant({}, DType::Int64));
  const int extent = wrap.constant({kernel.target.shape[kernel.axis]}, DType::Int64);
  const int from_end = wrap.apply(Op::Add, DType::Int64, index, extent);
  wrap.program.results = {wrap.apply(Op::Where, DType::Int64, negative, from_end, index)};
  const View wrapped = empty(indices.shape, DType::Int64);
  const View order = empty(indices.shape, DType::Int64);
  run(Map{wrap.program, {indices}, {wrapped}});
  run(ArgSort{kernel.axis, false, wrapped, order});
  return repeated(order, shape);
}

void GeneratedKernels::run(const Scatter& kernel) {
  const View &updates = kernel.updates, &target = kernel.target;
  const int axis = kernel.axis;
  const int64_t length = updates.shape[axis];
  const int64_t chunk = std::max<int64_t>(64, std::sqrt(length));
  const DType value = compute_type(target.dtype);
  const View order = sorting_order(kernel);
  Shape chunks = updates.shape;
  chunks[axis] = ceil_div(length, chunk);
  View position = counter(updates.shape, Strides(chunks.size()));
  const View partials = length > chunk ? empty(chunks, value) : position;
  position.strides[axis] = 1;

  const auto pass = [&](const Shape& shape, bool makes_partials) {
    Launch scatter(kScatter,
                   {{updates, Operand::Read},
                    {target, Operand::Write},
                    {kernel.indices, Operand::Read},
                    {order, Operand::Read},
                    {partials, Operand::Write},
                    {position, Operand::Read}},
                   updates.size());
    Strides along;
    for (size_t i = 0; i + 1 < scatter.operands.size(); ++i) {
      along.push_back(std::exchange(scatter.operands[i].strides[axis], 0));
    }
    Loop loop(shape, traversal_order(counter(shape, dense_strides(shape))), scatter.operands);
    scatter.add_operands(loop, 1);
    scatter.add_loop("kRank", loop);
    scatter.set_type("Element", type_name(target.dtype));
    scatter.set_type("Value", type_name(value));
    scatter.set_combine(combine_name(kernel.combine));
    for (int64_t stride : along) scatter.add({stride});
    scatter.add({length, target.shape[axis], chunk, makes_partials, fault_address()});
    scatter.blocks = ceil_div(loop.count(), kThreads);
    launch(scatter);
  };
  if (length > chunk) pass(chunks, true);
  pass(updates.shape, false);
}

}  // namespace frazil::tensor::cuda
