// Implements pooling.h: max pooling and its gradient as elementwise programs over strided views.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "kernel/max_pooling.h"
#include "ops/ops.h"
#include "ops/pooling.h"

namespace frazil::tensor {
namespace {

// A position in the window, and where the elements that it reads start.
struct Tap {
  int64_t position;
  Shape starts;
};

// A slice of the output, each element of which has the same taps inside the source.
struct Region {
  Shape starts, shape;
  std::vector<Tap> taps;
};

// Along one axis: outputs first + j * (their step) for j below `count`, each of which reads
// source + j * (the source's step) for each of `sources`, by position.
struct Series {
  int64_t first, count;
  std::map<int64_t, int64_t> sources;
};

// Cuts a series wherever a tap enters or leaves a source of this extent.
void add_segments(std::vector<Series>& segments, const Series& series, int64_t step,
                  int64_t source_step, int64_t extent) {
  const auto reaching = [&](int64_t source, int64_t bound) {
    return std::clamp<int64_t>((bound - source + source_step - 1) / source_step, 0, series.count);
  };
  Shape cuts{0, series.count};
  for (const auto& [position, source] : series.sources) {
    cuts.insert(cuts.end(), {reaching(source, 0), reaching(source, extent)});
  }
  std::sort(cuts.begin(), cuts.end());
  for (size_t i = 1; i < cuts.size(); ++i) {
    const int64_t j = cuts[i - 1];
    if (j == cuts[i]) continue;
    segments.push_back({series.first + j * step, cuts[i] - j, {}});
    for (const auto& [position, source] : series.sources) {
      const int64_t start = source + j * source_step;
      if (start >= 0 && start < extent) segments.back().sources[position] = start;
    }
  }
}

// Every combination of one segment from each pooled axis. segments_of takes the axis's number in
// the window, and in the array.
template <class Segments>
std::vector<Region> regions_of(const Pooling& pooling, const Shape& shape, Segments segments_of) {
  const Shape origin(shape.size(), 0);
  std::vector<Region> regions{{origin, shape, {{0, origin}}}};
  for (int i = 0, axis = shape.size() - pooling.count(); i < pooling.count(); ++i, ++axis) {
    std::vector<Region> finer;
    for (const Series& segment : segments_of(i, axis)) {
      for (const Region& region : regions) {
        finer.push_back({with_extent(region.starts, axis, segment.first),
                         with_extent(region.shape, axis, segment.count),
                         {}});
        for (const Tap& tap : region.taps) {
          for (const auto& [position, start] : segment.sources) {
            finer.back().taps.push_back(
                {tap.position * pooling.size[i] + position, with_extent(tap.starts, axis, start)});
          }
        }
      }
    }
    regions = std::move(finer);
  }
  return regions;
}

Shape steps_of(const Pooling& pooling, const View& view) {
  return joined(Shape(view.rank() - pooling.count(), 1), pooling.stride);
}

struct Writer {
  int add(Instruction::Code code, DType dtype, int a, Op op = {}, int b = 0, int c = 0) {
    program.code.push_back({code, op, dtype, {a, b, c}});
    return static_cast<int>(program.code.size()) - 1;
  }
  DType dtype_of(int value) const { return program.code[value].dtype; }
  int as(DType dtype, int value) {
    return dtype == dtype_of(value) ? value : add(Instruction::Cast, dtype, value);
  }
  int load(int input, DType dtype) {
    return as(compute_type(dtype), add(Instruction::Load, dtype, input));
  }
  int constant(int64_t value, DType dtype) {
    program.constants.push_back({value, static_cast<double>(value)});
    return add(Instruction::Constant, dtype, static_cast<int>(program.constants.size()) - 1);
  }
  int apply(Op op, int a, int b, int c = 0) {
    const bool compares = info_of(op).result == Result::Bool;
    return add(Instruction::Apply, compares ? DType::Bool : dtype_of(b), a, op, b, c);
  }

  Program program;
};

Program maximum_of(const std::vector<Tap>& taps, DType dtype, bool chooses) {
  Writer w;
  std::vector<int> values;
  for (size_t i = 0; i < taps.size(); ++i) values.push_back(w.load(i, dtype));
  int best = values[0];
  for (size_t i = 1; i < taps.size(); ++i) best = w.apply(Op::Maximum, best, values[i]);
  w.program.results = {w.as(dtype, best)};
  if (!chooses) return w.program;
  int choice = w.constant(taps.back().position, DType::Int32);
  for (size_t i = taps.size() - 1; i-- > 0;) {
    const int is_nan = w.apply(Op::NotEqual, values[i], values[i]);
    const int wins = w.apply(Op::Or, w.apply(Op::Equal, values[i], best), is_nan);
    choice = w.apply(Op::Where, wins, w.constant(taps[i].position, DType::Int32), choice);
  }
  w.program.results.push_back(w.as(DType::UInt8, choice));
  return w.program;
}

// Its inputs are a gradient and a choice for each tap.
Program sum_of_chosen(const std::vector<Tap>& taps, DType dtype) {
  Writer w;
  const int zero = w.constant(0, compute_type(dtype));
  int total = zero;
  for (size_t i = 0; i < taps.size(); ++i) {
    const int g = w.load(2 * i, dtype), choice = w.load(2 * i + 1, DType::UInt8);
    const int chosen = w.apply(Op::Equal, choice, w.constant(taps[i].position, DType::UInt8));
    const int term = w.apply(Op::Where, chosen, g, zero);
    total = i == 0 ? term : w.apply(Op::Add, total, term);
  }
  w.program.results = {w.as(dtype, total)};
  return w.program;
}

// Offers a region to a back end that has a kernel of its own. `steps` are the source's.
bool try_pool(Backend& backend, PoolingRegion kernel, const Region& region, const Shape& steps) {
  auto* pools = dynamic_cast<PoolsMaxima*>(&backend);
  if (!pools) return false;
  const auto offset_of = [](const Tap& tap, const View& view) {
    return std::inner_product(tap.starts.begin(), tap.starts.end(), view.strides.begin(),
                              int64_t{0});
  };
  for (const Tap& tap : region.taps) {
    kernel.positions.push_back(tap.position);
    kernel.offsets.push_back(offset_of(tap, kernel.source));
    kernel.choice_offsets.push_back(offset_of(tap, kernel.choices));
  }
  kernel.source = sliced(kernel.source, Shape(steps.size(), 0), steps, region.shape);
  kernel.choices.shape = region.shape;
  return pools->try_pool(kernel);
}

}  // namespace

void run_max_pool(Backend& backend, const Pooling& pooling, const View& x, const View& y,
                  const View* choices) {
  std::vector<Region> regions = regions_of(pooling, y.shape, [&](int i, int axis) {
    Series all{0, y.shape[axis], {}};
    for (int64_t k = 0; k < pooling.size[i]; ++k) {
      all.sources[k] = k * pooling.dilation[i] - pooling.before[i];
    }
    std::vector<Series> segments;
    add_segments(segments, all, 1, pooling.stride[i], x.shape[axis]);
    return segments;
  });
  const Shape ones(y.rank(), 1), steps = steps_of(pooling, x);
  std::vector<Program> programs;
  programs.reserve(regions.size());  // The maps refer to them.
  std::vector<Map> maps;
  for (Region& region : regions) {
    std::vector<View> inputs, outputs{sliced(y, region.starts, ones, region.shape)};
    if (choices) outputs.push_back(sliced(*choices, region.starts, ones, region.shape));
    if (region.taps.empty()) {
      backend.fill(outputs[0], {0, -HUGE_VAL});
      if (choices) backend.fill(outputs[1], {});
      continue;
    }
    if (choices &&
        try_pool(backend, {PoolingRegion::Forward, x, outputs[1], outputs[0]}, region, steps))
      continue;
    // Reading a tap twice changes nothing, and lets the borders share the code of the middle.
    region.taps.resize(pooling.positions(), Tap(region.taps.back()));
    for (const Tap& tap : region.taps) inputs.push_back(sliced(x, tap.starts, steps, region.shape));
    programs.push_back(maximum_of(region.taps, x.dtype, choices));
    maps.push_back({programs.back(), std::move(inputs), std::move(outputs)});
  }
  if (!maps.empty()) backend.run_together(maps);
}

void run_max_pool_gradient(Backend& backend, const Pooling& pooling, const View& g,
                           const View& choices, const View& dx) {
  // Elements a stride apart lie at the same positions of neighbouring windows.
  const std::vector<Region> regions = regions_of(pooling, dx.shape, [&](int i, int axis) {
    const int64_t stride = pooling.stride[i], extent = dx.shape[axis];
    std::vector<Series> segments;
    for (int64_t first = 0; first < std::min(stride, extent); ++first) {
      Series phase{first, (extent - first + stride - 1) / stride, {}};
      for (int64_t k = 0; k < pooling.size[i]; ++k) {
        const int64_t start = first + pooling.before[i] - k * pooling.dilation[i];
        if (start % stride == 0) phase.sources[k] = start / stride;
      }
      add_segments(segments, phase, stride, 1, g.shape[axis]);
    }
    return segments;
  });
  const Shape ones(dx.rank(), 1), steps = steps_of(pooling, dx);
  std::vector<Program> programs;
  programs.reserve(regions.size());  // The maps refer to them.
  std::map<size_t, std::vector<Map>> by_taps;
  for (const Region& region : regions) {
    const View output = sliced(dx, region.starts, steps, region.shape);
    if (try_pool(backend, {PoolingRegion::Gradient, g, choices, output}, region, ones)) continue;
    std::vector<View> inputs;
    for (const Tap& tap : region.taps) {
      for (const View* view : {&g, &choices}) {
        inputs.push_back(sliced(*view, tap.starts, ones, region.shape));
      }
    }
    programs.push_back(sum_of_chosen(region.taps, g.dtype));
    by_taps[region.taps.size()].push_back({programs.back(), std::move(inputs), {output}});
  }
  for (const auto& [taps, maps] : by_taps) backend.run_together(maps);
}

}  // namespace frazil::tensor
