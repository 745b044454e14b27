#include "cpu/loops.h"

#include <stdexcept>

#include "cpu/loop_templates.h"
#include "cpu/simd/half.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

template <class T>
constexpr Loop kLoops[] = {
#define FRAZIL_ROW(Enumerator, ...) loop_if_defined<Op::Enumerator, T>(),
    FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW
};

template <uint16_t (*narrow)(float)>
uint16_t from_double(double x) {
  return narrow(rounded_to_odd(x));
}

// A step in float32 would round back to where it began.
template <float (*widen)(uint16_t)>
void next_half(void* out, const void* a, const void* b, const void*, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    const uint16_t from = static_cast<const uint16_t*>(a)[i];
    const uint16_t to = static_cast<const uint16_t*>(b)[i];
    const float x = widen(from), y = widen(to);
    static_cast<uint16_t*>(out)[i] = x != x               ? from
                                     : y != y || x == y   ? to
                                     : x == 0             ? (to & 0x8000) | 1
                                     : (x < y) == (x > 0) ? from + 1
                                                          : from - 1;
  }
}

}  // namespace

Loop op_loop(Op op, DType dtype) {
  if (dtype == DType::Float16) return next_half<from_float16>;
  if (dtype == DType::BFloat16) return next_half<from_bfloat16>;
  Loop loop = FRAZIL_SIMD_SELECT(fast_op)(op, dtype);
  if (!loop) {
    loop = with_type(dtype, [&](auto x) { return kLoops<decltype(x)>[static_cast<int>(op)]; });
  }
  if (!loop) {
    throw std::logic_error(std::string(info_of(op).name) + " does not take " + name_of(dtype));
  }
  return loop;
}

Loop cast_loop(DType from, DType to) {
  if (const Loop loop = FRAZIL_SIMD_SELECT(fast_cast)(from, to)) return loop;
  if (to == DType::Float16) return convert_each<double, uint16_t, from_double<to_float16>>;
  if (to == DType::BFloat16) return convert_each<double, uint16_t, from_double<to_bfloat16>>;
  return with_type(from, [&](auto x) {
    return with_type(to, [](auto y) { return kCast<decltype(x), decltype(y)>; });
  });
}

Fold fold_loop(Reduction reduction, DType dtype, bool columns) {
  if (dtype == DType::UInt64) return fold_for<uint64_t>(reduction, columns);
  if (dtype == DType::Complex128) return fold_for<std::complex<double>>(reduction, columns);
  return FRAZIL_SIMD_SELECT(fast_fold)(reduction, dtype, columns);
}

}  // namespace frazil::tensor::cpu
