// Marks the routines that exchange data with other GPUs.
#pragma once

#include "cuda/runtime/routine.h"

namespace frazil::tensor::cuda {

// Every rank must run its transfers in one order. In a graph they form a branch of their own, as
// they would on a second stream, and other kernels run beside them.
class Transfer : public Routine {};

inline bool is_transfer(const Command& command) {
  return dynamic_cast<const Transfer*>(command.routine.get()) != nullptr;
}

}  // namespace frazil::tensor::cuda
