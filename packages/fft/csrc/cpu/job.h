// What the vector kernels are given: plain data, since each instruction set has its own copy.
#pragma once

#include "core/pass.h"
#include "core/roots.h"
#include "frazil/simd.h"

namespace frazil::fft::cpu {

// Lengths with a larger prime factor become a convolution of a power-of-two length (Bluestein).
inline constexpr int kMaxRadix = 61;

// One point of a tile of lines at the widest vectors: real parts, then imaginary ones.
struct alignas(64) Room {
  char bytes[128];
};

struct Job {
  Pass pass;
  Multiplier multiplier;  // None if it has no values.
  Precision precision;
  const void* in;
  void* out;

  int64_t points;      // Of the complex DFT: half of an even real length, else the length.
  int64_t fft_points;  // The same, or the length of the convolution.
  const int* radices;
  const Complex<double>* roots;     // Of order fft_points.
  const Complex<double>* halves;    // Of order 2 * points, for an even real length.
  const Complex<double>* chirp;     // Null without a convolution.
  const Complex<double>* response;  // The spectrum of the conjugate chirp, over fft_points.
};

// Transforms lines [first, last) of the outer * inner, in 2 * (fft_points + 1) of `room`.
FRAZIL_SIMD_DECLARE(void run_lines(const Job& job, int64_t first, int64_t last, Room* room);)

}  // namespace frazil::fft::cpu
