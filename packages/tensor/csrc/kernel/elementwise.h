// The table of elementwise ops. Adding an op is adding a row.
//
//   X(Enumerator, name, arity, kinds, result, cost, expression, derivatives...)
//
// kinds        The dtypes that the operands may have. All operands share one dtype, except that the
//              first of `where` is bool.
// result       The result's dtype, given the operands'.
// cost         How long one element takes, which decides whether a value is stored or recomputed.
// expression   C++ in the operands a, b and c of type T, the compute type. The CPU compiles it, and
//              CUDA hands its text to NVRTC. It may use the functions of scalar_helpers.inc, and
//              these, which each back end supplies in namespace m: <cmath>'s functions for float
//              and double, and where `kinds` has kComplex <complex>'s too, with m::complex(re, im).
//              Its value is converted to the result's dtype. Signed integers wrap around.
// derivatives  For each operand, its partial derivative times g, in tensors: operands a, b and c
//              and result y. Serves forward and reverse mode alike. `none` stands for zero.
#pragma once

#include "kernel/dtype.h"

// clang-format off
#define FRAZIL_ELEMENTWISE_OPS(X)                                                                  \
  X(Negative, negative, 1, kNumber, Same, Low, -a, -g)                                             \
  X(Abs, abs, 1, kNumber, Real, Low, absolute(a), g * conj(sign(a)))                               \
  X(Sign, sign, 1, kReal, Same, Low, a > T(0) ? T(1) : a < T(0) ? T(-1) : a + T(0), none)          \
  X(Floor, floor, 1, kFloat, Same, Low, m::floor(a), none)                                         \
  X(Ceil, ceil, 1, kFloat, Same, Low, m::ceil(a), none)                                            \
  X(Trunc, trunc, 1, kFloat, Same, Low, m::trunc(a), none)                                         \
  X(Round, round, 1, kFloat, Same, Low, m::rint(a), none)                                          \
  X(SignBit, signbit, 1, kFloat, Bool, Low, m::copysign(T(1), a) < T(0), none)                     \
  X(Sqrt, sqrt, 1, kInexact, Same, Mid, m::sqrt(a), g / (2 * y))                                   \
  X(Rsqrt, rsqrt, 1, kFloat, Same, Mid, T(1) / m::sqrt(a), g * (-0.5 * y / a))                     \
  X(Cbrt, cbrt, 1, kFloat, Same, Mid, m::cbrt(a), g / (3 * y * y))                                 \
  X(Exp, exp, 1, kInexact, Same, Mid, m::exp(a), g * y)                                            \
  X(Expm1, expm1, 1, kFloat, Same, Mid, m::expm1(a), g * exp(a))                                   \
  X(Log, log, 1, kInexact, Same, Mid, m::log(a), g / a)                                            \
  X(Log1p, log1p, 1, kFloat, Same, Mid, m::log1p(a), g / (1 + a))                                  \
  X(Log2, log2, 1, kFloat, Same, Mid, m::log2(a), g / (a * 0.6931471805599453))                    \
  X(Log10, log10, 1, kFloat, Same, Mid, m::log10(a), g / (a * 2.302585092994046))                  \
  X(Sin, sin, 1, kInexact, Same, Mid, m::sin(a), g * cos(a))                                       \
  X(Cos, cos, 1, kInexact, Same, Mid, m::cos(a), -g * sin(a))                                      \
  X(Tan, tan, 1, kInexact, Same, Mid, m::tan(a), g * (1 + y * y))                                  \
  X(Asin, asin, 1, kInexact, Same, Mid, m::asin(a), g / other_leg(a))                              \
  X(Acos, acos, 1, kInexact, Same, Mid, m::acos(a), -g / other_leg(a))                             \
  X(Atan, atan, 1, kInexact, Same, Mid, m::atan(a), g / (1 + a * a))                               \
  X(Sinh, sinh, 1, kInexact, Same, Mid, m::sinh(a), g * cosh(a))                                   \
  X(Cosh, cosh, 1, kInexact, Same, Mid, m::cosh(a), g * sinh(a))                                   \
  X(Tanh, tanh, 1, kInexact, Same, Mid, m::tanh(a), g * (1 - y * y))                               \
  X(Asinh, asinh, 1, kInexact, Same, Mid, m::asinh(a), g / cosh(y))                                \
  X(Acosh, acosh, 1, kInexact, Same, Mid, m::acosh(a), g / sinh(y))                                \
  X(Atanh, atanh, 1, kInexact, Same, Mid, m::atanh(a), g / ((1 - a) * (1 + a)))                    \
  X(Erf, erf, 1, kFloat, Same, Mid, m::erf(a), g * (1.1283791670955126 * exp(-a * a)))             \
  X(Erfc, erfc, 1, kFloat, Same, Mid, m::erfc(a), g * (-1.1283791670955126 * exp(-a * a)))         \
  X(Erfinv, erfinv, 1, kFloat, Same, Mid, m::erfinv(a), g * (0.886226925452758 * exp(y * y)))      \
  X(Lgamma, lgamma, 1, kFloat, Same, High, m::lgamma(a), g * digamma(a))                           \
  X(Digamma, digamma, 1, kFloat, Same, High, T(psi(double(a))), g * polygamma(1, a))               \
  X(Sigmoid, sigmoid, 1, kFloat, Same, Mid, T(1) / (T(1) + m::exp(-a)), g * (y * (1 - y)))         \
  X(Invert, bitwise_invert, 1, kInteger, Same, Low, ~a, none)                                      \
  X(RealPart, real, 1, kComplex, Real, Low, a.real(), g)                                           \
  X(ImagPart, imag, 1, kComplex, Real, Low, a.imag(), -times_i(g))                                 \
  X(MakeComplex, make_complex, 2, kFloat, Complex, Low, m::complex(a, b), g, times_i(g))           \
  X(Add, add, 2, kAny, Same, Low, a + b, g, g)                                                     \
  X(Subtract, subtract, 2, kNumber, Same, Low, a - b, g, -g)                                       \
  X(Multiply, multiply, 2, kNumber, Same, Low, a * b, g * b, g * a)                                \
  X(Divide, divide, 2, kInexact, Same, Mid, a / b, g / b, -g * (y / b))                            \
  X(FloorDivide, floor_divide, 2, kReal, Same, Mid, floored_quotient(a, b), none, none)            \
  X(Remainder, remainder, 2, kReal, Same, Mid, floored_remainder(a, b),                            \
    g, -g * floor_divide(a, b))                                                                    \
  X(Pow, pow, 2, kNumber, Same, Mid, power(a, b),                                                  \
    g * (b * pow(a, where(equal(a, 0) & equal(b, 0), 1, b) - 1)),                                  \
    g * (y * log(where(equal(a, 0) & less_equal(0, real(b)), 1, a))))                              \
  X(Maximum, maximum, 2, kOrdered, Same, Low, a > b || a != a ? a : b,                             \
    share(g, b, a), share(g, a, b))                                                                \
  X(Minimum, minimum, 2, kOrdered, Same, Low, a < b || a != a ? a : b,                             \
    share(g, a, b), share(g, b, a))                                                                \
  X(Atan2, atan2, 2, kFloat, Same, Mid, m::atan2(a, b),                                            \
    g * over_squared_radius(b, a), -g * over_squared_radius(a, b))                                 \
  X(Hypot, hypot, 2, kFloat, Same, Mid, m::hypot(a, b),                                            \
    g * (a / where(equal(y, 0), 1, y)), g * (b / where(equal(y, 0), 1, y)))                        \
  X(CopySign, copysign, 2, kFloat, Same, Low, m::copysign(a, b),                                   \
    where(equal(a, 0), 0, where(equal(signbit(a), signbit(b)), g, -g)), none)                      \
  X(NextAfter, nextafter, 2, kFloat, Same, Low, m::nextafter(a, b), g, none)                       \
  X(Polygamma, polygamma, 2, kFloat, Same, High, T(psi_derivative(double(a), double(b))),          \
    none, g * polygamma(a + 1, b))                                                                 \
  X(And, bitwise_and, 2, kBits, Same, Low, a & b, none, none)                                      \
  X(Or, bitwise_or, 2, kBits, Same, Low, a | b, none, none)                                        \
  X(Xor, bitwise_xor, 2, kBits, Same, Low, a ^ b, none, none)                                      \
  X(LeftShift, bitwise_left_shift, 2, kInteger, Same, Low, shifted_left(a, b), none, none)         \
  X(RightShift, bitwise_right_shift, 2, kInteger, Same, Low, shifted_right(a, b), none, none)      \
  X(Equal, equal, 2, kAny, Bool, Low, a == b, none, none)                                          \
  X(NotEqual, not_equal, 2, kAny, Bool, Low, a != b, none, none)                                   \
  X(Less, less, 2, kOrdered, Bool, Low, a < b, none, none)                                         \
  X(LessEqual, less_equal, 2, kOrdered, Bool, Low, a <= b, none, none)                             \
  X(Where, where, 3, kAny, Same, Low, a ? b : c, none, where(a, g, 0), where(a, 0, g))             \
  X(Philox, philox, 3, kUnsigned, Same, High, philox_bits(a, b, c), none, none, none)
// clang-format on

namespace frazil::tensor {

enum class Op : uint8_t {
#define FRAZIL_ROW(Enumerator, ...) Enumerator,
  FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW
};

// Real: a complex dtype's component, and any other dtype itself. Complex: the reverse.
enum class Result : uint8_t { Same, Bool, Real, Complex };

// Low: an instruction or two. Mid: a division or an elementary function. High: a loop or a series.
enum class Cost : uint8_t { Low, Mid, High };

struct OpInfo {
  const char* name;
  int arity;
  unsigned kinds;
  Result result;
  Cost cost;
  const char* expression;
};

inline constexpr OpInfo kOps[] = {
#define FRAZIL_ROW(Enumerator, name, arity, kinds, result, cost, expression, ...) \
  {#name, arity, kinds, Result::result, Cost::cost, #expression},
    FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW
};
constexpr int kOpCount = sizeof(kOps) / sizeof(kOps[0]);

constexpr const OpInfo& info_of(Op op) { return kOps[static_cast<int>(op)]; }

// The dtype that an op gives for operands of `dtype`.
constexpr DType result_type(Result result, DType dtype) {
  if (result == Result::Bool) return DType::Bool;
  if (result == Result::Complex) return complex_type(dtype);
  return result == Result::Real ? real_type(dtype) : dtype;
}

}  // namespace frazil::tensor
