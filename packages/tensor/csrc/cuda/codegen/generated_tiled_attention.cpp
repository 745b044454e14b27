// Plans the launches of device/tiled_attention.cuh. Unlike cuDNN's kernels it takes any lengths
// without being built again, and skips what a mask hides.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kSide = 64, kWidestHead = 128, kBlock = 128, kRowTerms = 3 * kSide;

enum Pass { kForward, kQueryGradient, kKeyGradient };

// The operands that follow the attention's own. Those without a buffer are not used.
struct Others {
  View marks, d_out, row_terms, d_q, d_k, d_v, d_bias;
};

int64_t padded_width(const Attention& kernel) {
  return ceil_div(std::max(kernel.q.shape[3], kernel.v.shape[3]), 16) * 16;
}

int64_t shared_bytes(const Attention& kernel, Pass pass) {
  const int64_t tile = ceil_div(padded_width(kernel), kSide) * kSide * kSide * 2;
  return (pass == kForward ? 5 : 6) * tile + 2 * kRowTerms * 4;
}

// How many blocks a processor should hold, which limits their registers.
int resident_blocks(const Attention& kernel, Pass pass) {
  const bool plain = !kernel.bias.buffer && !kernel.has_dropout();
  if (padded_width(kernel) > kSide) return 2;
  return pass == kForward ? 4 + plain : pass == kQueryGradient ? 3 : 2 + plain;
}

int64_t bits_of(double value) {
  int64_t word;
  std::memcpy(&word, &value, sizeof word);
  return word;
}

// Steps through (batch, key head, query head among those that share it).
Operand by_heads(const View& view, Operand::Role role, const Attention& kernel) {
  Operand operand(view, role);
  const auto stride = [&](int axis) {
    return axis < view.rank() && view.shape[axis] > 1 ? view.strides[axis] : 0;
  };
  const int64_t sharing = kernel.q.shape[1] / kernel.k.shape[1];
  const bool of_keys = view.rank() > 1 && view.shape[1] != kernel.q.shape[1];
  operand.strides = {stride(0), stride(1) * (of_keys ? 1 : sharing), of_keys ? 0 : stride(1),
                     stride(2)};
  return operand;
}

Launch plan(const Attention& kernel, Pass pass, const Others& others) {
  const Shape &q = kernel.q.shape, &k = kernel.k.shape;
  const auto role = [&](Pass writer) { return pass == writer ? Operand::Write : Operand::Read; };
  const auto only_in = [&](Pass writer, const View& view) {
    return by_heads(pass == writer ? view : View(), Operand::Write, kernel);
  };
  std::vector<Operand> operands;
  for (const View& view : {kernel.q, kernel.k, kernel.v, kernel.bias, others.marks,
                           kernel.seed.buffer ? kernel.seed : kernel.keep}) {
    operands.push_back(by_heads(view, Operand::Read, kernel));
  }
  operands.insert(operands.end(),
                  {by_heads(kernel.out, role(kForward), kernel),
                   by_heads(kernel.logsumexp, role(kForward), kernel),
                   by_heads(others.d_out, Operand::Read, kernel),
                   by_heads(others.row_terms, role(kQueryGradient), kernel),
                   only_in(kQueryGradient, others.d_q), only_in(kKeyGradient, others.d_k),
                   only_in(kKeyGradient, others.d_v), only_in(kKeyGradient, others.d_bias)});

  Launch run(kTiledAttention, std::move(operands), std::max(q[0] * q[1], int64_t{1} << 20));
  const Loop heads({q[0], k[1], q[1] / k[1]}, {0, 1, 2}, run.operands);
  run.add_operands(heads, 1);
  run.add_loop("Heads", heads, 3);
  const size_t first = run.arguments.size();
  for (const Operand& operand : run.operands) run.add({operand.strides[3]});
  run.add({q[2], k[2], q[3], kernel.v.shape[3], q[1] / k[1], kernel.causal, bits_of(kernel.scale),
           bits_of(kernel.rate)});
  run.constant_words.emplace_back(first, run.arguments.size());

  const Shape& owned = pass == kKeyGradient ? k : q;
  run.set_type("Element", type_name(kernel.q.dtype));
  run.set_type("Bias", type_name(kernel.bias.buffer ? kernel.bias.dtype : DType::Float32));
  run.set("kFeatures", padded_width(kernel));
  run.set("kUsesWgmma", !std::getenv("FRAZIL_NO_WGMMA"));
  run.set("kPass", pass);
  run.set("kHasBias", bool(kernel.bias.buffer));
  run.set("kHasMarks", bool(others.marks.buffer));
  run.set("kOfBias", pass == kKeyGradient && others.d_bias.buffer);
  run.set("kDropout", kernel.seed.buffer ? 2 : kernel.keep.buffer ? 1 : 0);
  run.set("kResident", resident_blocks(kernel, pass));
  run.blocks = owned[0] * owned[1] * ceil_div(owned[2], kSide);
  run.threads = kBlock;
  run.shared_bytes = shared_bytes(kernel, pass);
  return run;
}

}  // namespace

bool GeneratedKernels::fits_tiles(const Attention& kernel) const {
  const Shape &q = kernel.q.shape, &k = kernel.k.shape;
  const int64_t longest = std::max(q[2], k[2]);
  // A single query's bias may be of any size: see attention_bias.h.
  return hardware_.architecture >= 80 && size_of(kernel.q.dtype) == 2 && q[2] > 1 &&
         q[3] % 8 == 0 && kernel.v.shape[3] % 8 == 0 && padded_width(kernel) <= kWidestHead &&
         std::isnormal(static_cast<float>(kernel.scale)) && longest <= 1 << 30 &&
         q[0] * q[1] * ceil_div(longest, kSide) <= INT32_MAX &&
         shared_bytes(kernel, kKeyGradient) <= hardware_.shared_bytes;
}

// Gives each row of the bias and of dropout's bits a stride of one, and returns the bias's marks.
// Finding those repays only if the heads share it.
View GeneratedKernels::arrange_masks(Attention& kernel) {
  for (View* view : {&kernel.bias, &kernel.keep}) {
    if (!view->buffer) continue;
    *view = unrepeated(*view, 3);
    if (view->shape[3] > 1 && view->strides[3] != 1) *view = dense(*view);
  }
  const View& bias = kernel.bias;
  if (!bias.buffer || bias.shape[1] != 1) return {};
  const int64_t down = ceil_div(bias.shape[2], kSide), across = ceil_div(bias.shape[3], kSide);
  const View marks = empty({bias.shape[0], 1, down, across}, DType::UInt8);
  Launch run(kBiasTiles, {{bias, Operand::Read}, {marks, Operand::Write}},
             std::max(bias.size(), int64_t{1} << 20));
  for (int axis : {2, 3}) run.operands[0].strides[axis] *= kSide;
  const Loop tiles(marks.shape, {0, 2, 3}, run.operands);
  run.add_operands(tiles, 1);
  run.add_loop("Tiles", tiles, 3);
  run.add({bias.shape[2], bias.shape[3], bias.strides[2], down, across});
  run.set_type("Bias", type_name(bias.dtype));
  run.blocks = tiles.count();
  launch(run);
  return marks;
}

void GeneratedKernels::run_tiled(Attention kernel) {
  Others others;
  others.marks = arrange_masks(kernel);
  launch(plan(kernel, kForward, others));
}

void GeneratedKernels::run_tiled(const AttentionGradient& kernel) {
  Attention forward = kernel.forward;
  const Shape& q = forward.q.shape;
  Others others{arrange_masks(forward),
                kernel.d_out,
                empty({q[0], q[1], ceil_div(q[2], kSide), kRowTerms}, DType::Float32),
                kernel.d_q,
                kernel.d_k,
                kernel.d_v,
                bias_parts(kernel)};
  launch(plan(forward, kQueryGradient, others));
  if (kernel.d_bias.buffer) others.marks = {};  // Hidden entries must get their zeros.
  launch(plan(forward, kKeyGradient, others));
  sum_bias_parts(others.d_bias, kernel.d_bias);
}

}  // namespace frazil::tensor::cuda
