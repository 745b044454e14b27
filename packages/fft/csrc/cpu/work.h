// A pass on the CPU, of any length, which several threads may share.
#pragma once

#include <atomic>
#include <memory>

#include "cpu/job.h"

namespace frazil::fft::cpu {

struct Tables;

class Work {
 public:
  // As cuda::run_pass. Throws std::invalid_argument for a pass that would leave its buffers.
  Work(const Pass& pass, const Multiplier* multiplier, Precision precision, const void* in,
       void* out);

  // How many threads the pass can keep busy.
  int64_t chunks() const;

  // Takes chunks until none is left.
  void drain();

 private:
  std::shared_ptr<const Tables> tables_;
  Job job_;
  int64_t lines_, chunk_;
  std::atomic<int64_t> next_{0};
};

}  // namespace frazil::fft::cpu
