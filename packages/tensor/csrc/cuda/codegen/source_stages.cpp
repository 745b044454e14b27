// A program as device code. Reductions cut it into stages: stage s has the values that wait for s
// of them in a row. A value either steps, varying along a line, or is the same for the whole line.
//
//   Line<L>    the values that do not step, of L neighbouring lines
//   Piece<W>   the stepping inputs of W neighbouring elements, and values kept for a later stage
//   Sums<W>    the Across outputs so far
//   Stage<s>   prepare() adds the stage's values to a Line; fetch() loads a Piece; apply() computes
//              it, stores Full outputs and adds to the Totals, which conclude() puts in the Line
//   store_rows()
//
// The outputs are the last operands. ArgMax and ArgMin take positions from input args[1].
#include <algorithm>
#include <sstream>

#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

using Values = std::vector<bool>;  // a set of them

// NVRTC has no -fwrapv, so ops that may overflow work on the unsigned type of the same size.
DType arithmetic_type(Op op, DType dtype) {
  const bool wraps =
      op == Op::Add || op == Op::Subtract || op == Op::Multiply || op == Op::Negative;
  if (wraps && dtype == DType::Int32) return DType::UInt32;
  if (wraps && dtype == DType::Int64) return DType::UInt64;
  return compute_type(dtype);
}

bool finds_position(Reduction reduction) {
  return reduction == Reduction::ArgMax || reduction == Reduction::ArgMin;
}

std::string state_type(Reduction reduction, DType dtype) {
  static constexpr const char* kCombines[] = {"Sum", "Prod", "Max", "Min", "Max", "Min"};
  // A thread would spend more on packing the bytes of its lines together than on comparing them.
  const bool compares = reduction != Reduction::Sum && reduction != Reduction::Prod;
  const std::string type =
      compares && size_of(compute_type(dtype)) < 4 ? "int" : type_name(compute_type(dtype));
  if (reduction == Reduction::Spread) return "Spread<" + type + ">";
  return (finds_position(reduction) ? "Position<" : "Total<") + type + ", " +
         kCombines[static_cast<int>(reduction)] + ">";
}

class Writer {
 public:
  Writer(const Program& program, const Staging& staging)
      : program_(program),
        code_(program.code),
        staging_(staging),
        count_(code_.size()),
        level_(levels_of(program)),
        steps_(count_),
        live_(count_),
        in_line_(count_),
        in_piece_(count_),
        word_(count_) {
    for (int i = 0; i < count_; ++i) {
      if (is_input(i)) steps_[i] = staging.stepping >> code_[i].args[0] & 1;
      if (!is(i, Instruction::Reduce))
        for_args(i, [&](int a) { steps_[i] = steps_[i] || steps_[a]; });
      word_[i] = words_;
      if (is(i, Instruction::Constant)) words_ += is_kind(code_[i].dtype, kComplex) ? 2 : 1;
    }
    for (int result : program.results) live_[result] = true;
    for (int i = count_; i-- > 0;) {
      if (!live_[i]) continue;
      for_args(i, [&](int a) { live_[a] = true; });
      reductions_ = std::max(reductions_, level_[i]);
    }
    last_ = std::max(reductions_ - 1, 0);
    for (Fused::Extent extent : {Fused::Full, Fused::Across}) {
      for_outputs(extent, [&](int, int value) { last_ = std::max(last_, level_[value]); });
    }
  }

  std::string text() {
    // From first to last, each stage computes what it needs and cannot take from an earlier one.
    const int stages = std::max(reductions_, 1) + 1;
    std::vector<Values> computed;
    Values earlier(count_);
    for (int s = 0; s < stages; ++s) {
      computed.push_back(needed_by(s, earlier));
      for (int i = 0; i < count_ && staging_.keeps; ++i) earlier[i] = earlier[i] || computed[s][i];
    }
    for (int i = 0; i < count_; ++i) {
      if (!live_[i] || steps_[i]) continue;
      if (is(i, Instruction::Reduce)) {
        in_line_[i] = true;
      } else {
        for_args(i, [&](int a) { in_line_[a] = in_line_[a] || level_[a] < level_[i]; });
      }
    }
    for_outputs(Fused::Row, [&](int, int value) { in_line_[value] = true; });

    write_structs();
    for (int s = 0; s < stages; ++s) {
      out_ << "template <> struct Stage<" << s << "> {\n";
      write_totals(s);
      write_prepare(s);
      write_fetch(s, computed);
      write_apply(s, computed[s]);
      out_ << "};\n";
    }
    out_ << "__forceinline__ void store_rows(const Operands& operands, const Offsets& at, "
            "const Line<1>& line) {\n";
    for_outputs(Fused::Row, [&](int output, int value) {
      out_ << "  operands.store<" << operand(output) << ">(at, line.v" << value << ");\n";
    });
    out_ << "}\n";
    return out_.str();
  }

 private:
  bool is(int i, Instruction::Code code) const { return code_[i].code == code; }
  bool is_input(int i) const { return is(i, Instruction::Load) || is(i, Instruction::Index); }
  bool has(Fused::Extent extent) const {
    return std::count(staging_.extents.begin(), staging_.extents.end(), extent) != 0;
  }
  const char* type(int i) const { return type_name(code_[i].dtype); }
  const char* wide_type(int i) const { return type_name(compute_type(code_[i].dtype)); }
  std::string operand(int output) const {
    return "kOperands - " + std::to_string(program_.results.size() - output);
  }
  // Whether value i is the rounding of a float, which write_value calls u<i>.
  bool is_rounded(int i) const {
    const Instruction& instruction = code_[i];
    if (!is_narrow(instruction.dtype)) return false;
    if (is(i, Instruction::Cast)) return code_[instruction.args[0]].dtype == DType::Float32;
    return is(i, Instruction::Apply);
  }

  template <class Visit>
  void for_args(int i, Visit visit) const {
    for (int k = 0; k < code_[i].arity(); ++k) visit(code_[i].args[k]);
  }
  template <class Visit>
  void for_outputs(Fused::Extent extent, Visit visit) const {
    for (size_t i = 0; i < program_.results.size(); ++i) {
      if (staging_.extents[i] == extent) visit(i, program_.results[i]);
    }
  }
  template <class Visit>
  void for_outputs(Fused::Extent extent, int stage, Visit visit) const {
    for_outputs(extent, [&](int output, int value) {
      if (stage == (staging_.keeps ? level_[value] : last_)) visit(output, value);
    });
  }
  template <class Visit>
  void for_reductions(int stage, Visit visit) const {
    for (int i = 0; i < count_; ++i) {
      if (live_[i] && is(i, Instruction::Reduce) && level_[i] == stage + 1) visit(i);
    }
  }

  Values results_of(int stage) const {
    Values results(count_);
    for_reductions(stage, [&](int i) { results[code_[i].args[0]] = true; });
    for (Fused::Extent extent : {Fused::Full, Fused::Across}) {
      for_outputs(extent, stage, [&](int, int value) { results[value] = true; });
    }
    return results;
  }

  // The stepping values that a stage computes. Notes what it takes from the Line and the Piece.
  Values needed_by(int stage, const Values& earlier) {
    Values needed = results_of(stage);
    for (int i = count_; i-- > 0;) {
      if (!needed[i]) continue;
      if (!steps_[i]) in_line_[i] = true;
      if (steps_[i] && (earlier[i] || is(i, Instruction::Load))) in_piece_[i] = true;
      needed[i] = steps_[i] && !earlier[i];
      if (needed[i]) for_args(i, [&](int a) { needed[a] = true; });
    }
    return needed;
  }

  void write_fields(const Values& values, const char* width) {
    for (int i = 0; i < count_; ++i) {
      if (values[i]) out_ << "  Lanes<" << type(i) << ", " << width << "> v" << i << ";\n";
    }
  }

  void write_structs() {
    out_ << "constexpr int kReductions = " << reductions_ << ", kLastStage = " << last_
         << ", kHasRows = " << has(Fused::Row) << ", kHasSums = " << has(Fused::Across) << ";\n"
         << "struct Constants { i64 word[" << words_ + 1 << "]; };\n"
         << "template <int L> struct Line {\n";
    write_fields(in_line_, "L");
    out_ << "};\ntemplate <int W> struct Piece {\n";
    write_fields(in_piece_, "W");
    out_ << "};\ntemplate <int W> struct Sums {\n";
    std::ostringstream merge, store;
    for_outputs(Fused::Across, [&](int output, int value) {
      const std::string y = "y" + std::to_string(output);
      out_ << "  Lanes<" << wide_type(value) << ", W> " << y << ";\n";
      merge << "      " << y << ".lane[i] += other." << y << "[i];\n";
      store << "    operands.store<" << operand(output) << ">(at, convert_lanes<"
            << (staging_.partial_sums ? wide_type(value) : type(value)) << ">(" << y
            << "), shift);\n";
    });
    out_ << "  void merge(const Sums& other) {\n#pragma unroll\n    for (int i = 0; i < W; ++i) {\n"
         << merge.str() << "    }\n  }\n"
         << "  void store(const Operands& operands, const Offsets& at, i64 shift) const {\n"
         << store.str() << "  }\n};\ntemplate <int S> struct Stage;\n";
  }

  void write_totals(int stage) {
    std::ostringstream clear, close, merge, conclude;
    out_ << "  struct Totals {\n";
    for_reductions(stage, [&](int i) {
      out_ << "    " << state_type(code_[i].reduction, code_[code_[i].args[0]].dtype) << " r" << i
           << ";\n";
      clear << " r" << i << ".clear();";
      close << " r" << i << ".close();";
      merge << " r" << i << ".merge(other.r" << i << ");";
      conclude << "    line.v" << i << ".set(0, convert<" << type(i) << ">(totals.r" << i
               << ".result()));\n";
    });
    out_ << "    void clear() {" << clear.str() << " }\n    void close() {" << close.str()
         << " }\n    void merge(const Totals& other) {" << merge.str() << " }\n  };\n"
         << "  static void conclude(const Totals& totals, Line<1>& line) {\n"
         << conclude.str() << "  }\n";
  }

  void write_prepare(int stage) {
    out_ << "  template <int L> static __forceinline__ void prepare(const Operands& operands, "
            "const Offsets& at, const Constants& constants, Line<L>& line) {\n";
    Values own(count_);
    for (int i = 0; i < count_; ++i) {
      own[i] = live_[i] && !steps_[i] && level_[i] == stage && !is(i, Instruction::Reduce);
      if (!own[i] || !is(i, Instruction::Load)) continue;
      out_ << "    const auto x" << i << " = operands.load<" << type(i) << ", " << code_[i].args[0]
           << ", L>(at);\n";
    }
    out_ << "    issue_loads();\n#pragma unroll\n    for (int i = 0; i < L; ++i) {\n";
    write_lane(own, own);
    out_ << "    }\n  }\n";
  }

  void write_fetch(int stage, const std::vector<Values>& computed) {
    out_ << "  template <int W, class From> static __forceinline__ void fetch(const From& from, "
            "const Offsets& at, Piece<W>& piece) {\n";
    for (int i = 0; i < count_; ++i) {
      if (!in_piece_[i] || !is(i, Instruction::Load)) continue;
      const bool early = staging_.keeps && !(staging_.late >> code_[i].args[0] & 1);
      if (early ? stage != 0 : !computed[stage][i]) continue;
      out_ << "    piece.v" << i << " = from.template load<" << type(i) << ", " << code_[i].args[0]
           << ", W>(at);\n";
    }
    out_ << "  }\n";
  }

  void write_apply(int stage, const Values& own) {
    out_ << "  template <int W, int L, int N> static __forceinline__ void apply("
            "const Operands& operands, const Offsets& at, const Line<L>& line, Piece<W>& piece, "
            "Totals (&totals)[N], Sums<W>& sums, bool first) {\n";
    std::ostringstream lane, stores;
    for_outputs(Fused::Full, stage, [&](int output, int value) {
      // Results are rounded together, which takes one instruction for two 16-bit floats.
      const bool late = own[value] && is_rounded(value);
      out_ << "    Lanes<" << (late ? "float" : type(value)) << ", W> y" << output << ";\n";
      lane << "      y" << output << ".set(i, " << (late ? 'u' : 'v') << value << ");\n";
      stores << "    operands.store<" << operand(output) << ">(at, convert_lanes<" << type(value)
             << ">(y" << output << "));\n";
    });
    for_outputs(Fused::Across, stage, [&](int output, int value) {
      lane << "      sums.y" << output << ".lane[i] += widen(v" << value << ");\n";
    });
    for_reductions(stage, [&](int i) {
      lane << "      totals[i % N].r" << i << ".add(widen(v" << code_[i].args[0] << "), ";
      if (finds_position(code_[i].reduction)) {
        lane << "operands.counter(" << code_[i].args[1] << ", at, i));\n";
      } else {
        lane << "first && i < N);\n";
      }
    });
    out_ << "#pragma unroll\n    for (int i = 0; i < W; ++i) {\n";
    write_lane(own, results_of(stage));
    out_ << lane.str() << "    }\n" << stores.str() << "  }\n";
  }

  // Defines `own` and `wanted` for lane i, and passes on those that are used later.
  void write_lane(const Values& own, Values wanted) {
    for (int i = 0; i < count_; ++i) {
      if (own[i]) for_args(i, [&](int a) { wanted[a] = true; });
    }
    for (int i = 0; i < count_; ++i) {
      const bool loaded = steps_[i] && is(i, Instruction::Load);
      if (own[i] && !loaded) {
        write_value(i);
        if (!in_line_[i] && !in_piece_[i]) continue;
        out_ << "      " << (steps_[i] ? "piece" : "line") << ".v" << i << ".set(i, v" << i
             << ");\n";
      } else if (own[i] || wanted[i]) {
        out_ << "      const auto v" << i << " = " << (steps_[i] ? "piece" : "line") << ".v" << i
             << (steps_[i] ? "[i];\n" : "[i % L];\n");
      }
    }
  }

  void write_value(int i) {
    const Instruction& instruction = code_[i];
    const std::string name = std::to_string(i), first = std::to_string(instruction.args[0]);
    std::string operands, value;
    if (is(i, Instruction::Load)) value = "x" + name + "[i]";
    if (is(i, Instruction::Index)) value = "operands.counter(" + first + ", at, i)";
    if (is(i, Instruction::Constant)) value = constant(i);
    if (is(i, Instruction::Cast)) value = "v" + first;
    if (is(i, Instruction::Apply)) value = expression(instruction, operands);
    const bool rounded = is_rounded(i);
    const char* made = rounded ? "float" : type(i);
    const std::string variable = (rounded ? "u" : "v") + name;
    out_ << "      " << made << " " << variable << "; { " << operands << variable << " = convert<"
         << made << ">(" << value << "); }\n";
    if (rounded)
      out_ << "      const auto v" << i << " = convert<" << type(i) << ">(u" << i << ");\n";
  }

  // Reads what Launch::add_program wrote.
  std::string constant(int i) const {
    const DType dtype = code_[i].dtype;
    const auto word = [&](int index) {
      const std::string bits = "constants.word[" + std::to_string(index) + "]";
      if (!is_kind(dtype, kInexact)) return bits;
      return is_double(dtype) ? "__longlong_as_double(" + bits + ")"
                              : "__int_as_float(int(" + bits + "))";
    };
    if (!is_kind(dtype, kComplex)) return word(word_[i]);
    return "m::complex(" + word(word_[i]) + ", " + word(word_[i] + 1) + ")";
  }

  // The op's expression, and in `declarations` the names that it uses.
  std::string expression(const Instruction& instruction, std::string& declarations) const {
    const OpInfo& op = info_of(instruction.op);
    const auto arg = [&](int k) { return "v" + std::to_string(instruction.args[k]); };
    const DType dtype = code_[instruction.args[op.arity - 1]].dtype;
    // A one-hot row need not compare 64 bits at each element.
    for (int k = 0; k < 2 && instruction.op == Op::Equal; ++k) {
      if (is(instruction.args[k], Instruction::Index) && !steps_[instruction.args[1 - k]]) {
        return "I(" + arg(k) + ") == as_counter(" + arg(1 - k) + ")";
      }
    }
    declarations =
        std::string("using T = ") + type_name(arithmetic_type(instruction.op, dtype)) + "; ";
    for (int k = 0; k < op.arity; ++k) {
      declarations += instruction.op == Op::Where && k == 0 ? "const bool " : "const T ";
      declarations += "abc"[k] + (" = widen(" + arg(k) + "); ");
    }
    return op.expression;
  }

  const Program& program_;
  const std::vector<Instruction>& code_;
  const Staging& staging_;
  const int count_;
  const std::vector<int> level_;
  Values steps_, live_, in_line_, in_piece_;
  std::vector<int> word_;  // where each constant starts
  int words_ = 0;
  int reductions_ = 0;  // the stages that end in one
  int last_ = 0;        // the last stage that visits the elements
  std::ostringstream out_;
};

}  // namespace

std::vector<int> levels_of(const Program& program) {
  std::vector<int> levels;
  for (const Instruction& instruction : program.code) {
    int level = 0;
    for (int k = 0; k < instruction.arity(); ++k)
      level = std::max(level, levels[instruction.args[k]]);
    levels.push_back(level + (instruction.code == Instruction::Reduce));
  }
  return levels;
}

std::string stages_of(const Program& program, const Staging& staging) {
  return Writer(program, staging).text();
}

}  // namespace frazil::tensor::cuda
