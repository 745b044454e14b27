// Plans the launches of scans, searches and gathers.
#include "cuda/codegen/generated.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

// Threads to a line, each with about four steps. Columns keep a warp's worth of lines side by side.
int64_t team_size(int64_t lines, int64_t steps, bool columns) {
  const int64_t most = kThreads / (columns ? next_power_of_two(std::min<int64_t>(lines, 32)) : 1);
  return next_power_of_two(std::min(most, ceil_div(steps, 4)));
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
  const int width = lookup.width_sharing(loop, {1});
  lookup.add_operands(loop, width);
  lookup.add_loop("Elements", loop);
  // Elements are only moved, so all dtypes of one size share a kernel.
  lookup.set_type("Element",
                  type_name(bytes == 16 ? DType::Complex128 : integer_type(kUnsigned, bytes)));
  lookup.add({source.shape[axis], source.strides[axis]});
  const int unroll = &form == &kGather ? lookup.unroll_for(width * bytes) : 1;
  lookup.set("kUnroll", unroll);
  lookup.blocks = ceil_div(loop.count(), kThreads * width * unroll);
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

View everywhere(const View& flag, const Shape& shape) {
  return {flag.buffer, flag.offset, shape, Strides(shape.size()), flag.dtype};
}

Axes without(Axes axes, int axis) {
  axes.erase(std::find(axes.begin(), axes.end(), axis));
  return axes;
}

View in_rows(Backend& backend, const View& view, int64_t reads) {
  const View own = unrepeated(view, view.rank());
  const bool across = own.shape.back() >= 8 && std::abs(own.strides.back()) > 2 &&
                      traversal_order(own).back() != own.rank() - 1;
  if (!across || own.size() < 1 << 20 || own.size() > 2 * reads) return view;
  return repeated(backend.dense(own), view.shape);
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

void GeneratedKernels::run(const Gather& given) {
  const int64_t reads = given.output.size();
  const Gather kernel{given.axis, in_rows(*this, given.source, reads),
                      in_rows(*this, given.indices, reads), given.output};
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

}  // namespace frazil::tensor::cuda
