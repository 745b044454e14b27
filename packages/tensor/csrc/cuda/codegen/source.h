// Generates the CUDA source of a launch.
#pragma once

#include <string>

#include "cuda/codegen/launch.h"

namespace frazil::tensor::cuda {

extern const KernelTemplate kMap, kSweep, kRows, kLongRows, kScan, kSort, kGather, kScatter, kRadix,
    kPartition, kSelect, kRuns, kScatterLines, kIntegerProduct, kTranspose, kResample,
    kResampleTerms, kResampleWeights, kRestore, kSearch, kTally, kDepthwise, kShortAttention,
    kTiledAttention, kBiasTiles;

// The dtype's type in device code. Those that C++ lacks are defined in device/numbers.cuh.
const char* type_name(DType dtype);

// For each value, how many reductions in a row it waits for.
std::vector<int> levels_of(const Program& program);

// The program as the structs that the templates call: see source_stages.cpp.
std::string stages_of(const Program& program, const Staging& staging);

// A whole translation unit for NVRTC. It holds no text that came from a user.
std::string source_of(const Launch& launch);

}  // namespace frazil::tensor::cuda
