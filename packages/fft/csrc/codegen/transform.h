// What one call of the CUDA kernels is asked to do.
#pragma once

#include <optional>
#include <vector>

#include "codegen/sweep.h"
#include "core/layout.h"
#include "core/pass.h"

namespace frazil::fft::codegen {

// The DFT over the middle axes of (outer, lengths..., inner), of which a real one halves the last.
// `in` and `out` are the blocks of the first of those axes. Along a single axis they may be too
// short for it: missing input counts as zeros, and output that has no place is dropped.
//
// With a factor it goes there, multiplies and comes back, and `out` has the form of `in`.
struct Transform {
  Precision precision = Precision::kSingle;
  Kind kind = Kind::kComplex;
  int sign = -1;
  int64_t outer = 1, inner = 1;
  Blocks in, out;
  Factor factor = kNoFactor;
  int64_t factor_shape[4] = {1, 1, 1, 1};  // As in Multiplier, and so is the pitch.
  int64_t pitch = 1;
  Shape lengths;
  // Either all kFourier, or else real series, for a solve with walls. That has a reciprocal factor,
  // in which a mode of the first axis is the number of its waves, or with walls of its half waves.
  std::vector<Form> forms;

  // From the fields in this order, with a form after each length. Throws std::invalid_argument
  // unless they make sense together.
  static Transform decode(const std::vector<int64_t>& words);

  bool has_walls() const { return forms[0] != kFourier; }
  // Factors that are the same for the modes k and -k of the first axis may stop at the middle one.
  bool has_even_factors() const {
    return factor != kReciprocalFactor && factor_shape[1] == lengths[0] / 2 + 1;
  }
  int64_t real_bytes() const { return precision == Precision::kSingle ? 4 : 8; }
  // The length of an axis in the spectrum.
  int64_t modes(size_t axis) const;

  bool reads_real() const { return kind == Kind::kRealToHalf; }
  bool writes_real() const {
    return factor == kNoFactor ? kind == Kind::kHalfToReal : reads_real();
  }
  int64_t in_cells() const { return cells(in, reads_real()); }
  int64_t out_cells() const { return cells(out, writes_real()); }
  int64_t factor_cells() const;

 private:
  int64_t cells(Blocks blocks, bool real) const;
};

// Whether a length has only the factors 2, 3, 5 and 7.
bool is_smooth(int64_t length);

}  // namespace frazil::fft::codegen
