// Turns a transform into kernel launches. Nothing here needs a GPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/transform.h"

namespace frazil::fft::codegen {

// What the plans depend on. The defaults are those of a T4, the smallest that is supported.
struct Gpu {
  int64_t shared_bytes = 64 << 10;  // That one block may have.
  int64_t l2_bytes = 4 << 20;
  int64_t processors = 40;
  int64_t threads = 1024;  // That a processor can hold.
};

inline constexpr int64_t kMaxTileBytes = 128 << 10;

// A transform as sweeps, which have no tiles yet.
struct Route {
  struct Step {
    Sweep sweep;
    int64_t planes;
    bool pairs_with_next = false;  // The next sweep reads each plane as this one wrote it.
  };
  std::vector<Step> steps;
  int64_t spectrum_cells = 0, spill_cells = 0;  // Complex ones, in the scratch buffer.
};

Route route_of(const Transform& transform, const Gpu& gpu);

struct Launch {
  std::vector<Sweep> sweeps;  // One, or two over the same planes.
  int64_t planes = 0;
  int64_t lag = 0;  // Of the second sweep, in planes. With 0, one block takes a whole plane.
  int64_t blocks = 0, threads = 0, shared_bytes = 0;
  int64_t resident = 1;  // The blocks that a processor should hold, which limits their registers.
  bool persistent = false;  // With a lag: whether a block takes many tiles, or else one.

  // The zeros that it needs at `Arguments::finished`.
  int64_t counters() const { return lag > 0 ? planes + 1 : 0; }
};

struct Operands {
  const void *in, *factors;
  void *out, *scratch;
  double scale, edge;  // As in Pass.
};

struct Program {
  Precision precision;
  std::vector<Launch> launches;
  // The scratch buffer holds a spectrum, spilt modes, and the launches' counters.
  int64_t spill_offset = 0, counter_offset = 0, scratch_bytes = 0;
  // After so many launches the input is spent and the output untouched, or 0 if that is never so.
  size_t head = 0;

  Arguments arguments(const Launch& launch, const Operands& operands) const;
};

// None if a length has another prime factor, or a line does not fit in shared memory.
std::optional<Program> plan(const Transform& transform, const Gpu& gpu);

// A launch's CUDA source is these two in turn. Its kernel is `frazil_fft`.
std::string library_source();
std::string kernel_source(const Launch& launch, Precision precision);

}  // namespace frazil::fft::codegen
