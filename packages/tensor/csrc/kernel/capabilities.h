// What a back end can do and what it prefers. The core asks this, and never a device's type.
#pragma once

#include "kernel/view.h"

namespace frazil::tensor {

struct AnchoredFusion;

// The same for all devices of one type, and known without starting any.
struct Capabilities {
  const char* name = "";  // The device type, as users spell it.

  // Execution.

  // Buffers are plain host memory, and a kernel has finished when its call returns.
  bool is_host = false;
  // An index out of range is raised by a later download() or synchronize(), not by the kernel that
  // met it. Such a back end implements Backend::read_fault and Backend::restore.
  bool defers_index_errors = false;
  // Launches can be recorded and replayed: it implements Backend::make_recorder.
  bool records = false;

  // The compiler's cost model, in bytes of memory traffic that take as long.

  // Scales the price of arithmetic, when recomputing a value is weighed against storing it.
  double arithmetic_cost = 1;
  // Running one small indexed write by itself, which is weighed against copying the array.
  int64_t small_write_cost = 1;

  // Kernels.

  // Accepts a fusion by returning the kernel's name for plans and profiles, or declines it with
  // null. It must be a pure function. If it is absent, nothing is offered.
  const char* (*name_if_fused)(const AnchoredFusion&) = nullptr;
  // Convolutions of 16-bit floats are fastest with the channels last in memory.
  bool prefers_channels_last = false;
  // Products of 16-bit floats, or in TF32, are fastest if each row has a multiple of so many bytes.
  int product_alignment = 1;
  // Sums of float32 values, and of their squares, are as fast in float64.
  bool has_fast_wide_sums = false;
  // A product with more rows than this unpacks a quantised weight into memory first.
  int64_t max_quantized_rows = 4;
  // Attention of several 16-bit queries needs a bias of moderate size: see attention_bias.h.
  bool needs_moderate_attention_bias = false;
  // It has the kernels of recurrence.h. Elsewhere a recurrent layer is a scan from the start.
  bool has_recurrent_kernel = false;
  // Collectives can sum 16-bit floats without widening them.
  bool sums_narrow_floats = false;
  // The most rows that a batched SVD takes, or zero if there is no such routine.
  int max_batched_svd_rows = 0;
  // The float32 symmetric eigensolver is unreliable, so float64 must stand in for it.
  bool needs_wide_eigh = false;
};

const Capabilities& capabilities_of(Device device);

}  // namespace frazil::tensor
