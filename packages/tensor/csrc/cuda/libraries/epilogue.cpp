// Matches an epilogue's program against cuBLASLt's fixed forms: an optional sum, then an optional
// GELU.
#include "cuda/libraries/epilogue.h"

#include <optional>

#include "kernel/gelu.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int kNone = -1;

// Questions about a program's values. Each gives kNone or false for kNone, so that they chain.
struct ProgramReader {
  // Operand k of a value that `op` computes.
  int operand(int value, Op op, int k) const {
    return is(value, Instruction::Apply) && program.code[value].op == op
               ? program.code[value].args[k]
               : kNone;
  }
  // What a value is a cast of, from one dtype to another.
  int cast_source(int value, DType from, DType to) const {
    if (!is(value, Instruction::Cast) || program.code[value].dtype != to) return kNone;
    const int source = program.code[value].args[0];
    return program.code[source].dtype == from ? source : kNone;
  }
  // The input that a value is loaded from.
  int input(int value) const {
    return is(value, Instruction::Load) ? program.code[value].args[0] : kNone;
  }
  bool is_float_constant(int value, double number) const {
    return is(value, Instruction::Constant) &&
           program.constants[program.code[value].args[0]].real == static_cast<float>(number);
  }
  bool is(int value, Instruction::Code code) const {
    return value != kNone && program.code[value].code == code;
  }

  const Program& program;
};

// x, if `value` is GELU of x as gelu_tanh computes it for a 16-bit dtype. cuBLASLt's tanh is good
// to about 11 bits, which is too few for wider ones.
int gelu_argument(const ProgramReader& code, int value, DType dtype) {
  if (size_of(dtype) != 2) return kNone;
  const int wide = code.cast_source(value, DType::Float32, dtype);
  const int x = code.operand(wide, Op::Multiply, 0);
  const int exponent = code.operand(code.operand(wide, Op::Multiply, 1), Op::Sigmoid, 0);
  const int factor = code.operand(exponent, Op::Multiply, 1);
  const int cubic = code.operand(factor, Op::Add, 0);
  const int square = code.operand(cubic, Op::Multiply, 0);
  const bool matches = code.operand(exponent, Op::Multiply, 0) == x &&
                       code.operand(square, Op::Multiply, 0) == x &&
                       code.operand(square, Op::Multiply, 1) == x &&
                       code.is_float_constant(code.operand(cubic, Op::Multiply, 1), kGeluCubic) &&
                       code.is_float_constant(code.operand(factor, Op::Add, 1), kGeluLinear);
  return matches ? code.cast_source(x, dtype, DType::Float32) : kNone;
}

struct Match {
  bool transposed = false, gelu = false;
  int bias = kNone, addend = kNone;  // Among the epilogue's inputs.
  int result = 0, argument = kNone;  // Among its results.
};

// Whether `value` is the product, or the product plus one bias or one matrix.
bool match_sum(const AnchoredFusion& fusion, int value, Match& found) {
  const ProgramReader code{fusion.epilogue.program};
  if (code.input(value) == 0) return true;
  const int left = code.input(code.operand(value, Op::Add, 0));
  const int right = code.input(code.operand(value, Op::Add, 1));
  const int term = left == 0 ? right : right == 0 ? left : kNone;
  if (term <= 0) return false;
  const AnchoredFusion::Input& input = fusion.epilogue.inputs[term];
  const Shape& shape = fusion.epilogue.shape;
  if (input.broadcast_axes == Axes{0} && input.shape == Shape{shape[1]} && !fusion.has_bias) {
    found.bias = term;
  } else if (input.shape == shape) {
    found.addend = term;
  } else {
    return false;
  }
  return true;
}

std::optional<Match> match(const AnchoredFusion& fusion) {
  const auto* anchor = std::get_if<AnchoredFusion::MatmulAnchor>(&fusion.anchor);
  const Shape& shape = fusion.epilogue.shape;
  const std::vector<int>& results = fusion.epilogue.program.results;
  if (!anchor || shape.size() != 2 || !is_kind(fusion.dtype, kFloat) || results.size() > 2 ||
      !fusion.prologues[0].is_identity() || !fusion.prologues[1].is_identity()) {
    return {};
  }
  Match found{anchor->transposed};
  if (results.size() == 2) {
    // A value comes after those that it is computed from.
    found.result = results[1] > results[0];
    found.argument = 1 - found.result;
  }
  const int result = results[found.result];
  const int argument = gelu_argument({fusion.epilogue.program}, result, fusion.dtype);
  found.gelu = argument != kNone;
  // cuBLASLt can also store GELU's argument, in rows of a multiple of 8.
  if (found.argument != kNone && (results[found.argument] != argument || shape[1] % 8 != 0)) {
    return {};
  }
  if (!match_sum(fusion, found.gelu ? argument : result, found)) return {};
  return found;
}

}  // namespace

const char* name_if_fused(const AnchoredFusion& fusion) {
  const auto found = match(fusion);
  if (!found) return nullptr;
  if (found->gelu) return "matmul_gelu";
  if (found->addend != kNone) return "matmul_add";
  return found->transposed ? "linear" : "matmul";
}

bool run_with_epilogue(Anchored& kernel, const std::function<bool(MatmulWithEpilogue&)>& run) {
  const auto found = match(kernel.fusion);
  if (!found) return false;
  const View &a = kernel.prologue_inputs[0][0], &b = kernel.prologue_inputs[1][0];
  MatmulWithEpilogue fused;
  fused.product = {a, found->transposed ? permuted(b, {1, 0}) : b, kernel.bias,
                   kernel.outputs[found->result],
                   std::get<AnchoredFusion::MatmulAnchor>(kernel.fusion.anchor).tf32};
  if (found->bias != kNone) {
    View& bias = fused.product.bias = kernel.epilogue_inputs[found->bias];
    bias.shape.erase(bias.shape.begin());
    bias.strides.erase(bias.strides.begin());
  }
  if (found->addend != kNone) fused.addend = kernel.epilogue_inputs[found->addend];
  fused.gelu = found->gelu;
  fused.keeps_argument = found->argument != kNone;
  if (fused.keeps_argument) fused.argument = kernel.outputs[found->argument];
  if (!run(fused)) return false;
  kernel.outputs[found->result] = std::move(fused.product.output);
  if (fused.keeps_argument) kernel.outputs[found->argument] = std::move(fused.argument);
  return true;
}

}  // namespace frazil::tensor::cuda
