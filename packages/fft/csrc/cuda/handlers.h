#pragma once

#include <string>
#include <utility>
#include <vector>

namespace frazil::fft::cuda {

// XLA FFI handlers by target name; none in a build without CUDA.
std::vector<std::pair<std::string, void*>> handlers();

}  // namespace frazil::fft::cuda
