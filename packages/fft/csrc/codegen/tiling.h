// Chooses a sweep's radices, its threads and its layout in shared memory.
#pragma once

#include "codegen/sweep.h"

namespace frazil::fft::codegen {

// Sets the radices, and the threads of a line so that each has about `points`. False if the line
// needs more rounds or threads than there can be.
bool choose_rounds(Sweep& sweep, int64_t points, int64_t max_radix);

// Sets the strides in shared memory, for the sweep's lines of complex cells of `cell_bytes`. They
// are padded against bank conflicts as far as `max_bytes` allows.
void choose_slots(Sweep& sweep, int64_t cell_bytes, int64_t max_bytes);

int64_t shared_bytes(const Sweep& sweep, int64_t cell_bytes);

// The most points that a thread has in its registers at once.
int64_t points_held(const Sweep& sweep);

}  // namespace frazil::fft::codegen
