// Tells the bindings whether a GPU may have a bad index on record.
#include "cuda/api.h"
#include "cuda/runtime/dispatcher.h"

namespace frazil::tensor::cuda {

bool has_unchecked_lookups(int index) {
  // Without the queue's lock, which may be held for as long as a library blocks.
  return __atomic_load_n(&device_context(index).faults.unchecked, __ATOMIC_RELAXED) != 0;
}

}  // namespace frazil::tensor::cuda
