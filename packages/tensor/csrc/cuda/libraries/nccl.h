// Collectives between GPUs. A build without CUDA defines these in no_cuda.cpp.
#pragma once

#include <memory>
#include <string>

#include "kernel/exchange.h"

namespace frazil::tensor::collectives {

// One rank makes this, and all pass it to link_gpus.
std::string new_link_id();
// Returns when every rank has called it. If that or any exchange takes more than `timeout` seconds,
// the process ends.
std::unique_ptr<GpuLink> link_gpus(const std::string& id, int rank, int size, int gpu,
                                   double timeout);

}  // namespace frazil::tensor::collectives
