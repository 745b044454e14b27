#pragma once

#include <string>
#include <utility>
#include <vector>

namespace frazil::fft {

// XLA FFI handlers by target name.
using Handlers = std::vector<std::pair<std::string, void*>>;

Handlers cpu_handlers();
Handlers cuda_handlers();  // None in a build without CUDA.

}  // namespace frazil::fft
