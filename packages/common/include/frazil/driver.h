// What the CUDA driver reports, in terms that need no CUDA header.
#pragma once

#include <string>
#include <vector>

namespace frazil {

struct Gpu {
  std::string name;
  int architecture;  // 90 for sm_90
};

struct DriverStatus {
  int error;  // a cudaError_t
  std::string message;
  int version;  // 13000 for CUDA 13.0; 0 with no driver
  std::vector<Gpu> gpus;
};

// Starts the driver but makes no context, so it takes no GPU memory.
DriverStatus probe_driver();

}  // namespace frazil
