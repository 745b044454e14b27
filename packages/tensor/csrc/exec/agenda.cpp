#include "exec/agenda.h"

#include <algorithm>
#include <utility>

#include "compiler/commit.h"

namespace frazil::tensor {
namespace {

const collectives::Appointment* appointment_of(const Step& step) {
  return step.primitive ? collectives::appointment_of(*step.primitive) : nullptr;
}

bool may_refuse_input(const PrimitivePtr& primitive) {
  return primitive && (!primitive->replayable() || primitive->is_user_defined() ||
                       checks_indices({primitive, {}, {}}));
}

}  // namespace

bool AgendaBreaks::starts_agenda(const Step& step) {
  if (const auto* appointment = appointment_of(step)) {
    return std::exchange(open_, appointment->group) != appointment->group;
  }
  if (open_ && may_refuse_input(step.primitive)) open_ = nullptr;
  return false;
}

Agenda::Agenda(const Schedule& schedule, size_t begin, size_t end, bool is_recorded)
    : is_recorded_(is_recorded), faults_shared_after_(end - 1) {
  for (size_t i = begin; i < end; ++i) {
    const Step& step = schedule.steps[i];
    const auto* appointment = appointment_of(step);
    if (!appointment) {
      // As late as can be, but before the flag that holds the step's updates back is read.
      if (!empty() && step.primitive && reads_fault({step.primitive, {}, {}})) {
        faults_shared_after_ = std::min(faults_shared_after_, i - 1);
      }
      continue;
    }
    faults_shared_after_ = end - 1;
    const auto is_it = [&](const Entry& entry) { return entry.group == appointment->group; };
    const auto found = std::find_if(entries_.begin(), entries_.end(), is_it);
    Entry& entry = found != entries_.end() ? *found : entries_.emplace_back();
    entry.group = appointment->group;
    entry.summary += appointment->intent + "\n";
    ++entry.count;
  }
  for (Entry& entry : entries_) {
    entry.summary = std::to_string(entry.count) + (is_recorded ? " recorded" : "") +
                    " collectives [" + std::to_string(std::hash<std::string>()(entry.summary)) +
                    "] in one of " + std::to_string(entries_.size()) + " groups";
  }
}

void Agenda::waive_meetings() const {
  if (is_recorded_ || empty() || entries_[0].count < 2) return;
  if (offer()) entries_[0].group->agreed = entries_[0].count;
}

void Agenda::after_recording(size_t step, Backend& recorder) const {
  if (step != faults_shared_after_) return;
  for (const Entry& entry : entries_) entry.group->link->share_faults(recorder);
}

bool Agenda::offer() const {
  size_t accepted = 0;
  try {
    for (const Entry& entry : entries_) {
      if (collectives::offer(*entry.group, entry.summary, !is_recorded_)) {
        ++accepted;
      } else if (accepted == 0) {
        return false;
      } else {
        throw std::runtime_error(
            "distributed: the ranks of a group differ in the collectives of a jitted function. "
            "Where one uses several groups on a GPU, their ranks must all make the same calls in "
            "it, with equal shapes, dtypes and options; run it without jit to see which differs");
      }
    }
  } catch (...) {
    for (size_t i = 0; i < accepted; ++i) collectives::withdraw(*entries_[i].group);
    throw;
  }
  return true;
}

void Agenda::replay(const std::function<void()>& launch) const {
  try {
    entries_[0].group->link->timed(launch);
  } catch (...) {
    for (const Entry& entry : entries_) entry.group->break_off();
    throw;
  }
}

}  // namespace frazil::tensor
