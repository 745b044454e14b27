// Vectorised loops for the most common ops, casts and reductions, built once per instruction set.
#include "cpu/loop_templates.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/wide_math.h"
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

// Poles, reflections and infinities are left to the portable expression.
template <Op op, float (*f)(double)>
void of_positives(void* __restrict result, const void* a, const void*, const void*, int64_t n) {
  float* out = static_cast<float*>(result);
  const float* x = static_cast<const float*>(a);
  const auto is_ordinary = [&](int64_t i) { return (x[i] > 0) & (x[i] < kInfinity); };
  int all_done = 1;
  for (int64_t i = 0; i < n; ++i) {
    out[i] = f(x[i]);
    all_done &= is_ordinary(i);
  }
  for (int64_t i = 0; !all_done && i < n; ++i) {
    if (!is_ordinary(i)) out[i] = Expression<op>::of(x[i], 0.0f, 0.0f);
  }
}

// Processors divide vectors of floats, but not of integers. Below 2^52, a quotient in float64 never
// rounds to a whole number that it has not reached.
template <Op op, class T>
void integer_division(void* __restrict result, const void* first, const void* second, const void*,
                      int64_t n) {
  constexpr int64_t kBound = int64_t{1} << (sizeof(T) == 8 ? 52 : 30);
  const T *a = static_cast<const T*>(first), *b = static_cast<const T*>(second);
  T beyond = 0;
  for (int64_t i = 0; i < n; ++i) {
    beyond |= (a[i] < -kBound) | (a[i] > kBound) | (b[i] < -kBound) | (b[i] > kBound) | (b[i] == 0);
  }
  if (beyond) return apply<op, T>(result, first, second, nullptr, n);
  for (int64_t i = 0; i < n; ++i) {
    const double exact = static_cast<double>(a[i]) / static_cast<double>(b[i]);
    const T truncated = static_cast<T>(exact);
    const T quotient = truncated - (static_cast<double>(truncated) > exact);
    static_cast<T*>(result)[i] = op == Op::FloorDivide ? quotient : a[i] - quotient * b[i];
  }
}

// philox_bits, with each 32-bit word in the low half of a lane.
void philox(void* __restrict out, const void* a, const void* b, const void* c, int64_t n) {
  constexpr int kCount = kVectorBytes / 8, kWays = kVectorBytes == 64 ? 4 : 2;
  const auto at = [](const void* p, int64_t i) { return static_cast<const uint64_t*>(p) + i; };
  int64_t i = 0;
  for (; kVectorBytes >= 32 && i + kWays * kCount <= n; i += kWays * kCount) {
    Longs k0[kWays], k1[kWays], x0[kWays], x1[kWays], x2[kWays], x3[kWays];
#pragma GCC unroll 4
    for (int j = 0; j < kWays; ++j) {
      k0[j] = load_as<Longs>(at(a, i + j * kCount)), k1[j] = k0[j] >> 32;
      x0[j] = load_as<Longs>(at(c, i + j * kCount)), x1[j] = x0[j] >> 32;
      x2[j] = load_as<Longs>(at(b, i + j * kCount)), x3[j] = x2[j] >> 32;
    }
    for (int round = 0; round < 10; ++round) {
#pragma GCC unroll 4
      for (int j = 0; j < kWays; ++j) {
        const Longs p = low_product(x0[j], 0xD2511F53), q = low_product(x2[j], 0xCD9E8D57);
        x0[j] = q >> 32 ^ x1[j] ^ k0[j], x1[j] = q, k0[j] += 0x9E3779B9;
        x2[j] = p >> 32 ^ x3[j] ^ k1[j], x3[j] = p, k1[j] += 0xBB67AE85;
      }
    }
#pragma GCC unroll 4
    for (int j = 0; j < kWays; ++j) {
      store_as(static_cast<uint64_t*>(out) + i + j * kCount, x1[j] << 32 | (x0[j] & 0xffffffff));
    }
  }
  apply<Op::Philox, uint64_t>(static_cast<uint64_t*>(out) + i, at(a, i), at(b, i), at(c, i), n - i);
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

template <class T>
Loop integer_loop(Op op) {
  if (op == Op::FloorDivide) return integer_division<Op::FloorDivide, T>;
  return op == Op::Remainder ? integer_division<Op::Remainder, T> : arithmetic<T>(op);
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
    case Op::Lgamma: return of_positives<Op::Lgamma, positive_lgamma>;
    case Op::Digamma: return of_positives<Op::Digamma, positive_digamma>;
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
    case DType::Int32: return integer_loop<int32_t>(op);
    case DType::Int64: return integer_loop<int64_t>(op);
    case DType::UInt8: return among<uint8_t, Op::Equal, Op::NotEqual>(op);
    case DType::Bool:
      return among<bool, Op::And, Op::Or, Op::Xor, Op::Equal, Op::NotEqual, Op::Where>(op);
    case DType::UInt64:
      return op == Op::Philox ? philox : among<uint64_t, Op::RightShift, Op::Add, Op::And, Op::Or>(op);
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
    case pair(D::Float32, D::Bool): return kCast<float, bool>;
    case pair(D::Int32, D::UInt8): return kCast<int32_t, uint8_t>;
    case pair(D::Int64, D::UInt64): return kCast<int64_t, uint64_t>;
    default: return nullptr;
      // clang-format on
  }
}

RowLoop row_loop(Op op, DType dtype, bool first) {
  if (dtype == DType::Float32) return row_loop_for<float>(op, first);
  return dtype == DType::Float64 ? row_loop_for<double>(op, first) : nullptr;
}

}  // namespace FRAZIL_SIMD
}  // namespace frazil::tensor::cpu
