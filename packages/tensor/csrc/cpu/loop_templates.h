// Templates of the elementwise and reduction loops, compiled portably and for each instruction set.
//
// All of it has internal linkage and, for real types, calls only builtins, so that the linker
// cannot merge code built for one instruction set into another.
#pragma once

#include <limits>
#include <type_traits>

#include "cpu/loops.h"
#include "cpu/scalar_math.h"

namespace frazil::tensor::cpu {
namespace {

#define FRAZIL_SHARED_SOURCE(...) __VA_ARGS__
#include "kernel/scalar_helpers.inc"
#undef FRAZIL_SHARED_SOURCE

template <class T>
constexpr Kind kKindOf = std::is_same_v<T, bool>       ? kBool
                         : std::is_floating_point_v<T> ? kFloat
                         : !std::is_integral_v<T>      ? kComplex
                         : std::is_signed_v<T>         ? kSigned
                                                       : kUnsigned;

// Compilers vectorise loops over bytes, but not over bool.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <Op>
struct Expression;
#define FRAZIL_ROW(Enumerator, name, arity, kinds, result, cost, expression, ...) \
  template <>                                                                     \
  struct Expression<Op::Enumerator> {                                             \
    template <class T, class A>                                                   \
    static auto of(A a, [[maybe_unused]] T b, [[maybe_unused]] T c) {             \
      return expression;                                                          \
    }                                                                             \
  };
FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW

template <Op op, class T>
void apply(void* __restrict out, const void* __restrict a, const void* __restrict b,
           const void* __restrict c, int64_t n) {
  constexpr OpInfo info = info_of(op);
  using S = Stored<T>;
  using A = std::conditional_t<op == Op::Where, uint8_t, S>;
  using Value = decltype(Expression<op>::of(A(), S(), S()));
  using R = std::conditional_t<
      info.result == Result::Bool, bool,
      std::conditional_t<kKindOf<T> == kComplex || op == Op::MakeComplex, Value, T>>;
#ifdef FRAZIL_SIMD
#pragma GCC unroll 4
#endif
  for (int64_t i = 0; i < n; ++i) {
    const S second = info.arity > 1 ? static_cast<const S*>(b)[i] : S();
    const S third = info.arity > 2 ? static_cast<const S*>(c)[i] : S();
    static_cast<Stored<R>*>(out)[i] =
        static_cast<R>(Expression<op>::of(static_cast<const A*>(a)[i], second, third));
  }
}

template <Op op, class T>
constexpr Loop loop_if_defined() {
  if constexpr (op == Op::Philox ? std::is_same_v<T, uint64_t>
                                 : (info_of(op).kinds & kKindOf<T>) != 0) {
    return apply<op, T>;
  } else {
    return nullptr;
  }
}

template <class To, class From>
inline To converted(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != From(0);
  } else if constexpr (kKindOf<From> == kComplex && kKindOf<To> != kComplex) {
    return converted<To>(x.real());
  } else if constexpr (kKindOf<From> == kFloat && std::is_integral_v<To>) {
    constexpr To least = std::numeric_limits<To>::min(), most = std::numeric_limits<To>::max();
    return x != x ? To(0) : x <= From(least) ? least : x >= From(most) ? most : To(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class From, class To, To (*convert)(From)>
void convert_each(void* __restrict out, const void* __restrict a, const void*, const void*,
                  int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    static_cast<Stored<To>*>(out)[i] = convert(static_cast<const From*>(a)[i]);
  }
}

template <class From, class To>
constexpr Loop kCast = convert_each<Stored<From>, To, converted<To, Stored<From>>>;

// Whether x replaces `best`. The first NaN stays.
template <Reduction r, class T>
inline bool beats(T x, T best) {
  constexpr bool largest = r == Reduction::Max || r == Reduction::ArgMax;
  return !(largest ? x <= best : x >= best) & (best == best);
}

template <Reduction r, class T>
inline T combined(T a, T b) {
  if constexpr (r == Reduction::Sum) {
    return a + b;
  } else if constexpr (r == Reduction::Prod) {
    return a * b;
  } else {
    return beats<r>(b, a) ? b : a;
  }
}

template <Reduction r>
constexpr bool kFindsPosition = r == Reduction::ArgMax || r == Reduction::ArgMin;

template <Reduction r, class T>
using Accumulator =
    std::conditional_t<std::is_same_v<T, float> && (r == Reduction::Sum || r == Reduction::Prod),
                       double, T>;

// Independent lanes let the loop be vectorised, and keep each chain of roundings short.
template <Reduction r, class T>
inline T fold_line(const T* x, int64_t n) {
  constexpr int kWays = 16;
  T result = x[0];
  int64_t i = 1;
  if (n >= kWays) {
    T lanes[kWays];
    for (int j = 0; j < kWays; ++j) lanes[j] = x[j];
    // Four at a time, so that the lanes do not wait for each other's results.
    for (i = kWays; i + 4 * kWays <= n; i += 4 * kWays) {
      const T* next = x + i;
#pragma GCC unroll 4
      for (int j = 0; j < kWays; ++j) {
        lanes[j] = combined<r>(lanes[j],
                               combined<r>(combined<r>(next[j], next[j + kWays]),
                                           combined<r>(next[j + 2 * kWays], next[j + 3 * kWays])));
      }
    }
    for (; i + kWays <= n; i += kWays) {
#pragma GCC unroll 4
      for (int j = 0; j < kWays; ++j) lanes[j] = combined<r>(lanes[j], x[i + j]);
    }
#pragma GCC unroll 1
    for (int j = 0; j < 4; ++j) {
      lanes[j] = combined<r>(combined<r>(lanes[j], lanes[j + 4]),
                             combined<r>(lanes[j + 8], lanes[j + 12]));
    }
    result = combined<r>(combined<r>(lanes[0], lanes[1]), combined<r>(lanes[2], lanes[3]));
  }
  for (; i < n; ++i) result = combined<r>(result, x[i]);
  return result;
}

// As fold_line. Looking for NaN on the side leaves each lane one instruction to wait for.
template <Reduction r, class T>
inline T extreme_of_line(const T* x, int64_t n) {
  constexpr int kWays = 16;
  if (n < 2 * kWays) return fold_line<r>(x, n);
  constexpr bool largest = r == Reduction::Max || r == Reduction::ArgMax;
  const auto better = [](T a, T b) { return (largest ? a > b : a < b) ? a : b; };
  T lanes[kWays], nans[kWays] = {};
  for (int j = 0; j < kWays; ++j) lanes[j] = x[j];
  const auto add = [&](const T* next) {
#pragma GCC unroll 4
    for (int j = 0; j < kWays; ++j) {
      lanes[j] = better(next[j], lanes[j]);
      nans[j] += next[j] == next[j] ? T(0) : T(1);
    }
  };
  for (int64_t i = 0; i + kWays < n; i += kWays) add(x + i);
  add(x + n - kWays);
  if (fold_line<Reduction::Sum>(nans, kWays) != 0) return fold_line<r>(x, n);
#pragma GCC unroll 1
  for (int j = 0; j < 4; ++j) {
    lanes[j] = better(better(lanes[j], lanes[j + 4]), better(lanes[j + 8], lanes[j + 12]));
  }
  return better(better(lanes[0], lanes[1]), better(lanes[2], lanes[3]));
}

template <Reduction r, class T>
inline T folded(const T* x, int64_t n) {
  if constexpr (kKindOf<T> == kFloat && r != Reduction::Sum && r != Reduction::Prod) {
    return extreme_of_line<r>(x, n);
  } else {
    return fold_line<r>(x, n);
  }
}

template <Reduction r, class T>
void fold_lines(const FoldBlock& block) {
  using A = Accumulator<r, T>;
  const T* x = static_cast<const T*>(block.values);
  A* results = static_cast<A*>(block.results);
  for (int64_t i = 0; i < block.lines; ++i, x += block.width) {
    const A value = folded<r>(x, block.width);
    if constexpr (kFindsPosition<r>) {
      if (!block.fresh && !beats<r>(value, results[i])) continue;
      int64_t j = 0;
      while (j + 1 < block.width && x[j] != value && x[j] == x[j]) ++j;
      results[i] = value;
      block.positions[i] = block.first + j;
    } else {
      results[i] = block.fresh ? value : combined<r>(results[i], value);
    }
  }
}

template <Reduction r, class T>
void fold_columns(const FoldBlock& block) {
  using A = Accumulator<r, T>;
  const int64_t width = block.width;
  A* __restrict results = static_cast<A*>(block.results);
  int64_t* __restrict positions = block.positions;
  for (int64_t i = 0; i < block.lines; ++i) {
    const T* __restrict x = static_cast<const T*>(block.values) + i * width;
    const int64_t position = block.first + i;
    if (i == 0 && block.fresh) {
      for (int64_t j = 0; j < width; ++j) results[j] = x[j];
      if constexpr (kFindsPosition<r>) {
        for (int64_t j = 0; j < width; ++j) positions[j] = position;
      }
      continue;
    }
    if (r == Reduction::Sum && i + 4 <= block.lines) {
      for (int64_t j = 0; j < width; ++j) {
        A value = results[j];
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) value = combined<r, A>(value, x[k * width + j]);
        results[j] = value;
      }
      i += 3;
      continue;
    }
    if constexpr (kFindsPosition<r>) {
      for (int64_t j = 0; j < width; ++j) {
        positions[j] += (position - positions[j]) & -int64_t{beats<r>(x[j], results[j])};
      }
    }
    for (int64_t j = 0; j < width; ++j) results[j] = combined<r, A>(results[j], x[j]);
  }
}

// A line is summed about its own mean, and then joined to what came before as by Chan et al.
template <class T>
void spread_lines(const FoldBlock& block) {
  const T* x = static_cast<const T*>(block.values);
  double* spreads = static_cast<double*>(block.results);
  const int64_t n = block.width;
  const auto sum = [&](const auto& term) {
    double lanes[16] = {}, total = 0;
    int64_t i = 0;
    for (; i + 16 <= n; i += 16) {
      for (int j = 0; j < 16; ++j) lanes[j] += term(x[i + j]);
    }
    for (; i < n; ++i) total += term(x[i]);
    for (double lane : lanes) total += lane;
    return total;
  };
  for (int64_t i = 0; i < block.lines; ++i, x += n) {
    // Measured from the first value, the mean of equal values is exact.
    const double first = x[0], mean = first + sum([=](double value) { return value - first; }) / n;
    const double spread = sum([=](double value) { return (value - mean) * (value - mean); });
    if (block.fresh) {
      spreads[i] = spread;
      block.means[i] = mean;
      continue;
    }
    const double gap = mean - block.means[i], share = static_cast<double>(n) / (block.first + n);
    spreads[i] += spread + gap * gap * share * block.first;
    block.means[i] += gap * share;
  }
}

// Welford's update.
template <class T>
void spread_columns(const FoldBlock& block) {
  double* __restrict spreads = static_cast<double*>(block.results);
  double* __restrict means = block.means;
  const int64_t width = block.width;
  for (int64_t j = 0; block.fresh && j < width; ++j) spreads[j] = means[j] = 0;
  for (int64_t i = 0; i < block.lines; ++i) {
    const T* __restrict x = static_cast<const T*>(block.values) + i * width;
    const double share = 1.0 / (block.first + i + 1);
    for (int64_t j = 0; j < width; ++j) {
      const double gap = x[j] - means[j];
      means[j] += gap * share;
      spreads[j] += gap * (x[j] - means[j]);
    }
  }
}

template <class T>
Fold fold_for(Reduction reduction, bool columns) {
  if constexpr (std::is_same_v<T, double>) {
    if (reduction == Reduction::Spread) return columns ? spread_columns<T> : spread_lines<T>;
  }
#define FRAZIL_CASE(r) \
  if (reduction == r) return columns ? fold_columns<r, T> : fold_lines<r, T>
  FRAZIL_CASE(Reduction::Sum);
  FRAZIL_CASE(Reduction::Prod);
  if constexpr (kKindOf<T> != kComplex) {
    FRAZIL_CASE(Reduction::Max);
    FRAZIL_CASE(Reduction::Min);
    FRAZIL_CASE(Reduction::ArgMax);
    FRAZIL_CASE(Reduction::ArgMin);
  }
#undef FRAZIL_CASE
  return nullptr;
}

}  // namespace
}  // namespace frazil::tensor::cpu
