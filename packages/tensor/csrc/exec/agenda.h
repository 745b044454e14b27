// Has the ranks agree on a run of collectives at one meeting, instead of one before each.
//
// What they compare is the list of those collectives, and nothing else of the plan. So one rank may
// have traced again for a new batch length while the others have not.
#pragma once

#include "compiler/schedule.h"
#include "ops/collectives.h"

namespace frazil::tensor {

// Finds where steps that are not recorded start a new agenda. One holds collectives of a single
// group, with nothing between them that may refuse its input: the others would not hear of that.
class AgendaBreaks {
 public:
  // Takes each step in turn.
  bool starts_agenda(const Step& step);

 private:
  collectives::GroupPtr open_;
};

// The collectives among some consecutive steps.
class Agenda {
 public:
  Agenda() = default;
  Agenda(const Schedule& schedule, size_t begin, size_t end, bool is_recorded);

  bool empty() const { return entries_.empty(); }

  // Comes before the steps run one by one. If the ranks differ, each step still meets for itself.
  void waive_meetings() const;

  // The rest is for steps that are recorded. Their hosts do not wait for lookups, so the GPUs tell
  // each other of a bad index. This comes after each step is recorded, and adds that exchange.
  void after_recording(size_t step, Backend& recorder) const;
  // Meets each group. False if the first has ranks with another agenda, or with none.
  bool offer() const;
  // Calls `launch`, which replays the steps. It must follow a successful offer.
  void replay(const std::function<void()>& launch) const;

 private:
  struct Entry {
    collectives::GroupPtr group;
    int64_t count = 0;
    std::string summary;
  };

  std::vector<Entry> entries_;  // In the order in which the groups first meet.
  bool is_recorded_ = false;
  size_t faults_shared_after_ = 0;
};

}  // namespace frazil::tensor
