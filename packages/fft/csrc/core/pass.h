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

// Complex lengths that have a CUDA kernel. Each costs compile time; cuFFT does all the others.
inline constexpr int kKernelLengths[] = {32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048};

// A real transform runs as a complex one of half its length.
bool has_kernel(Kind kind, int64_t length);

// Throws std::invalid_argument unless this stays within the buffers that it describes.
void validate(const Pass& pass, const Multiplier* multiplier = nullptr);

// Where cell `index` of an axis lies, from the axis's first cell, with no division.
class Addressing {
 public:
  constexpr Addressing(Blocks blocks, int64_t outer, int64_t inner)
      : inner_(inner),
        line_(blocks.length * inner),
        jump_((outer - 1) * line_),
        reciprocal_(blocks.parts == 1 ? 0 : (uint64_t{1} << 31) / blocks.length + 1),
        padded_(static_cast<uint32_t>(blocks.padded())) {}

  // The rounded reciprocal is exact while index * blocks.length stays below 2^31.
  static constexpr int64_t kMaxPadded = 1 << 15;

  constexpr bool contiguous() const { return reciprocal_ == 0; }
  constexpr uint32_t padded() const { return padded_; }
  constexpr int64_t step() const { return inner_; }
  constexpr int64_t origin(int64_t outer_index) const { return outer_index * line_; }
  constexpr int64_t offset(uint32_t index) const {
    const auto part = static_cast<uint32_t>(uint64_t{2 * index} * reciprocal_ >> 32);
    return index * inner_ + part * jump_;
  }

 private:
  int64_t inner_, line_, jump_;
  uint32_t reciprocal_, padded_;
};

}  // namespace frazil::fft
