// Plans the launches of kernels that use a row's reduction along that row, such as softmax and
// layer norm (device/rows.cuh and device/long_rows.cuh).
#include <algorithm>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/generated_lines.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

// The registers for a thread's share of a row. It has more if it keeps sums across rows, since
// each block's sums cost memory traffic.
constexpr int64_t kRowRegisters = 48, kSummingRegisters = 80;
constexpr int64_t kSummingThreads = 384;  // on a processor
constexpr int64_t kRowElements = 32;      // in a thread's share
constexpr int64_t kRowCode = 2048;        // instructions after unrolling, which NVRTC pays for
constexpr int64_t kMaxSteps = 16;
constexpr int64_t kRowBlock = 128, kMaxBlock = 1024;
constexpr int64_t kMaxSumBytes = 128;  // of a piece, which a block exchanges through shared memory
constexpr int64_t kLongestRow = 1 << 21;  // that one block can add up accurately

// Sizes come from a short list, so that few kernels serve all lengths: 2^k or 3 * 2^k.
int64_t rounded_up(int64_t n) {
  const int64_t power = next_power_of_two(n);
  return power >= 4 && n <= power / 4 * 3 ? power / 4 * 3 : power;
}

int64_t team_for(int64_t threads) {
  return threads <= 64 ? next_power_of_two(threads) : rounded_up(threads);
}

// A thread's loads would each fetch a sector for one element.
bool is_crosswise(const Lines& plan) {
  return plan.columns && plan.steps.count() > 32 && plan.launch.elements >= 1 << 20;
}

// The same of one large operand.
bool lies_across(const View& view, const Axes& axes) {
  const View own = unrepeated(view, view.rank());
  int64_t length = 1;
  for (int axis : axes) length *= own.shape[axis];
  return view.buffer && own.size() >= 1 << 20 && length > 32 &&
         !std::binary_search(axes.begin(), axes.end(), traversal_order(view).back());
}

int64_t bytes_of(const View& view) {
  return view.buffer ? unrepeated(view, view.rank()).size() * size_of(view.dtype) : 0;
}

// Whether transposing some operands moves fewer bytes than a pass for each reduction would.
bool repays_transposing(const Fused& kernel) {
  int64_t read = 0, crossed = 0, reductions = count_of(kernel, Fused::Across);
  for (const Instruction& instruction : kernel.program.code)
    reductions += instruction.code == Instruction::Reduce;
  // With only a result for each row, reductions that wait for the same ones share a pass.
  if (count_of(kernel, Fused::Row) == int64_t(kernel.outputs.size())) {
    const std::vector<int> levels = levels_of(kernel.program);
    reductions = *std::max_element(levels.begin(), levels.end());
  }
  for (const View& input : kernel.inputs) read += bytes_of(input);
  for (const std::vector<View>* views : {&kernel.inputs, &kernel.outputs}) {
    for (const View& view : *views) crossed += lies_across(view, kernel.axes) ? bytes_of(view) : 0;
  }
  return 2 * crossed < reductions * read || !Lines(kRows, kernel).columns;
}

}  // namespace

bool GeneratedKernels::try_any_rows(const Fused& given) {
  Fused kernel = given;
  if (repays_transposing(kernel)) {
    for (std::vector<View>* views : {&kernel.inputs, &kernel.outputs}) {
      for (View& view : *views) {
        if (!lies_across(view, kernel.axes)) continue;
        const View own = unrepeated(view, view.rank()), rows = empty(own.shape, own.dtype);
        if (views == &kernel.inputs) copy(own, rows);
        view = repeated(rows, kernel.shape);
      }
    }
  }
  if (!try_rows(kernel) && !try_long_rows(kernel)) return false;
  for (size_t i = 0; i < kernel.outputs.size(); ++i) {
    if (kernel.outputs[i].buffer != given.outputs[i].buffer)
      copy(kernel.outputs[i], given.outputs[i]);
  }
  return true;
}

bool GeneratedKernels::try_rows(const Fused& kernel) {
  Lines plan(kRows, kernel);
  if (is_crosswise(plan)) return false;
  const int64_t rows = plan.lines.count(), length = plan.steps.count();
  const bool small = plan.launch.small;

  // The bytes of registers that each element of a thread's share takes.
  int64_t loaded = 0, summed = 0;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    if (plan.steps.moves(i) && (rows == 1 || plan.lines.moves(i))) {
      loaded += plan.launch.operands[i].vector_bytes;
    } else if (rows > 1) {
      plan.staging.late |= uint64_t{1} << i;
    }
  }
  for (size_t i = 0; i < kernel.outputs.size(); ++i) {
    if (kernel.extents[i] == Fused::Across)
      summed += size_of(compute_type(kernel.outputs[i].dtype));
  }
  if (summed > kMaxSumBytes) return false;
  int width = plan.launch.width_for(plan.steps, kMaxWidth, &plan.lines);
  while (width > 1 && width * summed > kMaxSumBytes) width /= 2;
  const int64_t elements =
      std::min({4 * (summed ? kSummingRegisters : kRowRegisters) / (loaded + summed + 4),
                kRowElements, kRowCode / int64_t(kernel.program.code.size())});
  const int64_t pieces = length / width;
  int64_t team = team_for(ceil_div(pieces, std::clamp<int64_t>(elements / width, 1, kMaxSteps)));
  // A team reads whole cache lines at a time, and few rows are spread over more threads.
  const int64_t busy = hardware_.processors * hardware_.threads_per_processor / 4;
  while (team < pieces && team < kThreads && (team * width < 32 || rows * team < busy)) {
    team = next_power_of_two(team + 1);
  }
  if (small) team = length <= 16 ? 16 : length <= 128 ? 32 : std::max<int64_t>(team, kThreads);
  if (team > (summed ? kMaxBlock : kThreads)) return false;
  const int64_t steps = rounded_up(ceil_div(pieces, team));

  int64_t teams = 1;
  while ((summed || team <= 32) && 2 * teams * team <= kRowBlock) teams *= 2;
  // One large block leaves no partial sums for a second launch.
  const bool alone = summed && steps == 1 && width * summed <= 32 && rows * team <= 2 * kMaxBlock;
  while (alone && teams < rows && 2 * teams * team <= kMaxBlock) teams *= 2;
  const int64_t groups = ceil_div(rows, teams), block = teams * team;
  const int64_t resident =
      std::max<int64_t>((summed ? kSummingThreads + block / 2 : 512) / block, 1);
  int64_t blocks = groups;
  if (summed) {
    const int64_t room = hardware_.processors * resident;
    blocks = alone ? 1 : std::min(groups, room * ceil_div(groups, room * kLongestChain));
    blocks = ceil_div(groups, ceil_div(groups, blocks));
  }

  // Each block's sums go to a row of their own, and a sweep then adds those.
  Fused partial = kernel;
  ProgramWriter adder;
  Fused total{adder.program, {}, {0}, {}, {}, {}};
  for (size_t i = 0; blocks > 1 && i < kernel.outputs.size(); ++i) {
    if (kernel.extents[i] != Fused::Across) continue;
    View output = unrepeated(kernel.outputs[i], kernel.shape.size());
    output.shape.insert(output.shape.begin(), 1);
    output.strides.insert(output.strides.begin(), 0);
    total.shape = output.shape;
    total.shape[0] = blocks;
    const View sums = empty(total.shape, compute_type(output.dtype));
    partial.outputs[i] = repeated({sums.buffer,
                                   0,
                                   {sums.shape.begin() + 1, sums.shape.end()},
                                   {sums.strides.begin() + 1, sums.strides.end()},
                                   sums.dtype},
                                  kernel.shape);
    adder.program.results.push_back(
        adder.reduce(Reduction::Sum, output.dtype, adder.load(total.inputs.size(), sums.dtype)));
    total.inputs.push_back(sums);
    total.outputs.push_back(repeated(output, total.shape));
    total.extents.push_back(Fused::Row);
  }
  Lines final(kRows, partial);
  // Other strides may have split the steps into axes that the width does not divide.
  if (final.steps.shape.back() % width != 0) return false;
  if (state_words(adder.program, false) > kExchangeWords) return false;
  final.staging = plan.staging;
  final.staging.keeps = true;
  final.staging.partial_sums = !total.inputs.empty();
  final.add_arguments(kernel.program, width, false);
  Launch& run = final.launch;
  run.set("kBlock", block);
  run.set("kTeam", team);
  run.set("kSteps", steps);
  run.set("kExact", !small && steps * team == pieces);
  run.set("kResident", resident);
  run.threads = block;
  run.blocks = blocks;
  launch(run);
  if (!total.inputs.empty()) try_sweep(total);
  return true;
}

bool GeneratedKernels::try_long_rows(const Fused& kernel) {
  Lines plan(kLongRows, kernel);
  Launch& run = plan.launch;
  const Loop &lines = plan.lines, &steps = plan.steps;
  const int64_t rows = lines.count(), length = steps.count();
  // With few rows most processors would idle, while separate reductions split each row.
  const bool few = rows * 4 < hardware_.processors && length > 1 << 17;
  if (is_crosswise(plan) || few || length > kLongestRow) return false;

  if (count_of(kernel, Fused::Across) != 0) {
    // The sums do not fit in registers: their terms are stored, unless they are so already.
    Program program = kernel.program;
    Fused first{program, kernel.shape, kernel.axes, kernel.inputs, {}, {}};
    program.results.clear();
    std::vector<std::pair<View, View>> sums;
    for (const bool across : {false, true}) {
      for (size_t i = 0; i < kernel.outputs.size(); ++i) {
        if (across != (kernel.extents[i] == Fused::Across)) continue;
        int value = kernel.program.results[i];
        const Instruction& last = program.code[value];
        if (across && last.code == Instruction::Cast &&
            compute_type(program.code[last.args[0]].dtype) == last.dtype) {
          value = last.args[0];
        }
        size_t k = across ? 0 : program.results.size();
        while (k < program.results.size() &&
               (program.results[k] != value || first.extents[k] != Fused::Full)) {
          ++k;
        }
        if (k == program.results.size()) {
          program.results.push_back(value);
          first.outputs.push_back(across ? empty(kernel.shape, program.code[value].dtype)
                                         : kernel.outputs[i]);
          first.extents.push_back(across ? Fused::Full : kernel.extents[i]);
        }
        if (across) sums.emplace_back(first.outputs[k], kernel.outputs[i]);
      }
    }
    if (!try_run(first)) return false;
    Axes others;
    for (int axis = 0; axis < kernel.axes.front(); ++axis) others.push_back(axis);
    for (const auto& [terms, output] : sums) {
      ProgramWriter adder;
      adder.program.results = {
          adder.reduce(Reduction::Sum, output.dtype, adder.load(0, terms.dtype))};
      try_sweep({adder.program, kernel.shape, others, {terms}, {output}, {Fused::Row}});
    }
    return true;
  }

  // Pieces follow the alignment of the first operand that streams, wherever a row starts.
  int anchor = -1;
  for (int i = run.operands.size(); i-- > 0 && steps.shape.size() == 1;) {
    const bool streams = (rows == 1 || lines.moves(i)) && steps.strides[i].back() == 1;
    if (streams && run.operands[i].vector_bytes != 0) anchor = i;
  }
  const int width = run.width_for(steps, kMaxWidth, &lines, anchor >= 0 && length >= 2 * kMaxWidth);
  if (anchor >= 0) {
    Strides starts = lines.strides[anchor];
    starts.insert(starts.end(),
                  {length, run.operands[anchor].address / run.operands[anchor].vector_bytes});
    const auto is_aligned = [&](int64_t start) { return start % width == 0; };
    if (length < 2 * kMaxWidth || std::all_of(starts.begin(), starts.end(), is_aligned))
      anchor = -1;
  }
  plan.add_arguments(kernel.program, width, false, anchor);

  // The driver takes a kilobyte, and each warp has two states.
  const int64_t reserved = 1280 + 2 * (kMaxBlock / 32) * 4 * state_words(kernel.program, run.wide);
  std::vector<int> cached(run.operands.size());
  const int64_t slots = ceil_div(length / width, 4) * 4;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    const int bytes = width * run.operands[i].vector_bytes;
    if (run.access[i] != 'v' || bytes < 4 || (rows > 1 && !lines.moves(i))) continue;
    if (run.shared_bytes + slots * bytes + reserved > hardware_.shared_bytes) continue;
    cached[i] = bytes;
    run.shared_bytes += slots * bytes;
  }
  // While one block waits for its row another computes. Rows that are read again from the
  // second-level cache must be few enough to stay there.
  const int64_t fitting = hardware_.shared_bytes / (run.shared_bytes + reserved);
  int64_t resident = fitting >= 4 ? 4 : fitting >= 2 ? 2 : 1;
  if (rows <= hardware_.processors || (run.shared_bytes == 0 && length > 1 << 15)) resident = 1;
  run.threads = kMaxBlock / resident;
  // Several rows a block let it fetch ahead, and many blocks even out the processors' speeds.
  run.blocks =
      ceil_div(rows, std::clamp<int64_t>(rows / (8 * hardware_.processors * resident), 1, 4));
  run.set("kBlock", run.threads);
  run.set("kTeam", run.threads);
  run.set("kResident", resident);
  run.set("kUnroll", width == 1 || run.shared_bytes == 0 ? 4 : 2);
  run.set("kRagged", anchor >= 0);
  run.set("kAnchor", std::max(anchor, 0));
  run.set("kAnchorBytes", anchor >= 0 ? run.operands[anchor].vector_bytes : 1);
  run.set_table("cached_bytes", cached);
  launch(run);
  return true;
}

}  // namespace frazil::tensor::cuda
