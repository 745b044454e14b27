#include "exec/executable.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include "compiler/meetings.h"
#include "exec/agenda.h"
#include "exec/host_replay.h"
#include "exec/stepper.h"
#include "exec/tail.h"
#include "kernel/recording.h"

namespace frazil::tensor {
namespace {

constexpr size_t kMaxRecordings = 16;  // Of one segment, for different layouts of its inputs.

int64_t bytes_of(const Spec& spec) { return element_count(spec.shape) * size_of(spec.dtype); }

bool is_recordable(const Schedule& schedule, const Step& step) {
  return schedule.options.has(Pass::Arena) && capabilities_of(step.device).records &&
         (!step.primitive || step.primitive->replayable());
}

// Donated memory, wrapped so that a step takes itself for the only owner and writes over it, while
// the caller still keeps it alive.
struct Loan : Buffer {
  explicit Loan(std::shared_ptr<Buffer> from) : lender(std::move(from)) {
    data = lender->data;
    bytes = lender->bytes;
  }
  std::shared_ptr<Buffer> lender;
};

int64_t bytes_moved(const Schedule& schedule, const Step& step, const Views& values) {
  int64_t bytes = 0;
  for (int id : step.outputs) bytes += bytes_of(schedule.specs[id]);
  for (int id : step.inputs) {
    const View& view = values[id];
    int64_t count = size_of(view.dtype);
    for (int i = 0; i < view.rank(); ++i) count *= view.strides[i] != 0 ? view.shape[i] : 1;
    bytes += count;
  }
  return bytes;
}

}  // namespace

// Consecutive steps that are all recorded together, or none of them.
struct Executable::Segment {
  struct Variant {
    std::vector<int64_t> layout;
    std::shared_ptr<Recording> recording;
    std::vector<int64_t> bytes;  // Of each step.
  };

  size_t begin, end;
  std::optional<Tail> tail;  // If it is the plan's tail.
  Agenda agenda;
  std::atomic<bool> recordable;
  Ids inputs, outputs;  // Values that come from outside, and those that outlive it.
  Mask released;        // By input.
  std::vector<std::pair<int, int>> replacements;

  std::mutex mutex;
  std::vector<std::shared_ptr<const Variant>> variants;  // The most recently used first.

  void find_borders(const Schedule& schedule, std::vector<int>& seen, int number);
  std::shared_ptr<const Variant> find(const std::vector<int64_t>& layout);
  void add(std::shared_ptr<const Variant> variant);
};

// `seen` says for each value which segment met it last, or minus which one released it.
void Executable::Segment::find_borders(const Schedule& schedule, std::vector<int>& seen,
                                       int number) {
  for (size_t i = begin; i < end; ++i) {
    const Step& step = schedule.steps[i];
    for (int id : step.inputs) {
      if (std::exchange(seen[id], number) != number) inputs.push_back(id);
    }
    for (int id : step.outputs) seen[id] = number, outputs.push_back(id);
    for (int id : step.released) seen[id] = -number;
  }
  for (int id : inputs) released.push_back(seen[id] == -number);
  const auto is_gone = [&](int id) { return seen[id] == -number; };
  outputs.erase(std::remove_if(outputs.begin(), outputs.end(), is_gone), outputs.end());
}

auto Executable::Segment::find(const std::vector<int64_t>& layout)
    -> std::shared_ptr<const Variant> {
  const std::lock_guard lock(mutex);
  for (auto variant = variants.begin(); variant != variants.end(); ++variant) {
    if ((*variant)->layout != layout) continue;
    std::rotate(variants.begin(), variant, variant + 1);
    return variants.front();
  }
  return nullptr;
}

void Executable::Segment::add(std::shared_ptr<const Variant> variant) {
  const std::lock_guard lock(mutex);
  variants.insert(variants.begin(), std::move(variant));
  if (variants.size() > kMaxRecordings) variants.pop_back();
}

// One call of Executable::run, with the values that it has computed so far.
class Executable::Call {
 public:
  Call(const Executable& executable, Views inputs, const Poll& poll, const Mask& donated)
      : segments_(executable.segments_),
        schedule_(executable.plan_.schedule()),
        poll_(poll),
        places_(executable.places_),
        values_(executable.place_count_),
        donated_(places_.size()) {
    for (const auto& [id, view] : schedule_.data) at(id) = view;
    for (size_t i = 0; i < inputs.size(); ++i) at(schedule_.inputs[i]) = std::move(inputs[i]);
    for (size_t i = 0; i < donated.size(); ++i) donated_[schedule_.inputs[i]] = donated[i];
  }

  // With `times`, which has a place for each step, it waits for the devices.
  Views run(std::vector<KernelTime>* times) {
    times_ = times;
    for (const auto& segment : segments_) {
      if (segment->recordable && replay(*segment)) continue;
      if (segment->tail) {
        run_tail(*segment);
        continue;
      }
      with_other_ranks(*segment, [&] { segment->agenda.waive_meetings(); });
      run_steps(*segment, poll_);
    }
    Views outputs;
    outputs.reserve(schedule_.outputs.size());
    for (int id : schedule_.outputs) outputs.push_back(at(id));
    return outputs;
  }

 private:
  View& at(int id) { return values_[is_spread_ ? id : places_[id]]; }

  // Steps that run one by one need a place for every value.
  void spread() {
    if (is_spread_) return;
    Views all(places_.size());
    for (size_t id = 0; id < all.size(); ++id) {
      if (places_[id] >= 0) all[id] = std::move(at(id));
    }
    values_ = std::move(all);
    is_spread_ = true;
  }

  bool is_owned(int id, bool may_take_donation) {
    const auto& buffer = at(id).buffer;
    return !buffer->shared && buffer.use_count() == 1 + (may_take_donation && donated_[id]);
  }

  void run_steps(const Segment& segment, const Poll& poll) {
    spread();
    Stepper stepper(poll);
    for (size_t i = segment.begin; i < segment.end; ++i) {
      const Step& step = schedule_.steps[i];
      if (!times_) {
        stepper.run(schedule_, step, values_);
        continue;
      }
      KernelTime& time = (*times_)[i];
      time.bytes = bytes_moved(schedule_, step, values_);
      Backend& backend = backend_of(step.device);
      backend.synchronize();
      const auto start = std::chrono::steady_clock::now();
      stepper.run(schedule_, step, values_);
      backend.synchronize();
      time.seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    stepper.flush();
  }

  void run_tail(const Segment& segment) {
    spread();
    for (const auto& [view, whole] : segment.tail->views) donated_[view] = donated_[whole];
    Ids lent;
    int64_t fresh = 0;
    for (const auto& [input, output] : segment.replacements) {
      const int id = segment.inputs[input];
      const View& view = at(id);
      // A GPU's buffers carry what streams use them, which a loan would not.
      if (donated_[id] && capabilities_of(schedule_.specs[id].device).is_host &&
          is_owned(id, true) && view.offset == 0 && is_dense(view, memory_order(view))) {
        lent.push_back(id);
      } else {
        fresh += bytes_of(schedule_.specs[id]);
      }
    }
    // Running out of memory for one new value must not find another half written.
    if (fresh > Tail::kSmallBytes || !segment.tail->has_valid_indices(values_)) lent.clear();
    for (int id : lent) at(id).buffer = std::make_shared<Loan>(std::move(at(id).buffer));
    run_steps(segment, lent.empty() ? poll_ : Poll());
    for (int id : schedule_.outputs) {
      auto& buffer = at(id).buffer;
      if (const auto* loan = dynamic_cast<Loan*>(buffer.get()))
        buffer = std::shared_ptr(loan->lender);
    }
  }

  // For work ahead of a segment's steps. If it throws, the groups that they would meet hear of it.
  template <class Work>
  void with_other_ranks(const Segment& segment, Work work) {
    collectives::forget_abandoned();
    try {
      work();
    } catch (const std::exception&) {
      abandon_meetings(schedule_, schedule_.steps[segment.begin]);
      throw;
    }
  }

  // The recording that suits these inputs, or null if the segment cannot have one.
  std::shared_ptr<const Segment::Variant> variant_for(Segment& segment,
                                                      const std::vector<const View*>& inputs) {
    const bool is_last = segment.end == schedule_.steps.size();
    // Recording polls, and a signal handler may take a donation back meanwhile.
    for (bool optimistic = true;; optimistic = false) {
      std::vector<int64_t> layout;
      Mask owned(inputs.size());
      layout.reserve(4 * inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        owned[i] = segment.released[i] && is_owned(segment.inputs[i], is_last);
        Recorder::describe(*inputs[i], owned[i], layout);
      }
      if (auto variant = segment.find(layout)) return variant;
      try {
        record(segment, owned, layout, optimistic);
      } catch (const NotRecordable&) {
        segment.recordable = false;
        return nullptr;
      }
    }
  }

  bool replay(Segment& segment) {
    const bool is_last = segment.end == schedule_.steps.size();
    std::vector<const View*> inputs;
    inputs.reserve(segment.inputs.size());
    for (int id : segment.inputs) inputs.push_back(&at(id));
    std::shared_ptr<const Segment::Variant> variant;
    std::vector<double> seconds;
    Views outputs;
    const auto launch = [&] {
      outputs = variant->recording->run(inputs, times_ ? &seconds : nullptr);
    };
    with_other_ranks(segment, [&] {
      if (!(variant = variant_for(segment, inputs))) return;
      if (segment.agenda.empty()) return launch();
      variant = nullptr;
      if (!segment.agenda.offer()) return;
      segment.agenda.replay([&] {
        // A signal handler may have run at the meeting, too.
        if (!(variant = variant_for(segment, inputs))) throw NotRecordable();
        launch();
      });
    });
    if (!variant) return false;

    for (size_t i = 0; i < seconds.size(); ++i) {
      (*times_)[segment.begin + i].seconds = seconds[i];
      (*times_)[segment.begin + i].bytes = variant->bytes[i];
    }
    for (size_t i = 0; i < outputs.size(); ++i) at(segment.outputs[i]) = std::move(outputs[i]);
    if (is_last) return true;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (segment.released[i]) at(segment.inputs[i]) = {};
    }
    if (poll_) poll_();
    return true;
  }

  void record(Segment& segment, const Mask& owned, const std::vector<int64_t>& layout,
              bool optimistic) {
    const PlanOptions& options = schedule_.options;
    const auto recorder =
        backend_of(schedule_.steps[segment.begin].device)
            .make_recorder({options.has(Pass::Autotune), options.has(Pass::CudaGraph), optimistic});
    auto variant = std::make_shared<Segment::Variant>();
    variant->layout = layout;
    Views values(places_.size()), outputs;
    for (size_t i = 0; i < segment.inputs.size(); ++i) {
      values[segment.inputs[i]] = recorder->add_input(at(segment.inputs[i]), owned[i]);
    }
    Stepper stepper(poll_, &recorder->backend());
    for (size_t i = segment.begin; i < segment.end; ++i) {
      variant->bytes.push_back(bytes_moved(schedule_, schedule_.steps[i], values));
      stepper.run(schedule_, schedule_.steps[i], values);
      segment.agenda.after_recording(i, recorder->backend());
      recorder->mark();
    }
    for (int id : segment.outputs) outputs.push_back(values[id]);
    variant->recording = recorder->finish(std::move(outputs), segment.replacements, poll_);
    if (variant->recording) segment.add(std::move(variant));
  }

  const std::vector<std::unique_ptr<Segment>>& segments_;
  const Schedule& schedule_;
  const Poll& poll_;
  const std::vector<int>& places_;
  Views values_;
  bool is_spread_ = false;
  Mask donated_;  // By value.
  std::vector<KernelTime>* times_ = nullptr;
};

Executable::Executable(Plan plan)
    : plan_(std::move(plan)), host_replay_(HostReplay::of(plan_.schedule())) {
  const Schedule& schedule = plan_.schedule();
  const Tail tail(schedule, [&](const Step& step) { return is_recordable(schedule, step); });
  AgendaBreaks breaks;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const Step& step = schedule.steps[i];
    const bool recordable = is_recordable(schedule, step);
    const bool starts_agenda = breaks.starts_agenda(step) && !recordable;
    if (i == 0 || i == tail.start || starts_agenda || recordable != segments_.back()->recordable ||
        (recordable && step.device != schedule.steps[i - 1].device)) {
      Segment& segment = *segments_.emplace_back(std::make_unique<Segment>());
      segment.begin = i;
      segment.recordable = recordable;
      if (i == tail.start) segment.tail = tail;
    }
    segments_.back()->end = i + 1;
  }
  std::vector<int> seen(schedule.specs.size());
  int number = 0;
  for (const auto& segment : segments_) {
    segment->find_borders(schedule, seen, ++number);
    segment->agenda = Agenda(schedule, segment->begin, segment->end, segment->recordable);
  }

  places_.assign(seen.size(), -1);
  const auto give_place = [&](int id) {
    if (places_[id] < 0) places_[id] = place_count_++;
  };
  for (const auto& [id, view] : schedule.data) give_place(id);
  for (int id : schedule.inputs) give_place(id);
  for (const auto& segment : segments_) {
    for (int id : segment->outputs) give_place(id);
  }
  if (segments_.empty()) return;

  Segment& last = *segments_.back();
  Ids as_input(seen.size(), -1), as_output(seen.size(), -1);
  for (size_t i = 0; i < last.inputs.size(); ++i) as_input[last.inputs[i]] = i;
  for (const auto& [view, whole] : tail.views) as_input[whole] = as_input[view];
  for (size_t i = 0; i < last.outputs.size(); ++i) as_output[last.outputs[i]] = i;
  for (const auto& [input, output] : schedule.options.donations) {
    const int from = as_input[schedule.inputs[input]], to = as_output[schedule.outputs[output]];
    if (from >= 0 && to >= 0) last.replacements.emplace_back(from, to);
  }
}

Executable::~Executable() = default;

Views Executable::run(Views inputs, const Poll& poll, const Mask& donated) const {
  if (auto outputs = host_replay_ ? host_replay_->try_run(inputs) : std::nullopt) {
    if (poll) poll();
    return std::move(*outputs);
  }
  return Call(*this, std::move(inputs), poll, donated).run(nullptr);
}

std::vector<KernelTime> Executable::profile(const Views& inputs, const Poll& poll) const {
  constexpr int kRuns = 5;
  const Schedule& schedule = plan_.schedule();
  std::vector<std::vector<KernelTime>> runs(kRuns, std::vector<KernelTime>(schedule.steps.size()));
  for (auto& times : runs) {
    Views given = inputs;
    for (const auto& [input, output] : schedule.options.donations) {
      Backend& backend = backend_of(schedule.specs[schedule.inputs[input]].device);
      const View& view = inputs[input];
      given[input] = backend.empty(view.shape, view.dtype, memory_order(view));
      backend.copy(view, given[input]);
      backend.flush();
    }
    Call(*this, std::move(given), poll, {}).run(&times);
    if (poll) poll();
  }

  std::vector<KernelTime> kernels;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const Step& step = schedule.steps[i];
    double seconds[kRuns];
    for (int run = 0; run < kRuns; ++run) seconds[run] = runs[run][i].seconds;
    std::sort(seconds, seconds + kRuns);
    // A view is listed if it had to copy, which only a recording can tell.
    if (is_view(step) && (seconds[0] == 0 || !is_recordable(schedule, step))) continue;
    kernels.push_back({name_of(step), {}, {}, seconds[kRuns / 2], runs[0][i].bytes});
    for (int id : step.inputs) kernels.back().inputs.push_back(schedule.specs[id]);
    for (int id : step.outputs) kernels.back().outputs.push_back(schedule.specs[id]);
  }
  return kernels;
}

}  // namespace frazil::tensor
