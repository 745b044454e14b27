// Small fixed kernels that the runtime itself needs: batched copies, test data, timing and checks.
// The caller must hold Queue::Lock.
#pragma once

#include "cuda/runtime/dispatcher.h"

namespace frazil::tensor::cuda {

// Compiling starts with the first call.
enum class UtilityKernel { Copy, Noise, Delay, ReadFault, AssertNoFault, Verify };
RoutinePtr utility_kernel(DeviceContext& context, UtilityKernel which);

struct Copy {
  int64_t to, from, bytes;
};
// As few launches as will do them all. They list no accesses.
std::vector<Command> copies(const RoutinePtr& kernel, const std::vector<Copy>& list);

// Fills with bits that are ordinary numbers in every float dtype. Zeros would draw less power, and
// time faster than real data.
void fill_with_noise(DeviceContext& context, void* data, size_t bytes);
// Fills with 1 and -1 at random, in a dtype of floats or complex numbers.
void fill_with_signs(DeviceContext& context, void* data, size_t bytes, DType dtype);

// The GPU's seconds for what each of work(0), ..., work(count - 1) puts on the current stream,
// about `launches` in all. It waits.
std::vector<double> time_each(DeviceContext& context, size_t count, size_t launches,
                              const std::function<void(size_t)>& work);

}  // namespace frazil::tensor::cuda
