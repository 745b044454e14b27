#include "core/pass.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace frazil::fft {
namespace {

[[noreturn]] void refuse(const std::string& expected, int64_t received) {
  throw std::invalid_argument("FFT pass: expected " + expected + ", got " +
                              std::to_string(received));
}

void validate_side(Blocks blocks, int64_t length, bool real) {
  if (blocks.parts < 1) refuse("at least one part", blocks.parts);
  if (real && (blocks.parts != 1 || blocks.length != length)) {
    refuse("whole real rows of " + std::to_string(length), blocks.length);
  }
  if (blocks.padded() < length) {
    refuse("blocks that hold " + std::to_string(length) + " cells", blocks.padded());
  }
}

void validate_multiplier(const Pass& pass, const Multiplier& multiplier) {
  if (pass.kind != Kind::kComplex) refuse("a complex pass", static_cast<int>(pass.kind));
  if (multiplier.pitch < 1 || pass.inner % multiplier.pitch != 0) {
    refuse("a pitch that divides " + std::to_string(pass.inner), multiplier.pitch);
  }
  const int64_t full[] = {pass.outer, pass.length, pass.inner / multiplier.pitch};
  for (int axis = 0; axis < 3; ++axis) {
    if (multiplier.shape[axis] != 1 && multiplier.shape[axis] != full[axis]) {
      refuse("a multiplier axis of 1 or " + std::to_string(full[axis]), multiplier.shape[axis]);
    }
  }
  if (multiplier.shape[3] < 1 || multiplier.shape[3] > multiplier.pitch) {
    refuse("multiplier rows of at most " + std::to_string(multiplier.pitch), multiplier.shape[3]);
  }
  if (multiplier.symbol == Symbol::kReciprocal && multiplier.shape[1] != 1) {
    refuse("one plane of values for a reciprocal", multiplier.shape[1]);
  }
}

}  // namespace

void validate(const Pass& pass, const Multiplier* multiplier) {
  if (pass.length < 1) refuse("a positive length", pass.length);
  if (pass.sign != 1 && pass.sign != -1) refuse("a sign of 1 or -1", pass.sign);
  if (pass.outer < 1 || pass.inner < 1) refuse("some lines", std::min(pass.outer, pass.inner));
  if (pass.kind != Kind::kComplex && pass.inner != 1) refuse("real rows of stride 1", pass.inner);
  const int64_t half = pass.length / 2 + 1;
  const bool to_half = pass.kind == Kind::kRealToHalf, to_real = pass.kind == Kind::kHalfToReal;
  validate_side(pass.in, to_real ? half : pass.length, to_half);
  validate_side(pass.out, to_half ? half : pass.length, to_real);
  if (multiplier != nullptr) validate_multiplier(pass, *multiplier);
}

}  // namespace frazil::fft
