// Generated kernels for the host, bound once to their operands' memory and then run many times.
// For a small kernel, binding takes longer than running.
#pragma once

#include <functional>

#include "kernel/recording.h"

namespace frazil::tensor {

// To be called in order, by one thread at a time, while the operands' memory is alive.
using Prepared = std::vector<std::function<void()>>;

// What a back end on the host's memory may offer besides Backend. Each method appends work that
// gives bit for bit what the back end would, and runs nothing. It throws NotRecordable for a kernel
// that the back end would run in stages.
class PreparesKernels {
 public:
  virtual void prepare(const Map& kernel, Prepared& later) = 0;
  virtual void prepare(const Reduce& kernel, Prepared& later) = 0;
  virtual bool try_prepare(const Fused& kernel, Prepared& later) = 0;  // False declines it.

 protected:
  ~PreparesKernels() = default;
};

// Does the work now, or if there is a `later`, appends it there.
template <class Work>
void perform(Prepared* later, Work&& work) {
  if (!later) return work();
  later->emplace_back(std::forward<Work>(work));
}

}  // namespace frazil::tensor
