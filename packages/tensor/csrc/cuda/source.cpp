#include "cuda/source.h"

#include <sstream>

namespace frazil::tensor::cuda {
namespace {

// CMake writes each file of device/ here as a string, named like text_of_map.
#include "device_text.inc"

#define FRAZIL_SHARED_SOURCE(...) #__VA_ARGS__
constexpr char kScalarHelpers[] =
#include "core/scalar_helpers.inc"
    ;

// NVRTC has no -fwrapv, so ops that may overflow work on the unsigned type of the same size.
DType arithmetic_type(Op op, DType dtype) {
  const bool wraps =
      op == Op::Add || op == Op::Subtract || op == Op::Multiply || op == Op::Negative;
  if (wraps && dtype == DType::Int32) return DType::UInt32;
  if (wraps && dtype == DType::Int64) return DType::UInt64;
  return compute_type(dtype);
}

// Reads what Launch::add_program wrote, from word `next` on.
std::string constant(DType dtype, int& next) {
  const auto word = [&] {
    const std::string bits = "constants.word[" + std::to_string(next++) + "]";
    if (!is_kind(dtype, kInexact)) return bits;
    const bool single = compute_type(dtype) == DType::Float32 || dtype == DType::Complex64;
    return single ? "__int_as_float(int(" + bits + "))" : "__longlong_as_double(" + bits + ")";
  };
  const std::string first = word();
  return is_kind(dtype, kComplex) ? "m::complex(" + first + ", " + word() + ")" : first;
}

void write_apply(std::ostream& out, const Program& program, const Instruction& instruction) {
  const OpInfo& op = info_of(instruction.op);
  const DType operands = program.code[instruction.args[op.arity - 1]].dtype;
  if (instruction.op == Op::NextAfter && operands != compute_type(operands)) {
    out << "m::next_narrow(v" << instruction.args[0] << ", v" << instruction.args[1] << ")";
    return;
  }
  out << "[&] { using T = " << type_name(arithmetic_type(instruction.op, operands)) << "; ";
  for (int i = 0; i < op.arity; ++i) {
    const bool condition = instruction.op == Op::Where && i == 0;
    out << "const " << (condition ? "bool " : "T ") << "abc"[i] << " = widen(v"
        << instruction.args[i] << "); ";
  }
  out << "return " << op.expression << "; }()";
}

// Defines Constants, Results and evaluate(). Every load comes before any arithmetic, so that all
// are in flight together, and before any store, so that an output may be an input.
void write_evaluate(std::ostream& out, const Program& program) {
  std::ostringstream loads, lane;
  int words = 0;
  for (size_t i = 0; i < program.code.size(); ++i) {
    const Instruction& instruction = program.code[i];
    const char* type = type_name(instruction.dtype);
    const int first = instruction.args[0];
    lane << "    const auto v" << i << " = convert<" << type << ">(";
    switch (instruction.code) {
      case Instruction::Load:
        loads << "  const auto x" << i << " = load<" << type << ", " << first
              << ">(operands, at);\n";
        lane << "x" << i << ".lane[i]";
        break;
      case Instruction::Index:
        lane << "counter(operands, at, " << first << ", i)";
        break;
      case Instruction::Constant:
        lane << constant(instruction.dtype, words);
        break;
      case Instruction::Cast:
        lane << "v" << first;
        break;
      case Instruction::Apply:
        write_apply(lane, program, instruction);
        break;
    }
    lane << ");\n";
  }
  out << "struct Constants { i64 word[" << words + 1 << "]; };\nstruct Results {\n";
  for (size_t i = 0; i < program.results.size(); ++i) {
    out << "  Lanes<" << type_name(program.code[program.results[i]].dtype) << "> y" << i << ";\n";
    lane << "    results.y" << i << ".lane[i] = v" << program.results[i] << ";\n";
  }
  out << "};\n__forceinline__ Results evaluate(const Operands& operands, const Offsets& at, "
         "const Constants& constants) {\n"
      << loads.str() << "  Results results;\n#pragma unroll\n"
      << "  for (int i = 0; i < kWidth; ++i) {\n"
      << lane.str() << "  }\n  return results;\n}\n";
}

// The outputs are the last operands.
void write_store(std::ostream& out, const Program& program) {
  out << "__forceinline__ void store_results(const Operands& operands, const Offsets& at, "
         "const Results& results) {\n";
  for (size_t i = 0, count = program.results.size(); i < count; ++i) {
    out << "  store<" << type_name(program.code[program.results[i]].dtype) << ", kOperands - "
        << count - i << ">(operands, at, results.y" << i << ");\n";
  }
  out << "}\n";
}

}  // namespace

const Template kMap{"map", text_of_map}, kReduce{"reduce", text_of_reduce},
    kScan{"scan", text_of_scan}, kSort{"sort", text_of_sort}, kGather{"gather", text_of_gather},
    kScatter{"scatter", text_of_scatter};

const char* type_name(DType dtype) {
  static constexpr const char* kNames[kDTypeCount] = {
      "bool",           "signed char", "short", "int",   "i64",   "unsigned char", "unsigned short",
      "unsigned",       "u64",         "Half",  "Brain", "float", "double",        "Complex<float>",
      "Complex<double>"};
  return kNames[static_cast<int>(dtype)];
}

std::string source_of(const Launch& launch) {
  std::ostringstream out;
  out << text_of_numbers << launch.settings << text_of_loops;
  if (launch.program) {
    out << text_of_math << kScalarHelpers << "\n";
    write_evaluate(out, *launch.program);
    if (&launch.kernel == &kMap) write_store(out, *launch.program);
  }
  out << launch.kernel.text;
  return out.str();
}

}  // namespace frazil::tensor::cuda
