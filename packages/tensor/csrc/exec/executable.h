// A plan that is run many times, as those of jit are. It replays a GPU's launches from a recording,
// and writes results over donated inputs.
#pragma once

#include "exec/plan.h"

namespace frazil::tensor {

class HostReplay;

struct KernelTime {
  std::string name;
  Specs inputs, outputs;
  double seconds;
  int64_t bytes;  // Each distinct element of the inputs and outputs, once.
};

// On a GPU, each stretch of replayable steps is recorded once, and replayed from then on. On
// the host, a small plan is. Any number of threads may run it at once.
class Executable final : public Runnable {
 public:
  explicit Executable(Plan plan);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable() override;

  const Plan& plan() const { return plan_; }
  bool replays_on_host() const { return host_replay_ != nullptr; }
  const Schedule& schedule() const override { return plan_.schedule(); }

  // As Plan::run. An input marked in `donated` has one owner besides `inputs`, who keeps it only in
  // case of failure: it may be written over once nothing can fail or interrupt any more.
  Views run(Views inputs, const Poll& poll, const Mask& donated) const;
  Views run(Views inputs, const Poll& poll = {}) const override {
    return run(std::move(inputs), poll, {});
  }

  // Runs on copies of the inputs that would be written over, and times each kernel.
  std::vector<KernelTime> profile(const Views& inputs, const Poll& poll = {}) const;

 private:
  struct Segment;
  class Call;

  Plan plan_;
  const std::unique_ptr<HostReplay> host_replay_;
  std::vector<std::unique_ptr<Segment>> segments_;
  // By value: its place in a table of only those that enter or leave a segment, or -1.
  std::vector<int> places_;
  int place_count_ = 0;
};

}  // namespace frazil::tensor
