#include "cuda/handlers.h"

namespace frazil::fft::cuda {

std::vector<std::pair<std::string, void*>> handlers() { return {}; }

}  // namespace frazil::fft::cuda
