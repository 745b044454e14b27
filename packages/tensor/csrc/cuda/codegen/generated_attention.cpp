// Plans the launches of attention over short sequences (device/short_attention.cuh), as in a
// vision model's windows. They would fill a fraction of one of cuDNN's tiles.
#include <algorithm>
#include <cstring>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kLongest = 64, kWidestHead = 128, kBlock = 128;

int64_t padded_width(const Attention& kernel) { return ceil_div(kernel.q.shape[3], 16) * 16; }

Shape scores_of(const Attention& kernel) {
  return {kernel.q.shape[0], kernel.q.shape[1], kernel.q.shape[2], kernel.k.shape[2]};
}

// `results` are the kernel's last five operands. Those without a buffer are not used.
Launch plan(const Attention& kernel, const std::vector<View>& results) {
  const int64_t queries = kernel.q.shape[2], keys = kernel.k.shape[2];
  const bool gradient = bool(results[0].buffer);
  std::vector<View> views{kernel.q, kernel.k, kernel.v, kernel.bias};
  views.insert(views.end(), results.begin(), results.end());
  if (kernel.bias.buffer) views[3] = repeated(kernel.bias, scores_of(kernel));
  std::vector<Operand> operands;
  for (View& view : views) {
    if (!view.buffer) view = counter(kernel.q.shape, {0, 0, 0, 0});
    operands.emplace_back(view, operands.size() < 5 ? Operand::Read : Operand::Write);
  }

  Launch run(kShortAttention, std::move(operands),
             kernel.q.shape[0] * kernel.q.shape[1] * kLongest * kWidestHead);
  const Loop loop(kernel.q.shape, {0, 1}, run.operands);
  run.add_operands(loop, 1);
  run.add_loop("Heads", loop, 2);
  const size_t first = run.arguments.size();
  for (const View& view : views) run.add({view.strides[2]});
  int64_t scale;
  std::memcpy(&scale, &kernel.scale, sizeof scale);
  run.add({views[3].strides[3], queries, keys, kernel.q.shape[3], kernel.causal, scale});
  run.constant_words.emplace_back(first, run.arguments.size());
  run.set_type("Element", type_name(kernel.q.dtype));
  run.set_type("Bias", type_name(kernel.bias.buffer ? kernel.bias.dtype : DType::Float32));
  run.set("kHasBias", bool(kernel.bias.buffer));
  run.set("kFeatures", padded_width(kernel));
  run.set("kGradient", gradient);
  run.set("kOfBias", gradient && results.back().buffer);
  run.blocks = loop.count();
  run.threads = kBlock;
  const int64_t head = kLongest * (padded_width(kernel) + 8), square = kLongest * (kLongest + 8);
  run.shared_bytes = 2 * ((3 + gradient) * head + (1 + gradient) * square);
  return run;
}

}  // namespace

bool GeneratedKernels::is_short(const Attention& kernel) const {
  const Shape &q = kernel.q.shape, &k = kernel.k.shape;
  return hardware_.architecture >= 80 && size_of(kernel.q.dtype) == 2 && !kernel.has_dropout() &&
         std::max(q[2], k[2]) <= kLongest && q[1] == k[1] && q[3] == kernel.v.shape[3] &&
         q[3] % 8 == 0 && q[3] <= kWidestHead && q[0] * q[1] <= INT32_MAX;
}

void GeneratedKernels::run_short(const Attention& kernel) {
  launch(plan(kernel, {{}, kernel.out, {}, {}, kernel.logsumexp}));
}

void GeneratedKernels::run_short(const AttentionGradient& kernel) {
  const View parts = bias_parts(kernel);
  launch(plan(kernel.forward, {kernel.d_out, kernel.d_q, kernel.d_k, kernel.d_v, parts}));
  sum_bias_parts(parts, kernel.d_bias);
}

View GeneratedKernels::bias_parts(const AttentionGradient& kernel) {
  const View& whole = kernel.d_bias;
  const Shape scores = scores_of(kernel.forward);
  const bool serves = !whole.buffer || (whole.shape == scores && whole.dtype == DType::Float32);
  return serves ? whole : empty(scores, DType::Float32);
}

void GeneratedKernels::sum_bias_parts(const View& parts, const View& whole) {
  if (parts.buffer == whole.buffer) return;
  Axes shared;
  for (int axis : {0, 1}) {
    if (whole.shape[axis] != parts.shape[axis]) shared.push_back(axis);
  }
  shared.empty() ? copy(parts, whole) : sum_parts(parts, shared, whole);
}

}  // namespace frazil::tensor::cuda
