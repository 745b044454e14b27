// The description from which a CUDA kernel is compiled. The host and NVRTC both read this file.
// Every field is an int64_t, so that a description can be written out as a list of numbers.
#pragma once

#include <cstdint>

namespace frazil::fft::codegen {

// Maps cell n of group g to the index g * group + n * step, and that to an offset in memory.
struct Axis {
  int64_t stride = 1, step = 1, group = 0;
  int64_t block = 0, jump = 0;  // Unless 0, blocks of this length lie `jump` apart.

  constexpr unsigned index(unsigned g, unsigned n) const {
    return g * unsigned(group) + n * unsigned(step);
  }
  constexpr int64_t offset(unsigned i) const {
    return block == 0 ? i * stride : i / unsigned(block) * jump + i % unsigned(block) * stride;
  }
};

// What a line is made of. Twins are two real lines, taken as the parts of a complex one.
enum Cell { kComplexCell, kRealCell, kTwinCell };
enum Buffer { kInput, kOutput, kScratch };
// How an access treats the caches: kOnce is evicted first, and kShared, for what another block of
// the same launch writes, bypasses L1.
enum Caching { kCached, kOnce, kShared };

// Where a sweep reads or writes: at o * outer, plus an offset across the lines and one along them.
struct Side {
  int64_t buffer = kInput, cell = kComplexCell, outer = 0;
  Axis along, across;
  int64_t cells = 0;   // Indices along the line from here on are read as zeros, and not written,
  int64_t padded = 0;  // but those up to here are filled with zeros.
  // Unless 0, this last mode of a half spectrum lies in a buffer of its own, so that the others fit
  // in the memory of the real rows that they are about to become.
  int64_t spill = 0;
  int64_t caching = kCached;
  int64_t wide = 0;  // Whether a load also brings its neighbours into L2.
};

inline constexpr int kMaxRounds = 6;

// An FFT in place, by decimation in frequency. Each round is one digit of a point's index: the
// first round is the highest digit of a cell, and the lowest digit of a mode.
struct Rounds {
  int64_t count = 0;
  int64_t radix[kMaxRounds] = {1, 1, 1, 1, 1, 1};
  int64_t stride[kMaxRounds] =
      {};  // Of each digit in shared memory, padded against bank conflicts.
  // Root q of a butterfly is the product of the tabulated roots q % fine and q - q % fine.
  int64_t fine[kMaxRounds] = {};
  int64_t table[kMaxRounds] = {};  // Where each round's roots start.

  // The distance between the cells of one butterfly.
  constexpr unsigned span(int round) const {
    unsigned product = 1;
    for (int r = 0; r < kMaxRounds; ++r) product *= r > round ? unsigned(radix[r]) : 1;
    return product;
  }
  constexpr unsigned slot_of_cell(unsigned n) const {
    unsigned slot = 0;
    for (int r = kMaxRounds - 1; r > 0; n /= unsigned(radix[r--])) {
      slot += n % unsigned(radix[r]) * unsigned(stride[r]);
    }
    return slot + n * unsigned(stride[0]);
  }
  constexpr unsigned slot_of_mode(unsigned k) const {
    unsigned slot = 0;
    for (int r = 0; r < kMaxRounds; k /= unsigned(radix[r++])) {
      slot += (r + 1 == count ? k : k % unsigned(radix[r])) * unsigned(stride[r]);
    }
    return slot;
  }
  // Where butterfly j starts. Those of the last round are numbered by their lowest mode.
  constexpr unsigned first_slot(int round, unsigned j) const {
    if (round + 1 == count) return slot_of_mode(j);
    const unsigned gap = span(round);
    return slot_of_cell(j / gap * gap * unsigned(radix[round]) + j % gap);
  }
};

enum Form {
  kFourier,  // The DFT of the cells, complex or real.
  kPacked,   // That of a real row of even length, which is held as half as many complex points.
  // The real series of twins, for a periodic axis, a Neumann one and a Dirichlet one.
  kHartley,
  kCosine,
  kSine,
};
enum Factor { kNoFactor, kRealFactor, kComplexFactor, kReciprocalFactor };

// One transform of all the lines along an axis. Line x of group g of outer slice o is numbered
// (o * groups + g) * width + x. A tile is some consecutive lines, which one block transforms.
struct Sweep {
  int64_t form = kFourier, points = 1, sign = -1;
  int64_t backward = 0;  // Whether it leads from modes to cells.
  int64_t scaled = 0;    // Whether it applies the transform's scale.
  int64_t groups = 1, width = 1;
  int64_t real_width = 0;  // Of twins: the last is alone if this is odd.
  Side in, out;

  // A long axis takes two sweeps, each over groups of its cells. The one next to the cells twists:
  // it multiplies mode k of group g by root g * k of the whole axis.
  int64_t twists = 0;

  // With a factor, the sweep goes to the modes, multiplies them, and comes back. The factors have
  // the axes (o, mode, x / pitch, x % pitch), and columns from `last` on repeat the one before.
  int64_t factor = kNoFactor, factor_strides[4] = {}, pitch = 1, last = 1;
  // Unless 0, x counts through bands of so many rows, and through each in strips of this width.
  int64_t band = 0, strip = 0;
  int64_t even = 0;  // Whether the factors stop at the middle mode, and mode -k has that of mode k.

  int64_t rows = 0;  // Whether neighbouring threads share a line, or else take neighbouring lines.
  int64_t lines = 1, threads = 1;  // In a tile, and for each line.
  int64_t line_slots = 0;          // The shared memory of a line, in points.
  Rounds rounds;
  int64_t pair_table = 0, twist_table = 0;

  constexpr unsigned line_of(unsigned thread) const {
    return rows ? thread / unsigned(threads) : thread % unsigned(lines);
  }
  constexpr unsigned rank_of(unsigned thread) const {
    return rows ? thread % unsigned(threads) : thread / unsigned(lines);
  }
  constexpr unsigned place(unsigned line, unsigned slot) const {
    return rows ? line * unsigned(line_slots) + slot : slot * unsigned(lines) + line;
  }
  constexpr unsigned tiles_in_plane() const { return unsigned((width + lines - 1) / lines); }
};

// A twist's root is the product of two tabulated ones, for the low bits of g * k and the others.
inline constexpr unsigned kTwistStep = 128;

// What a kernel is told when it runs. A plane is one group of one outer slice.
struct Arguments {
  const void* in[2];  // For each of its sweeps.
  void* out[2];
  const void* factors;
  void* spill;
  // For each plane, the tiles that the first sweep has written; and then the tickets taken.
  unsigned* finished;
  double scale, edge;
  unsigned planes, lag;
};

}  // namespace frazil::fft::codegen
