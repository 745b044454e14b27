// Plans the launches of one-pass reductions (device/sweep.cuh), and chooses the template for each
// kernel that reduces.
#include <algorithm>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/generated_lines.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kSweepBytes = 96;       // that a thread loads before it computes
constexpr int64_t kSweepCode = 768;       // instructions after unrolling, which NVRTC pays for
constexpr int64_t kHeldRegisters = 64;    // for what a thread keeps for its lines
constexpr int64_t kReducingColumns = 32;  // pieces side by side in a block that reduces
constexpr int64_t kSectorBytes = 32;

// Whether a thread computes anything from the inputs of its lines before it starts to step.
bool has_prologue(const Program& program, uint64_t stepping) {
  std::vector<bool> steps;
  for (const Instruction& instruction : program.code) {
    const bool input =
        instruction.code == Instruction::Load || instruction.code == Instruction::Index;
    bool moves = input && (stepping >> instruction.args[0] & 1);
    for (int k = 0; k < instruction.arity(); ++k) moves = moves || steps[instruction.args[k]];
    if (!moves && instruction.code == Instruction::Apply) return true;
    steps.push_back(moves);
  }
  return false;
}

// The instructions that do not wait for a reduction.
int64_t code_in_loop(const Program& program) {
  const std::vector<int> levels = levels_of(program);
  return std::count(levels.begin(), levels.end(), 0);
}

// The widest power of two up to `most` that leaves few threads without a column.
int64_t tile_for(int64_t pieces, int64_t most) {
  int64_t tile = std::min(most, next_power_of_two(pieces));
  while (tile > 8 && ceil_div(pieces, tile) * tile * 8 > pieces * 9) tile /= 2;
  return tile;
}

}  // namespace

int64_t state_words(const Program& program, bool wide) {
  int64_t words = 0, reductions = 0;
  bool doubles = false;
  for (const Instruction& instruction : program.code) {
    if (instruction.code != Instruction::Reduce) continue;
    const int64_t value = ceil_div(size_of(program.code[instruction.args[0]].dtype), 4);
    const Reduction reduction = instruction.reduction;
    if (reduction == Reduction::ArgMax || reduction == Reduction::ArgMin) {
      words += wide ? 4 : 2 * value;
    } else {
      words += reduction == Reduction::Spread ? 4 * value : value;
    }
    doubles |= value > 1;
    ++reductions;
  }
  return words + (doubles ? reductions - 1 : 0);
}

Lines::Lines(const KernelTemplate& form, const Fused& kernel)
    : Lines(form, kernel, leading_order(kernel.shape, kernel.inputs, kernel.outputs)) {}

Lines::Lines(const KernelTemplate& form, const Fused& kernel, const Axes& order)
    : launch(form, operands_of(kernel.inputs, kernel.outputs), element_count(kernel.shape)),
      lines(kernel.shape, among(order, kernel.axes, false), launch.operands),
      steps(kernel.shape, among(order, kernel.axes, true), launch.operands),
      columns(!std::binary_search(kernel.axes.begin(), kernel.axes.end(), order.back())),
      staging{kernel.extents} {
  for (size_t i = 0; i < kernel.inputs.size(); ++i)
    staging.stepping |= uint64_t{steps.moves(i)} << i;
}

Axes Lines::among(Axes order, const Axes& axes, bool wanted) {
  const auto is_other = [&](int axis) {
    return std::binary_search(axes.begin(), axes.end(), axis) != wanted;
  };
  order.erase(std::remove_if(order.begin(), order.end(), is_other), order.end());
  return order;
}

void Lines::add_arguments(const Program& program, int width, bool along_lines, int anchor) {
  launch.add_operands(along_lines ? lines : steps, width, along_lines ? &steps : &lines, anchor);
  launch.add_loop("Lines", lines);
  launch.add_loop("Steps", steps);
  launch.add_program(program, staging);
}

bool GeneratedKernels::try_sweep(const Fused& kernel) {
  Lines plan(kSweep, kernel);
  Launch& sweep = plan.launch;
  const Loop &lines = plan.lines, &steps = plan.steps;
  const bool columns = plan.columns, reduces = count_of(kernel, Fused::Row) != 0;
  const int64_t state = state_words(kernel.program, sweep.wide);

  // Registers decide the width and the unrolling: some are held for each lane, and the rest loaded.
  int64_t held = state, bytes = 0;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    const int size = sweep.operands[i].vector_bytes;
    if (steps.moves(i)) {
      bytes += size;
    } else if (columns && lines.strides[i].back() != 0) {
      held += ceil_div(size, 4);
    }
  }
  int width = columns ? sweep.width_for(lines, kMaxWidth, &steps)
                      : sweep.width_for(steps, kMaxWidth, &lines);
  // Four lanes still make efficient accesses, so eight must be cheap.
  if (width * held > kHeldRegisters / 2) width = std::min(width, 4);
  while (width > 1 && (width * held > kHeldRegisters || width * state > kExchangeWords)) width /= 2;
  const int64_t code = kernel.program.code.size() * width;
  // Column sums leave room for too few threads to hide the wait for memory, so each loads ahead.
  const bool ahead = reduces && columns && !sweep.small;
  // Statistics of 16-bit values take small pieces, and most of their code and some of their inputs
  // serve only after the loop. They need a longer loop, and fit in fewer registers than it seems.
  const bool statistics = ahead && width == 4 && bytes == 2;
  const int64_t unrolled = statistics ? code_in_loop(kernel.program) * width : code;
  int64_t unroll =
      std::min(kSweepBytes / std::max<int64_t>(width * bytes, 1), kSweepCode / unrolled);
  const int64_t pace = columns ? 1 : width, pieces = steps.count() / pace;
  // Rows that no vector divides are read an element at a time, and need more loads in flight.
  const int64_t deepest = !reduces ? 4 : !columns && width == 1 && pieces >= 512 ? 8 : 6;
  unroll = sweep.small ? (code <= 48 ? 4 : 1) : std::clamp<int64_t>(unroll, 1, deepest);
  if (pieces < 4 * unroll && unroll > 4) unroll = 4;
  const int64_t loaded = (ahead ? 2 : 1) * unroll * ceil_div(width * bytes, 4);
  const int64_t registers = 28 + width * held + loaded + code / 16;
  const int64_t for_three = statistics ? 96 : 80;
  int64_t resident = registers <= 64 ? 4 : registers <= for_three ? 3 : registers <= 144 ? 2 : 1;
  if (sweep.small) resident = 1;
  plan.add_arguments(kernel.program, width, columns);
  sweep.set("kColumns", columns);
  sweep.set("kUnroll", unroll);
  sweep.set("kLoadsAhead", ahead);
  sweep.set("kResident", resident);

  const int64_t abreast = lines.count() / (width / pace), room = hardware_.processors * resident;
  const int64_t one_round =
      next_power_of_two(std::min<int64_t>(kThreads, ceil_div(pieces, unroll)));
  int64_t team = one_round;
  // Where rows are many, smaller teams spend less of their time on merging.
  while (!columns && reduces && team > 32 && lines.count() * team >= 4 * 32 * hardware_.warps() &&
         pieces * 8 <= team * kLongestChain) {
    team /= 2;
  }
  if (columns) {
    team = std::min(team, kThreads / tile_for(abreast, reduces ? kReducingColumns : kThreads));
    // Where a narrower tile gets through its lines in a few rounds, no second launch is needed.
    const int64_t narrowest = std::max<int64_t>(kSectorBytes / (width * 4), 2);
    const int64_t most = kThreads / std::min(narrowest, next_power_of_two(abreast));
    if (reduces && pieces <= 4 * unroll * most) {
      while (team < std::min(most, one_round) && ceil_div(abreast, kThreads / team) * 2 <= room) {
        team *= 2;
      }
    }
  }
  const int64_t tiles = ceil_div(pieces, team * unroll);
  sweep.blocks = ceil_div(abreast, kThreads / team);
  if (!reduces) {
    // Many short blocks even out the processors' speeds, which one wave of long ones cannot.
    sweep.splits = ceil_div(tiles, has_prologue(kernel.program, plan.staging.stepping) ? 4 : 1);
  } else if (tiles > 4) {
    const int64_t to_fill = std::clamp<int64_t>(room / sweep.blocks, 1, tiles);
    sweep.splits = to_fill * ceil_div(tiles * unroll, to_fill * kLongestChain);
    // One wave that leaves many processors idle is worse than several waves.
    if (sweep.blocks * to_fill * 8 < room * 7 && sweep.splits < tiles / 8) sweep.splits *= 4;
  }
  sweep.splits = std::min({sweep.splits, tiles, kMaxSplits});

  const int64_t parts = reduces ? sweep.splits : 1;
  View partials;
  if (parts > 1)
    partials = empty({parts, lines.count(), std::max<int64_t>(state, 1)}, DType::Int32);
  Launch merge = sweep;
  sweep.add({team, tiles, address_of(partials), 0});
  launch(sweep);
  if (parts == 1) return true;
  const int64_t helpers = next_power_of_two(std::min<int64_t>(kThreads, ceil_div(parts, 4)));
  merge.blocks = ceil_div(lines.count(), kThreads / helpers);
  merge.splits = 1;
  merge.add({helpers, 0, address_of(partials), parts});
  launch(merge);
  return true;
}

void GeneratedKernels::run(const Reduce& kernel) {
  const Shape& shape = kernel.shape;
  View position = counter(shape, Strides(shape.size()));
  View output{kernel.output.buffer, kernel.output.offset, shape, position.strides,
              kernel.output.dtype};
  int64_t length = 1;
  for (int axis = position.rank() - 1, kept = kernel.output.rank(); axis >= 0; --axis) {
    if (std::binary_search(kernel.axes.begin(), kernel.axes.end(), axis)) {
      position.strides[axis] = length;
      length *= shape[axis];
    } else {
      output.strides[axis] = kernel.output.strides[--kept];
    }
  }
  ProgramWriter writer{kernel.program};
  writer.program.results = {
      writer.reduce(kernel.reduction, output.dtype, kernel.program.results[0])};
  Fused fused{writer.program, shape, kernel.axes, kernel.inputs, {output}, {Fused::Row}};
  if (kernel.reduction == Reduction::ArgMax || kernel.reduction == Reduction::ArgMin) {
    writer.program.code.back().args[1] = fused.inputs.size();
    fused.inputs.push_back(position);
  }
  try_sweep(fused);  // One reduction always fits.
}

void GeneratedKernels::sum_parts(const View& parts, const Axes& axes, const View& total) {
  ProgramWriter writer;
  const int sum = writer.reduce(Reduction::Sum, DType::Float32, writer.load(0, DType::Float32));
  writer.program.results = {writer.cast(sum, total.dtype)};
  try_sweep(
      {writer.program, parts.shape, axes, {parts}, {repeated(total, parts.shape)}, {Fused::Row}});
}

bool GeneratedKernels::try_run(const Fused& given) {
  if (state_words(given.program, false) > kExchangeWords) return false;
  Fused kernel = given;
  for (View& output : kernel.outputs) output = repeated(output, kernel.shape);
  const std::vector<int> levels = levels_of(kernel.program);
  bool one_sweep = count_of(kernel, Fused::Across) == 0;
  for (size_t i = 0; i < kernel.outputs.size(); ++i) {
    one_sweep &= levels[kernel.program.results[i]] <= (kernel.extents[i] == Fused::Row);
  }
  // In rows of one element an input could serve a Row output after a Full one has overwritten it.
  const bool single = std::all_of(kernel.axes.begin(), kernel.axes.end(),
                                  [&](int axis) { return kernel.shape[axis] == 1; });
  return one_sweep && !single ? try_sweep(kernel) : try_any_rows(kernel);
}

}  // namespace frazil::tensor::cuda
