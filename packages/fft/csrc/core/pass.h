// One pass over memory: a transform along one axis, with everything that can ride along.
#pragma once

#include <cstdint>

namespace frazil::fft {

enum class Precision : int32_t { kSingle, kDouble };
enum class Kind : int32_t { kComplex, kRealToHalf, kHalfToReal };

// An axis stored as (parts, outer, length, inner), which is the buffer of an all-to-all among
// `parts` devices. Cells past the end of the axis are padding: never read, written as zeros.
struct Blocks {
  int64_t parts = 1;
  int64_t length = 0;

  constexpr int64_t padded() const { return parts * length; }
};

// The DFT of `length` points along the middle of (outer, length, inner).
struct Pass {
  Kind kind = Kind::kComplex;
  int sign = -1;  // Of the exponent.
  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
  Blocks in, out;
  double scale = 1;
  // A further factor on the modes of a half spectrum that are their own mirror image. It makes
  // the transpose of a real pass another real pass.
  double edge = 1;
};

enum class Symbol : int32_t {
  kReal,
  kComplex,
  // 1 / (mode^2 + value), and 0 where that sum is 0: an inverse Laplacian from a plane of values.
  kReciprocal,
};

// What multiplies the spectrum between a pass and its reverse. The values have the shape
// (outer, length, middle, last), any of which may be 1. The pass's inner axis is (middle, pitch);
// its columns from `last` up to `pitch` are padding.
struct Multiplier {
  Symbol symbol = Symbol::kReal;
  const void* values = nullptr;
  int64_t shape[4] = {1, 1, 1, 1};
  int64_t pitch = 1;
};

// Throws std::invalid_argument unless this stays within the buffers that it describes.
void validate(const Pass& pass, const Multiplier* multiplier = nullptr);

}  // namespace frazil::fft
