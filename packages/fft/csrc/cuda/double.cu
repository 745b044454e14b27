// One precision to a file, so that the two compile side by side.
#include "cuda/launch.cuh"

namespace frazil::fft::cuda {

template void run_pass<double>(const Pass&, const Multiplier*, const void*, void*, cudaStream_t);

}  // namespace frazil::fft::cuda
