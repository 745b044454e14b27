// Plans the launches of elementwise kernels (device/map.cuh), alone or several in a batch.
#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <numeric>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kMapBytes = 32;       // that a thread loads before it computes
constexpr int64_t kMapCode = 768;       // instructions after unrolling, which NVRTC pays for
constexpr int64_t kLargeMap = 1 << 20;  // elements, from which a second launch costs little
constexpr int64_t kLongRow = 256;
constexpr int64_t kTileLength = 32;  // along the outputs' fastest axis
constexpr int64_t kTileHeight = 64;  // along a transposed input's
// Each entry of a batch is in the kernel's argument, whose size is fixed at compile time.
constexpr int64_t kFewWords = 256, kManyWords = 2000;

// The same map over the axes of its loop, which are in the order of its first output.
Map simplified(const Map& kernel) {
  const View& first = kernel.outputs.front();
  const Loop loop(first.shape, traversal_order(first), operands_of(kernel.inputs, kernel.outputs));
  Map simple = kernel;
  auto strides = loop.strides.begin();
  for (std::vector<View>* views : {&simple.inputs, &simple.outputs}) {
    for (View& view : *views) view = {view.buffer, view.offset, loop.shape, *strides++, view.dtype};
  }
  return simple;
}

template <class Change>
Map with_views(Map kernel, Change change) {
  for (View& view : kernel.inputs) change(view);
  for (View& view : kernel.outputs) change(view);
  return kernel;
}

// Of a simplified map: the axis along which a large operand is dense when it is not so along the
// last, or -1. The last must have `shortest` elements.
int crossing_axis(const Map& kernel, int64_t shortest = kTileLength) {
  const Shape& shape = kernel.outputs.front().shape;
  const int last = int(shape.size()) - 1;
  if (last == 0 || shape[last] < shortest || element_count(shape) < 1 << 16) return -1;
  for (const std::vector<View>* views : {&kernel.inputs, &kernel.outputs}) {
    for (const View& view : *views) {
      if (!view.buffer || std::abs(view.strides[last]) <= 2) continue;
      for (int axis = 0; axis < last; ++axis) {
        if (std::abs(view.strides[axis]) == 1) return axis;
      }
    }
  }
  return -1;
}

// A map that transposes goes tile by tile, so that the rest of each sector that one thread fetches
// is used by its block. Only where the tiles fit exactly.
Map tiled(const Map& kernel) {
  const int axis = crossing_axis(kernel);
  const Shape& shape = kernel.outputs.front().shape;
  if (axis < 0) return kernel;
  const int64_t height = std::min(shape[axis], kTileHeight);
  const int64_t length = shape.back() < 2 * kTileLength ? shape.back() : kTileLength;
  if (shape[axis] % height != 0 || shape.back() % length != 0) return kernel;
  return with_views(kernel, [&](View& view) {
    const int last = view.rank() - 1;
    view.shape.insert(view.shape.end(), {height, length});
    view.strides.insert(view.strides.end(), {view.strides[axis], view.strides[last]});
    view.shape[axis] /= height;
    view.strides[axis] *= height;
    view.shape[last] /= length;
    view.strides[last] *= length;
  });
}

// Whether a simplified map is large, and has long rows that vector accesses do not divide.
bool has_ragged_rows(const Map& kernel) {
  const Shape& shape = kernel.outputs.front().shape;
  return shape.size() > 1 && element_count(shape) >= kLargeMap && shape.back() >= kLongRow &&
         shape.back() % kMaxWidth != 0;
}

// Whether several inputs of a simplified map vary only along its last axis.
bool has_channels(const Map& kernel) {
  const Shape& shape = kernel.outputs.front().shape;
  const auto is_per_channel = [](const View& view) {
    return view.strides.back() != 0 && unrepeated(view, view.rank()).size() == view.shape.back();
  };
  return element_count(shape) / shape.back() >= 256 && shape.back() >= 8 &&
         std::count_if(kernel.inputs.begin(), kernel.inputs.end(), is_per_channel) >= 2;
}

// All but the table of a batch. Entries of one must not differ by their sizes alone.
Launch plan(const Map& simple, bool batched, int widest = kMaxWidth) {
  const Map kernel = tiled(simple);
  const View& first = kernel.outputs.front();
  Launch map(kMap, operands_of(kernel.inputs, kernel.outputs), first.size());
  map.small &= !batched;
  Axes axes(first.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const Loop loop(first.shape, axes, map.operands);
  const bool flat = loop.shape.size() == 1;
  const int width = map.width_for(loop, widest, nullptr, flat);
  map.add_operands(loop, width);
  // Each lane of an unaligned piece is stored by itself, and a warp would write every sector in
  // parts.
  if (map.access.find('u', kernel.inputs.size()) != std::string::npos)
    return plan(simple, batched, 1);
  map.add_loop("Elements", loop, batched && !flat ? 4 : 1);

  Staging staging{{kernel.outputs.size(), Fused::Full}};
  int64_t bytes = 0;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    if (!map.small && !loop.moves(i)) continue;
    staging.stepping |= uint64_t{1} << i;
    bytes += width * map.operands[i].vector_bytes;
  }
  map.add_program(kernel.program, std::move(staging));
  const int64_t code = kernel.program.code.size() * width;
  int64_t unroll = std::min({ceil_div(kMapBytes, std::max<int64_t>(bytes, 8)), kMapCode / code});
  if (unroll == 0 || (!batched && loop.count() < kLargeMap)) unroll = 1;
  map.set("kUnroll", unroll);
  map.set("kRagged", flat && width > 1 && (batched || loop.count() % width != 0));
  map.blocks = ceil_div(loop.count(), unroll * kThreads * width);
  return map;
}

// Launches with equal keys as one, of `capacity` entries.
Launch joined(const Launch* entries, size_t count, size_t capacity) {
  Launch batch = entries[0];
  batch.set("kBatch", capacity);
  batch.arguments.assign(capacity, std::numeric_limits<int>::max());
  batch.operands.clear();
  batch.constant_words.clear();
  batch.blocks = batch.elements = 0;
  for (size_t i = 0; i < count; ++i) {
    const Launch& entry = entries[i];
    const size_t start = batch.arguments.size();
    batch.arguments[i] = batch.blocks;
    batch.blocks += entry.blocks;
    batch.elements += entry.elements;
    batch.operands.insert(batch.operands.end(), entry.operands.begin(), entry.operands.end());
    batch.arguments.insert(batch.arguments.end(), entry.arguments.begin(), entry.arguments.end());
    for (const auto& [begin, end] : entry.constant_words) {
      batch.constant_words.emplace_back(start + begin, start + end);
    }
  }
  batch.arguments.resize(capacity * (1 + entries[0].arguments.size()));
  return batch;
}

}  // namespace

// Takes a simplified map that only copies, or converts, into another memory order.
bool GeneratedKernels::try_transpose(const Map& kernel) {
  constexpr int64_t kSide = 64;
  const std::vector<Instruction>& code = kernel.program.code;
  const bool copies = kernel.outputs.size() == 1 && code.size() <= 2 &&
                      kernel.program.results[0] + 1 == int(code.size()) &&
                      code[0].code == Instruction::Load &&
                      (code.size() == 1 || code[1].code == Instruction::Cast);
  const int axis = copies ? crossing_axis(kernel, kSide / 4) : -1;
  if (axis < 0) return false;
  const View &input = kernel.inputs[code[0].args[0]], &output = kernel.outputs[0];
  const int last = output.rank() - 1;
  if (input.strides[axis] != 1 || output.strides[last] != 1 || output.shape[axis] < kSide / 4 ||
      size_of(output.dtype) > 8)
    return false;
  Launch transpose(kTranspose, operands_of({input}, {output}), output.size());
  const Loop batch(output.shape, without(without(traversal_order(output), axis), last),
                   transpose.operands);
  transpose.add_operands(batch, 1);
  transpose.add_loop("Batch", batch);
  transpose.set_type("From", type_name(input.dtype));
  transpose.set_type("To", type_name(output.dtype));
  transpose.add(
      {output.shape[axis], output.shape[last], input.strides[last], output.strides[axis]});
  transpose.blocks =
      batch.count() * ceil_div(output.shape[axis], kSide) * ceil_div(output.shape[last], kSide);
  launch(transpose);
  return true;
}

void GeneratedKernels::run(const Map& given) {
  const Map kernel = simplified(given);
  if (try_transpose(kernel)) return;
  const Shape& shape = kernel.outputs.front().shape;
  const int last = int(shape.size()) - 1;
  // What is left over from whole tiles or vectors is a map of its own.
  const auto run_in_two = [&](int axis, int64_t whole) {
    run(with_views(kernel, [&](View& view) { view.shape[axis] = whole; }));
    run(with_views(kernel, [&](View& view) {
      view.shape[axis] -= whole;
      view.offset += whole * view.strides[axis];
    }));
  };
  if (element_count(shape) >= kLargeMap) {
    if (const int crossing = crossing_axis(kernel); crossing >= 0) {
      for (const auto& cut : {std::pair{crossing, kTileHeight}, {last, kTileLength}}) {
        const int axis = cut.first;
        const int64_t rest = shape[axis] % cut.second, whole = shape[axis] - rest;
        if (rest == 0 || whole == 0 || (axis == last && whole == kTileLength)) continue;
        return run_in_two(axis, whole);
      }
    } else if (has_ragged_rows(kernel)) {
      return run_in_two(last, shape[last] - shape[last] % kMaxWidth);
    } else if (has_channels(kernel)) {
      Axes steps(last);
      std::iota(steps.begin(), steps.end(), 0);
      if (try_sweep({kernel.program, shape, steps, kernel.inputs, kernel.outputs,
                     std::vector(kernel.outputs.size(), Fused::Full)})) {
        return;
      }
    }
  }
  const Launch map = plan(kernel, false);
  launch(joined(&map, 1, 1));
}

void GeneratedKernels::run_together(const std::vector<Map>& kernels) {
  if (kernels.size() == 1) return run(kernels[0]);
  std::map<std::string, std::vector<Launch>> batches;
  for (const Map& kernel : kernels) {
    const Map simple = simplified(kernel);
    if (has_ragged_rows(simple)) {
      run(simple);
      continue;
    }
    Launch entry = plan(simple, true);
    batches[entry.key()].push_back(std::move(entry));
  }
  for (const auto& [key, entries] : batches) {
    const size_t words = 1 + entries[0].arguments.size();
    const size_t room = entries.size() * words <= kFewWords ? kFewWords : kManyWords;
    const size_t capacity = entries.size() == 1 ? 1 : std::max<size_t>(room / words, 1);
    for (size_t first = 0; first < entries.size(); first += capacity) {
      launch(joined(&entries[first], std::min(capacity, entries.size() - first), capacity));
    }
  }
}

}  // namespace frazil::tensor::cuda
