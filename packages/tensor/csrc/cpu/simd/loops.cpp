// Vectorised loops for the most common ops, casts and reductions, built once per instruction set.
#include "cpu/loop_templates.h"
#include "cpu/simd/math.h"
#include "cpu/simd/transpose.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

// The tail goes through the same instructions, so a value does not depend on its position.
template <Floats (*f)(Floats)>
__attribute__((noinline)) void whole_vectors(float* out, const float* x, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) store(out + i, f(load(x + i)));
}

template <Floats (*f)(Floats)>
void elementary(void* result, const void* a, const void*, const void*, int64_t n) {
  float* out = static_cast<float*>(result);
  const float* x = static_cast<const float*>(a);
  const int64_t whole = n / kLanes * kLanes;
  whole_vectors<f>(out, x, whole);
  if (whole == n) return;
  float tail[kLanes] = {};
  __builtin_memcpy(tail, x + whole, (n - whole) * sizeof(float));
  whole_vectors<f>(tail, tail, kLanes);
  __builtin_memcpy(out + whole, tail, (n - whole) * sizeof(float));
}

template <uint32_t quarter_turns>
FRAZIL_INLINE Floats vsin(Floats x) {
  return vsin_shifted(x, quarter_turns);
}

template <uint32_t quarter_turns>
void sine(void* out, const void* a, const void*, const void*, int64_t n) {
  elementary<vsin<quarter_turns>>(out, a, nullptr, nullptr, n);
  const float* x = static_cast<const float*>(a);
  int large = 0;
  for (int64_t i = 0; i < n; ++i) large |= __builtin_fabsf(x[i]) > kTrigLimit;
  for (int64_t i = 0; large && i < n; ++i) {
    if (__builtin_fabsf(x[i]) > kTrigLimit) {
      static_cast<float*>(out)[i] = quarter_turns ? m::cos(x[i]) : m::sin(x[i]);
    }
  }
}

// For finite x > 0 and finite y. The work is in float64, so the result is rounded just once.
FRAZIL_INLINE float positive_power(double x, double y) {
  constexpr double kLn2 = 0.6931471805599453, kRounds = 0x1.8p52;
  // x is 2^e m, with m within a factor of the root of two from 1, and log m is 2 atanh(s).
  const uint64_t bits = __builtin_bit_cast(uint64_t, x),
                 shifted = bits + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd);
  const double e = static_cast<int32_t>(shifted >> 52) - 1023;
  const double m = __builtin_bit_cast(double, (shifted & 0xfffffffffffff) + 0x3fe6a09e667f3bcd);
  const double s = (m - 1) / (m + 1);
  double series = 0;
#pragma GCC unroll 8
  for (int k = 15; k > 0; k -= 2) series = series * (s * s) + 2 / (k * kLn2);
  const double unbounded = y * (e + s * series);
  const double t = unbounded > 200 ? 200 : unbounded < -200 ? -200 : unbounded;
  const double rounded = t + kRounds, r = (t - (rounded - kRounds)) * kLn2;
  double power = 1;
#pragma GCC unroll 10
  for (int k = 10; k > 0; --k) power = power * (r * (1.0 / k)) + 1;
  return power * __builtin_bit_cast(double, (__builtin_bit_cast(uint64_t, rounded) + 1023) << 52);
}

// Squares and cubes, and their derivatives, are nearly all the powers in a network.
void float_power(void* __restrict result, const void* a, const void* b, const void*, int64_t n) {
  float* out = static_cast<float*>(result);
  const float *x = static_cast<const float*>(a), *e = static_cast<const float*>(b);
  const auto small = [&](int64_t i) { return (e[i] == 1) | (e[i] == 2) | (e[i] == 3); };
  int all_small = 1;
  for (int64_t i = 0; i < n; ++i) {
    const float value = x[i], second = e[i] > 1 ? value : 1, third = e[i] > 2 ? value : 1;
    out[i] = static_cast<float>(double{value} * second * third);
    all_small &= small(i);
  }
  if (all_small) return;
  // On narrow vectors the C library is faster.
  constexpr bool kWide = kVectorBytes >= 32;
  const auto is_ordinary = [&](int64_t i) {
    return kWide & (x[i] > 0) & (x[i] < kInfinity) & (__builtin_fabsf(e[i]) < kInfinity);
  };
  int all_done = kWide;
  for (int64_t i = 0; kWide && i < n; ++i) {
    const float power = positive_power(x[i], e[i]);
    out[i] = small(i) ? out[i] : power;
    all_done &= small(i) | is_ordinary(i);
  }
  for (int64_t i = 0; !all_done && i < n; ++i) {
    if (!small(i) && !is_ordinary(i)) out[i] = m::pow(x[i], e[i]);
  }
}

template <class T, Op... ops>
Loop among(Op op) {
  Loop loop = nullptr;
  ((loop = op == ops ? loop_if_defined<ops, T>() : loop), ...);
  return loop;
}

template <class T>
Loop arithmetic(Op op) {
  return among<T, Op::Negative, Op::Abs, Op::Sqrt, Op::Rsqrt, Op::Add, Op::Subtract, Op::Multiply,
               Op::Divide, Op::Maximum, Op::Minimum, Op::And, Op::Or, Op::Xor, Op::Equal,
               Op::NotEqual, Op::Less, Op::LessEqual, Op::Where>(op);
}

Loop float_loop(Op op) {
  switch (op) {
      // clang-format off
    case Op::Exp: return elementary<vexp>;
    case Op::Expm1: return elementary<vexpm1>;
    case Op::Log: return elementary<vlog>;
    case Op::Log1p: return elementary<vlog1p>;
    case Op::Tanh: return elementary<vtanh>;
    case Op::Sigmoid: return elementary<vsigmoid>;
    case Op::Erf: return elementary<verf>;
    case Op::Erfinv: return elementary<verfinv>;
    case Op::Sin: return sine<0>;
    case Op::Cos: return sine<1>;
    case Op::Pow: return float_power;
    // clang-format on
    default:
      if (const Loop loop = arithmetic<float>(op)) return loop;
      return among<float, Op::Sign, Op::Floor, Op::Ceil, Op::Round, Op::CopySign>(op);
  }
}

// Between float32 and a narrow float, in either direction.
Loop narrow_cast(DType narrow, bool widens) {
  return with_type(narrow, [&](auto x) -> Loop {
    using T = decltype(x);
    if constexpr (kIsNarrow<T>) {
      if (widens) return convert_each<typename T::Bits, float, T::widen>;
      return convert_each<float, typename T::Bits, T::narrow>;
    } else {
      return nullptr;
    }
  });
}

template <Op op, class T, bool first>
void with_row_values(void* __restrict result, const void* __restrict elements,
                     const void* __restrict values, int64_t rows, int64_t length) {
  T* out = static_cast<T*>(result);
  const T* x = static_cast<const T*>(elements);
  for (int64_t i = 0; i < rows; ++i, out += length, x += length) {
    const T value = static_cast<const T*>(values)[i];
#pragma GCC unroll 4
    for (int64_t j = 0; j < length; ++j) {
      out[j] = first ? Expression<op>::of(value, x[j], T()) : Expression<op>::of(x[j], value, T());
    }
  }
}

template <class T>
RowLoop row_loop_for(Op op, bool first) {
#define FRAZIL_CASE(name) \
  if (op == name) return first ? with_row_values<name, T, true> : with_row_values<name, T, false>
  FRAZIL_CASE(Op::Add);
  FRAZIL_CASE(Op::Subtract);
  FRAZIL_CASE(Op::Multiply);
  FRAZIL_CASE(Op::Divide);
#undef FRAZIL_CASE
  return nullptr;
}

constexpr int pair(DType from, DType to) {
  return static_cast<int>(from) * kDTypeCount + static_cast<int>(to);
}

}  // namespace

namespace FRAZIL_SIMD {

Loop fast_op(Op op, DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::Float32: return float_loop(op);
    case DType::Float64: return arithmetic<double>(op);
    case DType::Int32: return arithmetic<int32_t>(op);
    case DType::Int64: return arithmetic<int64_t>(op);
    case DType::Bool:
      return among<bool, Op::And, Op::Or, Op::Xor, Op::Equal, Op::NotEqual, Op::Where>(op);
    case DType::UInt64: return among<uint64_t, Op::Philox, Op::RightShift, Op::Add, Op::And>(op);
    default: return nullptr;
      // clang-format on
  }
}

Loop fast_cast(DType from, DType to) {
  using D = DType;
  if (is_narrow(from) && to == D::Float32) return narrow_cast(from, true);
  if (is_narrow(to) && from == D::Float32) return narrow_cast(to, false);
  switch (pair(from, to)) {
      // clang-format off
    case pair(D::Float32, D::Float64): return kCast<float, double>;
    case pair(D::Float64, D::Float32): return kCast<double, float>;
    case pair(D::Bool, D::Float32):
    case pair(D::UInt8, D::Float32): return kCast<uint8_t, float>;
    case pair(D::Int32, D::Float32): return kCast<int32_t, float>;
    case pair(D::Int64, D::Float32): return kCast<int64_t, float>;
    case pair(D::UInt64, D::Float32): return kCast<uint64_t, float>;
    case pair(D::Bool, D::Int64):
    case pair(D::UInt8, D::Int64): return kCast<uint8_t, int64_t>;
    case pair(D::Int8, D::Int64): return kCast<int8_t, int64_t>;
    case pair(D::Int32, D::Int64): return kCast<int32_t, int64_t>;
    case pair(D::Int64, D::UInt64): return kCast<int64_t, uint64_t>;
    default: return nullptr;
      // clang-format on
  }
}

Fold fast_fold(Reduction reduction, DType dtype, bool columns) {
  if (dtype == DType::Float32) return fold_for<float>(reduction, columns);
  if (dtype == DType::Float64) return fold_for<double>(reduction, columns);
  return dtype == DType::Int64 ? fold_for<int64_t>(reduction, columns) : nullptr;
}

RowLoop row_loop(Op op, DType dtype, bool first) {
  if (dtype == DType::Float32) return row_loop_for<float>(op, first);
  return dtype == DType::Float64 ? row_loop_for<double>(op, first) : nullptr;
}

void transpose_words(void* out, int64_t out_pitch, const void* in, int64_t pitch, int64_t rows,
                     int64_t columns) {
  if (rows < kLanes || columns < kLanes) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        static_cast<uint32_t*>(out)[j * out_pitch + i] =
            static_cast<const uint32_t*>(in)[i * pitch + j];
      }
    }
    return;
  }
  // The last square of each side overlaps the one before it.
  for (int64_t down = 0; down < rows; down += kLanes) {
    for (int64_t across = 0; across < columns; across += kLanes) {
      const int64_t i = down + kLanes > rows ? rows - kLanes : down;
      const int64_t j = across + kLanes > columns ? columns - kLanes : across;
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int k = 0; k < kLanes; ++k)
        square[k] = load(static_cast<const float*>(in) + (i + k) * pitch + j);
      transpose(square);
#pragma GCC unroll 16
      for (int k = 0; k < kLanes; ++k)
        store(static_cast<float*>(out) + (j + k) * out_pitch + i, square[k]);
    }
  }
}

void repeat(void* out, const void* values, int64_t rows, int64_t length, int bytes) {
  with_size(bytes, [&](auto element) {
    using T = decltype(element);
    for (int64_t i = 0; i < rows; ++i) {
      const T value = static_cast<const T*>(values)[i];
      for (int64_t j = 0; j < length; ++j) static_cast<T*>(out)[i * length + j] = value;
    }
  });
}

}  // namespace FRAZIL_SIMD
}  // namespace frazil::tensor::cpu
