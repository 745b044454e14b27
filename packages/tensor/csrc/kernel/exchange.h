// The collective operations that MPI and NCCL are asked to do, between processes called ranks.
#pragma once

#include <functional>

#include "kernel/backend.h"

namespace frazil::tensor::collectives {

enum class Exchange {
  AllReduce,      // The sum over ranks.
  AllGather,      // Each rank's value, along a new leading axis.
  ReduceScatter,  // Element `rank` of the leading axis of the sum.
  Broadcast,      // The root's value.
  Reduce,         // The sum at the root, and zeros elsewhere.
  // These two send nothing.
  Keep,  // The value itself.
  Take,  // Element `rank` of the leading axis.
};
inline constexpr const char* kExchangeNames[] = {
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "keep", "take"};

// This process's GPU, joined to those of the other ranks of a group. A `backend` is that GPU's, or
// one of its recorders.
class GpuLink {
 public:
  virtual ~GpuLink() = default;
  // Throws if the GPU has met a bad index. Unless it may `wait`, only if that is known by now.
  virtual void check_lookups(bool wait) = 0;
  // For dense views that are not empty. Reduce need not write the output of a rank but the root.
  virtual void exchange(Backend& backend, Exchange exchange, int root, const View& input,
                        const View& output) = 0;
  // An exchange after which a bad index on record with any rank's GPU is on record with all.
  virtual void share_faults(Backend& backend) = 0;
  // Calls `launch`, which queues exchanges. If they take too long, the process ends.
  virtual void timed(const std::function<void()>& launch) = 0;
  // Waits for the GPU. After that the other ranks may leave.
  virtual void close() = 0;
};

}  // namespace frazil::tensor::collectives
