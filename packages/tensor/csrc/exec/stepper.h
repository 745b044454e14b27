// The interpreter of a schedule: runs each step on its back end, and frees each value after its
// last use.
#pragma once

#include "compiler/schedule.h"

namespace frazil::tensor {

// Where steps run: on their own devices, or all on a recorder.
class Stepper {
 public:
  explicit Stepper(const Poll& poll, Backend* recorder = nullptr)
      : poll_(poll), recorder_(recorder), backend_(recorder) {}
  // Sends on what an exception has left held back.
  ~Stepper();
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  // `values` has a place for each of the schedule's.
  void run(const Schedule& schedule, const Step& step, Views& values);
  Views results_of(const Schedule& schedule, const Step& step, Views inputs);
  Views run(const Schedule& schedule, Views inputs);
  void flush();

 private:
  const Poll& poll_;
  Backend* const recorder_;
  Backend* backend_;
  Device device_;
};

bool is_view(const Step& step);

// Gives memory and values to the outputs of a step that has nests. An input whose buffer has no
// other owner may be overwritten.
void run_nests(Backend& backend, const Step& step, Views inputs, Views& outputs);

// Runs a kernel that a back end has declined, one reduction at a time.
void run_in_stages(Backend& backend, const Fused& kernel);

}  // namespace frazil::tensor
