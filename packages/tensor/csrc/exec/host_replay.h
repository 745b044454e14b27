// Replays a small schedule on the host, as a GPU replays a recording.
//
// On a few hundred elements, most of a step's time goes into laying out, allocating and binding its
// operands. So a schedule that keeps coming back gets memory of its own for all its values, and its
// kernels are bound to that once. A run copies the inputs in, and the results out.
#pragma once

#include <atomic>
#include <optional>

#include "compiler/schedule.h"

namespace frazil::tensor {

class HostReplay {
 public:
  // Null unless the schedule, which must outlive the result, is small and has no effects.
  static std::unique_ptr<HostReplay> of(const Schedule& schedule);
  ~HostReplay();

  // What run_schedule gives, sharing memory just as that would, but with no input written over.
  // Nothing if the inputs have other layouts than the recorded ones, or another run is under way.
  std::optional<Views> try_run(const Views& inputs);

 private:
  class Tape;
  explicit HostReplay(const Schedule& schedule);

  const Schedule& schedule_;
  std::atomic<bool> busy_{false};  // It guards the rest.
  int runs_ = 0;
  std::unique_ptr<Tape> tape_;
};

}  // namespace frazil::tensor
