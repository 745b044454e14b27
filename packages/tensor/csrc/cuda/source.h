// The text of generated kernels.
#pragma once

#include <string>

#include "cuda/launch.h"

namespace frazil::tensor::cuda {

extern const Template kMap, kReduce, kScan, kSort, kGather, kScatter;

// What device code calls a dtype.
const char* type_name(DType dtype);

// A whole translation unit for NVRTC. It holds no text that came from a user.
std::string source_of(const Launch& launch);

}  // namespace frazil::tensor::cuda
