// Uniform and normal values in every float type, with a range or a scale.
#pragma once

#include <cfloat>

#include "samplers/element.h"

namespace frazil::chacha {

// float32 and narrower. The narrow types round down, so each value has the weight of its gap.
struct Uniform32 {
  static constexpr Map kMap = Map::uniform;
  float low = 0, span = 1, last = 0x1.fffffep-1f;
  bool valid = true;

  CHACHA_INLINE Uniform32(const Plan& plan, u64 row, u64 offset) {
    if (plan.params[0].type == Type::none) return;
    low = bound(plan, plan.params[0].real(row, offset));
    const float high = bound(plan, plan.params[1].real(row, offset));
    span = high - low;
    last = low < high ? bit_cast<float>(static_cast<u32>(step_down(bit_cast<u32>(high), 4))) : low;
    if (last < 0 && last > -FLT_MIN && low <= -FLT_MIN) last = -FLT_MIN;  // XLA would read 0.
    valid = span >= 0 && span <= FLT_MAX;
  }

  static CHACHA_INLINE float bound(const Plan& plan, double value) {
    return widen(narrow(static_cast<float>(value), plan.type), plan.type);
  }

  CHACHA_INLINE u64 operator()(const Element& e) const {
    const float value = lesser(low + bit_cast<float>(e.block[e.place]) * span, last);
    const u32 bits = narrow(value, e.type);
    return widen(bits, e.type) > value ? step_down(bits, 2) : bits;
  }
};

struct Uniform64 {
  static constexpr Map kMap = Map::none;
  double low = 0, span = 1, last = 1;
  bool valid = true;

  CHACHA_INLINE Uniform64(const Plan& plan, u64 row, u64 offset) {
    if (plan.params[0].type == Type::none) return;
    low = plan.params[0].real(row, offset);
    const double high = plan.params[1].real(row, offset);
    span = high - low;
    last = low < high ? bit_cast<double>(step_down(bit_cast<u64>(high), 8)) : low;
    if (last < 0 && last > -DBL_MIN && low <= -DBL_MIN) last = -DBL_MIN;
    valid = span >= 0 && span <= DBL_MAX;
  }

  CHACHA_INLINE u64 operator()(const Element& e) const {
    const double unit = static_cast<i64>(join(e.block + 2 * e.place) >> 11) * 0x1p-53;
    return bit_cast<u64>(lesser(low + unit * span, last));
  }
};

template <class Real>
struct Affine {
  Real mean = 0, scale = 1;
  bool valid = true;

  CHACHA_INLINE Affine(const Plan& plan, u64 row, u64 offset) {
    if (plan.params[0].type == Type::none) return;
    mean = static_cast<Real>(plan.params[0].real(row, offset));
    scale = static_cast<Real>(plan.params[1].real(row, offset));
    valid = mean - mean == 0 && scale - scale == 0 && scale >= 0;
  }
};

struct Normal32 : Affine<float> {
  static constexpr Map kMap = Map::normal;
  using Affine::Affine;

  CHACHA_INLINE u64 operator()(const Element& e) const {
    return narrow(mean + scale * bit_cast<float>(e.block[e.place]), e.type);
  }
};

// Maps::normal_pair with words twice as wide.
struct Normal64 : Affine<double> {
  static constexpr Map kMap = Map::none;
  using Affine::Affine;

  CHACHA_INLINE u64 operator()(const Element& e) const {
    const u32* pair = e.block + 2 * (e.place & ~1);
    const u64 a = join(pair), b = join(pair + 2);
    const double u = a * 0x1p-64 + (b * 0x1p-128 + 0x1p-129);
    const double radius = sqrt(0x1p-54 - 2 * log(u));
    const double t = (bit_cast<double>((b << 12 >> 12) | u64{1} << 62) - 3) + 0x1p-52;
    const double value = radius * sin(1.5707963267948966 * (e.place & 1 ? 1 - fabs(t) : t));
    return bit_cast<u64>(mean + scale * (b >> 52 & 1 ? -value : value));
  }
};

}  // namespace frazil::chacha
