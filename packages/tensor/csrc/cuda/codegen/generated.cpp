// Plans the launches of scans, sorts, searches, gathers and scatters.
#include "cuda/codegen/generated.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kLargeSort = 1 << 19;

Axes without(Axes axes, int axis) {
  axes.erase(std::find(axes.begin(), axes.end(), axis));
  return axes;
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

View everywhere(const View& flag, const Shape& shape) {
  return {flag.buffer, flag.offset, shape, Strides(shape.size()), flag.dtype};
}

// What gather.cuh and restore.cuh share. The operands start with the output, indices and source.
Launch plan_lookup(const KernelTemplate& form, const Gather& kernel,
                   std::vector<Operand> operands) {
  const View &source = kernel.source, &output = kernel.output;
  const int axis = kernel.axis, bytes = size_of(source.dtype);
  Launch lookup(form, std::move(operands), output.size());
  Operand& table = lookup.operands[2];
  table.strides[axis] = 0;
  if (source.strides[axis] * bytes % 16 != 0) table.vector_bytes = 0;
  Loop loop(output.shape, traversal_order(output), lookup.operands);
  const int width = lookup.width_for(loop, loop.strides[1].back() == 0 ? kMaxWidth : 1);
  lookup.add_operands(loop, width);
  lookup.add_loop("Elements", loop);
  // Elements are only moved, so all dtypes of one size share a kernel.
  lookup.set_type("Element",
                  type_name(bytes == 16 ? DType::Complex128 : integer_type(kUnsigned, bytes)));
  lookup.add({source.shape[axis], source.strides[axis]});
  lookup.blocks = ceil_div(loop.count(), kThreads * width);
  return lookup;
}

}  // namespace

View counter(const Shape& shape, Strides strides) {
  return {nullptr, 0, shape, std::move(strides), DType::Int64};
}

Axes leading_order(const Shape& shape, const std::vector<View>& inputs,
                   const std::vector<View>& outputs) {
  const View* leader = nullptr;
  int64_t most = 0;
  for (const std::vector<View>* views : {&inputs, &outputs}) {
    for (const View& view : *views) {
      const int64_t count = unrepeated(view, view.rank()).size();
      if (!view.buffer || count == 1 || count * size_of(view.dtype) <= most) continue;
      most = count * size_of(view.dtype);
      leader = &view;
    }
  }
  return traversal_order(leader ? *leader : counter(shape, dense_strides(shape)));
}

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

void GeneratedKernels::run(const Scan& kernel) {
  constexpr int kItems = 4;
  const View &input = kernel.input, &output = kernel.output;
  const int axis = kernel.axis;
  const DType value = compute_type(input.dtype);
  const Axes order = traversal_order(input);
  Launch scan(kScan, {{input, Operand::Read}, {output, Operand::Write}}, input.size());
  Loop lines(input.shape, without(order, axis), scan.operands);
  scan.add_operands(lines, 1);
  scan.add_loop("Lines", lines);
  scan.set("kItems", kItems);
  scan.set_type("Element", type_name(input.dtype));
  scan.set_type("Value", type_name(value));
  scan.set_combine(kernel.reduction == Reduction::Sum ? "Sum" : "Prod");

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
  const View &input = kernel.input, &output = kernel.output;
  const int axis = kernel.axis;
  const int64_t length = input.shape[axis];
  const bool long_keys = size_of(input.dtype) == 8;
  Launch sort(kSort, {{input, Operand::Read}, {output, Operand::Write}}, input.size());
  Loop lines(input.shape, without(traversal_order(input), axis), sort.operands);
  sort.add_operands(lines, 1);
  sort.add_loop("Lines", lines);
  sort.set_type("Element", type_name(input.dtype));
  sort.set_type("Key", long_keys ? "u64" : "unsigned");
  // Large tiles need fewer merges, and small ones spread little work over more processors.
  const int items = input.size() >= kLargeSort && !long_keys && !sort.wide ? 16 : 8;
  const int64_t tile = items * kThreads;
  sort.set("kItems", items);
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
  const int64_t run = next_power_of_two(std::min(length, tile));
  pass(ceil_div(lines.count(), tile / run) * ceil_div(length, tile), run, length <= tile);
  for (int64_t merged = tile; merged < length; merged *= 2) {
    pass(lines.count() * ceil_div(length, tile), merged, 2 * merged >= length);
  }
}

bool GeneratedKernels::try_run(Search& kernel) {
  const View &values = kernel.values, &table = kernel.table;
  allocate(kernel.output);
  Launch search(
      kSearch,
      {{kernel.output, Operand::Write},
       {values, Operand::Read},
       {everywhere(table, values.shape), Operand::Read}},
      std::max(values.size(), table.size() * std::max<int64_t>(1, std::abs(table.strides[0]))));
  const Loop loop(values.shape, traversal_order(kernel.output), search.operands);
  search.add_operands(loop, 1);
  search.add_loop("Elements", loop);
  search.set_type("Element", type_name(values.dtype));
  search.set_type("Value", type_name(compute_type(values.dtype)));
  search.add({table.size(), table.strides[0], kernel.right});
  search.blocks = ceil_div(loop.count(), kThreads);
  launch(search);
  return true;
}

void GeneratedKernels::run(const Gather& kernel) {
  Launch gather = plan_lookup(kGather, kernel,
                              {{kernel.output, Operand::Write},
                               {kernel.indices, Operand::Read},
                               {kernel.source, Operand::Read}});
  // Bytes of 0xff make a NaN of every float.
  gather.add({is_kind(kernel.source.dtype, kInexact) ? 0xff : 0, fault_address_});
  gather.checks_indices = true;
  launch(gather);
}

void GeneratedKernels::restore(const Gather& kernel, const View& flag) {
  launch(plan_lookup(kRestore, kernel,
                     {{kernel.output, Operand::Read},
                      {kernel.indices, Operand::Read},
                      {kernel.source, Operand::Write},
                      {everywhere(flag, kernel.output.shape), Operand::Read}}));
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

void GeneratedKernels::tally(const Scatter& kernel) {
  constexpr int64_t kLocalBytes = 32 << 10, kEach = 8;
  const View &updates = kernel.updates, &target = kernel.target;
  const Shape& shape = updates.shape;
  const int bytes = size_of(target.dtype);
  const View skip =
      kernel.skip.buffer ? everywhere(kernel.skip, shape) : counter(shape, Strides(shape.size()));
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

void GeneratedKernels::run(const Scatter& kernel) {
  const View &updates = kernel.updates, &target = kernel.target;
  if (kernel.combine == Combine::Add && is_kind(target.dtype, kInteger) &&
      size_of(target.dtype) >= 4) {
    return tally(kernel);
  }
  const int axis = kernel.axis;
  const int64_t length = updates.shape[axis];
  const int64_t chunk = next_power_of_two(std::max<int64_t>(64, std::sqrt(length)));
  const DType value = compute_type(target.dtype);
  const View order = sorting_order(kernel);
  Shape chunks = updates.shape;
  chunks[axis] = ceil_div(length, chunk);
  View position = counter(updates.shape, Strides(chunks.size()));
  const View partials = length > chunk ? empty(chunks, value) : position;
  const View skip = kernel.skip.buffer ? everywhere(kernel.skip, updates.shape) : position;
  position.strides[axis] = 1;

  const auto pass = [&](const Shape& shape, bool makes_partials) {
    Launch scatter(kScatter,
                   {{updates, Operand::Read},
                    {target, Operand::Write},
                    {kernel.indices, Operand::Read},
                    {order, Operand::Read},
                    {partials, Operand::Write},
                    {position, Operand::Read},
                    {skip, Operand::Read}},
                   updates.size());
    Strides along;
    for (size_t i = 0; i + 2 < scatter.operands.size(); ++i) {
      Operand& operand = scatter.operands[i];
      along.push_back(std::exchange(operand.strides[axis], 0));
      if (along.back() * operand.vector_bytes % 16 != 0) operand.vector_bytes = 0;
    }
    Loop loop(shape, traversal_order(counter(shape, dense_strides(shape))), scatter.operands);
    const bool lanes_agree = loop.strides[2].back() == 0 && loop.strides[5].back() == 0;
    const int width = scatter.width_for(loop, lanes_agree ? kMaxWidth : 1);
    scatter.add_operands(loop, width);
    scatter.add_loop("Elements", loop);
    scatter.set_type("Element", type_name(target.dtype));
    scatter.set_type("Value", type_name(value));
    scatter.set_combine(combine_name(kernel.combine));
    scatter.set("kMaySkip", skip.buffer != nullptr);
    for (int64_t stride : along) scatter.add({stride});
    scatter.add(
        {length, target.shape[axis], __builtin_ctzll(chunk), makes_partials, fault_address_});
    scatter.checks_indices = true;
    scatter.blocks = ceil_div(loop.count(), kThreads * width);
    launch(scatter);
  };
  if (length > chunk) pass(chunks, true);
  pass(updates.shape, false);
}

}  // namespace frazil::tensor::cuda
