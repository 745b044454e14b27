// Finds the loop for an op, a cast or a reduction: the SIMD version if there is one, and else the
// portable one, which is instantiated here.
#include "cpu/loops.h"

#include "cpu/loop_templates.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

template <class T>
constexpr Loop kLoops[] = {
#define FRAZIL_ROW(Enumerator, ...) loop_if_defined<Op::Enumerator, T>(),
    FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW
};

// Rounds to float32 with an odd last bit when inexact, after which rounding again does no harm.
template <class Narrow>
typename Narrow::Bits from_double(double x) {
  const float nearest = static_cast<float>(x);
  if (nearest == x || x != x) return Narrow::narrow(nearest);
  const uint32_t truncated = bits_of(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(x));
  return Narrow::narrow(float_of(truncated | 1));
}

// Null for the casts of narrow floats that fast_cast has, or that no loop does.
template <class From, class To>
Loop general_cast() {
  if constexpr (kIsNarrow<To> && std::is_same_v<From, double>) {
    return convert_each<double, typename To::Bits, from_double<To>>;
  } else if constexpr (kIsNarrow<From> || kIsNarrow<To>) {
    return nullptr;
  } else {
    return kCast<From, To>;
  }
}

}  // namespace

Loop op_loop(Op op, DType dtype) {
  if (const Loop loop = FRAZIL_SIMD_SELECT(fast_op)(op, dtype)) return loop;
  const Loop loop = with_type(dtype, [&](auto x) -> Loop {
    if constexpr (kIsNarrow<decltype(x)>) {
      return nullptr;
    } else {
      return kLoops<decltype(x)>[static_cast<int>(op)];
    }
  });
  if (!loop) unexpected_dtype(info_of(op).name, dtype);
  return loop;
}

Loop cast_loop(DType from, DType to) {
  if (const Loop loop = FRAZIL_SIMD_SELECT(fast_cast)(from, to)) return loop;
  const Loop loop = with_type(from, [&](auto x) {
    return with_type(to, [](auto y) { return general_cast<decltype(x), decltype(y)>(); });
  });
  if (!loop) unexpected_dtype("a direct cast", is_narrow(from) ? from : to);
  return loop;
}

Terms::Terms(const Program& program, int value, Reduction reduction)
    : reduction(reduction),
      value(value),
      dtype(program.code[value].dtype),
      accumulator(accumulator_type(reduction, wide_type(dtype))) {
  if (dtype != DType::Float64 || (reduction != Reduction::Sum && reduction != Reduction::Spread))
    return;
  const Instruction& last = program.code[value];
  const bool is_square = reduction == Reduction::Sum && last.code == Instruction::Apply &&
                         last.op == Op::Multiply && last.args[0] == last.args[1];
  const Instruction& cast = is_square ? program.code[last.args[0]] : last;
  if (cast.code != Instruction::Cast ||
      wide_type(program.code[cast.args[0]].dtype) != DType::Float32)
    return;
  this->value = cast.args[0];
  dtype = program.code[cast.args[0]].dtype;
  widens = true, squares = is_square;
}

Fold Terms::fold(bool columns) const {
  if (widens) return FRAZIL_SIMD_SELECT(widening_fold)(reduction, squares, columns);
  return fold_loop(reduction, wide_type(dtype), columns);
}

Fold fold_loop(Reduction reduction, DType dtype, bool columns) {
  if (dtype == DType::Complex128) return fold_for<std::complex<double>>(reduction, columns);
  return FRAZIL_SIMD_SELECT(fast_fold)(reduction, dtype, columns);
}

}  // namespace frazil::tensor::cpu
