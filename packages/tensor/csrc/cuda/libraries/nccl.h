// Collectives between GPUs. A build without CUDA defines these in no_cuda.cpp.
#pragma once

#include <memory>
#include <string>

#include "kernel/backend.h"
#include "kernel/exchange.h"

namespace frazil::tensor::collectives {

// This process's GPU, joined to those of the other ranks.
class GpuLink {
 public:
  virtual ~GpuLink() = default;
  // As Group::check_lookups.
  virtual void check_lookups() = 0;
  // As Group::exchange. It only queues the work, on the current stream.
  virtual void exchange(Exchange exchange, int root, const View& input, const View& output) = 0;
  // Waits for that work and parts from the other ranks, which must do the same.
  virtual void close() = 0;
};

// One rank makes this, and all pass it to link_gpus.
std::string new_link_id();
// Returns when every rank has called it. If that or any exchange takes more than `timeout` seconds,
// the process ends.
std::unique_ptr<GpuLink> link_gpus(const std::string& id, int rank, int size, int gpu,
                                   double timeout);

}  // namespace frazil::tensor::collectives
