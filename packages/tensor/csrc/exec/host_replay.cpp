#include "exec/host_replay.h"

#include <algorithm>
#include <cstring>

#include "exec/stepper.h"
#include "kernel/prepared.h"

namespace frazil::tensor {
namespace {

constexpr int kRunsBeforeRecording = 2;
// In bytes: of one schedule's values, and of all recordings together with their kernels.
constexpr int64_t kLargest = 256 << 10, kAllTapes = 32 << 20, kKernelBytes = 2 << 10;
// Copying this much takes as long as binding one kernel.
constexpr int64_t kBytesPerKernel = 16 << 10;

std::atomic<int64_t> bytes_in_tapes{0};

// It is no tensor's memory, so it does not come from the back end.
struct TapeBuffer final : Buffer {
  struct alignas(64) Line {
    char bytes[64];
  };
  explicit TapeBuffer(size_t size) : lines(size / sizeof(Line) + 1) {
    data = lines.data();
    bytes = size;
  }
  std::vector<Line> lines;
};

// Takes the kernels that no back end may decline: runs each, and keeps it with all the memory that
// it uses. No buffer then has a single owner, so none is used twice.
class Preparer final : public Backend {
 public:
  std::shared_ptr<Buffer> allocate_bytes(size_t size) override {
    charge(size);
    return buffers_.emplace_back(std::make_shared<TapeBuffer>(size));
  }
  void run(const Map& kernel) override { host_.prepare(kernel, kernels_), run_new(); }
  void run(const Reduce& kernel) override { host_.prepare(kernel, kernels_), run_new(); }
  bool try_run(const Fused& kernel) override {
    return host_.try_prepare(kernel, kernels_) && (run_new(), true);
  }
  void run(const Scan& kernel) override { add(kernel); }
  void run(const ArgSort& kernel) override { add(kernel); }
  void run(const Gather& kernel) override { add(kernel); }
  void run(const Scatter& kernel) override { add(kernel); }

  void upload(void*, const void*, size_t) override { throw NotRecordable(); }
  void download(void*, const void*, size_t) override { throw NotRecordable(); }

  ~Preparer() override { bytes_in_tapes -= charged_; }

  // For work that has just been done.
  void keep(std::function<void()> kernel) {
    kernels_.push_back(std::move(kernel));
    charge(kKernelBytes), ++done_;
  }
  int64_t size() const { return kernels_.size(); }
  void run_again() const {
    for (const auto& kernel : kernels_) kernel();
  }

 private:
  template <class Kernel>
  void add(const Kernel& kernel) {
    kernels_.emplace_back([kernel, &host = host_backend()] { host.run(kernel); });
    run_new();
  }

  void run_new() {
    while (done_ < kernels_.size()) charge(kKernelBytes), kernels_[done_++]();
  }

  void charge(int64_t bytes) {
    charged_ += bytes;
    // A reshape that must copy a broadcast can be far larger than its plan's other values.
    if ((bytes_in_tapes += bytes) > kAllTapes || bytes > kLargest) throw NotRecordable();
  }

  PreparesKernels& host_ = dynamic_cast<PreparesKernels&>(host_backend());
  std::vector<std::shared_ptr<Buffer>> buffers_;
  Prepared kernels_;
  size_t done_ = 0;
  int64_t charged_ = 0;
};

// Whether all of the step's work goes to kernels that a Preparer takes.
bool can_be_prepared(const Step& step) {
  if (!step.nests.empty() || is_view(step)) return true;
  for (const char* name :
       {"gather", "scatter", "argsort", "cumulative_sum", "cumulative_prod", "concat", "pad",
        "slice_update", "overlap_add", "max_pool", "max_pool_gradient"}) {
    if (step.primitive->is(name)) return true;
  }
  return false;
}

void copy_result(const View& from, const View& to) {
  if (from.strides != to.strides) return host_backend().copy(from, to);
  if (to.buffer->bytes > 0) std::memcpy(to.data(), from.data(), to.buffer->bytes);
}

}  // namespace

class HostReplay::Tape {
 public:
  // Runs the schedule once. Throws NotRecordable.
  Tape(const Schedule& schedule, const Views& inputs) {
    Views values(schedule.specs.size());
    for (const auto& [id, view] : schedule.data) values[id] = view;
    for (size_t i = 0; i < inputs.size(); ++i) values[schedule.inputs[i]] = add_input(inputs[i]);
    copy_in(inputs);
    const Poll never;
    Stepper stepper(never, &preparer_);
    for (const Step& step : schedule.steps) {
      if (can_be_prepared(step)) {
        stepper.run(schedule, step, values);
      } else {
        add_primitive(schedule, step, values);
      }
    }
    for (int id : schedule.outputs) add_output(schedule, values[id]);
    for (const View& input : inputs_) cost_ += input.buffer->bytes;
    if (cost_ >= kBytesPerKernel * preparer_.size()) throw NotRecordable();
  }

  bool fits(const Views& inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].strides != inputs_[i].strides) return false;
    }
    return true;
  }

  void run(const Views& inputs) const {
    copy_in(inputs);
    preparer_.run_again();
  }

  Views results(const Views& inputs) const {
    Views results;
    results.reserve(outputs_.size());
    for (const Output& output : outputs_) {
      View& view = results.emplace_back(output.view);
      if (output.input >= 0) {
        view.buffer = inputs[output.input].buffer;
        view.offset += inputs[output.input].offset;
      } else if (output.earlier >= 0) {
        view.buffer = results[output.earlier].buffer;
      } else if (output.memory) {
        view.buffer = host_backend().allocate_bytes(output.memory->bytes);
        std::memcpy(view.buffer->data, output.memory->data, output.memory->bytes);
      }
    }
    return results;
  }

 private:
  // Its view has a buffer only if that is one of the schedule's constants.
  struct Output {
    View view;
    int input = -1;    // It is a view of this input, from whose offset its own counts.
    int earlier = -1;  // It shares this output's memory.
    const Buffer* memory = nullptr;
  };

  // The stand-in has the same strides, and memory from the lowest element to the highest.
  const View& add_input(const View& input) {
    int64_t below = 0, count = input.size() > 0;
    for (int i = 0; i < input.rank() && count > 0; ++i) {
      const int64_t reach = (input.shape[i] - 1) * input.strides[i];
      below += std::max<int64_t>(-reach, 0);
      count += std::abs(reach);
    }
    if (count > 4 * input.size()) throw NotRecordable();
    View& view = inputs_.emplace_back(input);
    view.buffer = preparer_.allocate_bytes(count * size_of(input.dtype));
    view.offset = below;
    return view;
  }

  void copy_in(const Views& inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const View& to = inputs_[i];
      if (to.buffer->bytes == 0) continue;
      const char* lowest = inputs[i].data<char>() - to.offset * size_of(to.dtype);
      std::memcpy(to.buffer->data, lowest, to.buffer->bytes);
    }
  }

  // Any other primitive allocates its own results, which are then copied to fixed places.
  void add_primitive(const Schedule& schedule, const Step& step, Views& values) {
    Views inputs, places;
    for (int id : step.inputs) inputs.push_back(values[id]);
    const auto compute = [&schedule, &step, inputs] {
      const Poll never;
      return Stepper(never).results_of(schedule, step, inputs);
    };
    const Views first = compute();
    for (size_t i = 0; i < first.size(); ++i) {
      const View& result = first[i];
      if (result.buffer.use_count() > 1 || !is_dense(result, memory_order(result))) {
        throw NotRecordable();
      }
      const auto buffer = preparer_.allocate_bytes(result.size() * size_of(result.dtype));
      places.push_back({buffer, 0, result.shape, result.strides, result.dtype});
      cost_ += buffer->bytes;
      copy_result(result, values[step.outputs[i]] = places.back());
    }
    cost_ += kBytesPerKernel;  // This kernel is bound in each run.
    preparer_.keep([compute, places] {
      const Views results = compute();
      for (size_t i = 0; i < places.size(); ++i) copy_result(results[i], places[i]);
    });
  }

  void add_output(const Schedule& schedule, const View& view) {
    Output& output = outputs_.emplace_back(Output{view});
    const auto is_constant = [&](const auto& entry) { return entry.second.buffer == view.buffer; };
    if (std::any_of(schedule.data.begin(), schedule.data.end(), is_constant)) return;
    output.view.buffer = nullptr;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].buffer != view.buffer) continue;
      if (size_of(view.dtype) != size_of(inputs_[i].dtype)) throw NotRecordable();
      output.input = static_cast<int>(i);
      output.view.offset -= inputs_[i].offset;
      return;
    }
    const auto is_same = [&](const Output& other) { return other.memory == view.buffer.get(); };
    const auto earlier = std::find_if(outputs_.begin(), outputs_.end(), is_same);
    if (earlier != outputs_.end()) output.earlier = static_cast<int>(earlier - outputs_.begin());
    output.memory = view.buffer.get();
    if (output.earlier < 0) cost_ += view.buffer->bytes;
  }

  Preparer preparer_;
  Views inputs_;
  std::vector<Output> outputs_;
  int64_t cost_ = 0;  // Of a run, besides its kernels' work, as so many bytes copied.
};

std::unique_ptr<HostReplay> HostReplay::of(const Schedule& schedule) {
  if (!schedule.options.has(Pass::Arena) || !dynamic_cast<PreparesKernels*>(&host_backend()))
    return nullptr;
  int64_t bytes = 0;
  const auto fits = [&](const Ids& ids) {
    return std::all_of(ids.begin(), ids.end(), [&](int id) {
      const Spec& spec = schedule.specs[id];
      return capabilities_of(spec.device).is_host && (bytes += spec.bytes()) <= kLargest;
    });
  };
  if (!fits(schedule.inputs)) return nullptr;
  bool gains = false;
  for (const Step& step : schedule.steps) {
    if (!capabilities_of(step.device).is_host) return nullptr;
    if (is_view(step)) continue;
    if (!fits(step.outputs)) return nullptr;
    if (step.primitive && (!step.primitive->is_pure() || step.primitive->is_user_defined()))
      return nullptr;
    gains |= can_be_prepared(step);
  }
  if (!gains) return nullptr;
  return std::unique_ptr<HostReplay>(new HostReplay(schedule));
}

HostReplay::HostReplay(const Schedule& schedule) : schedule_(schedule) {}
HostReplay::~HostReplay() = default;

std::optional<Views> HostReplay::try_run(const Views& inputs) {
  if (busy_.exchange(true, std::memory_order_acquire)) return std::nullopt;
  struct Release {
    std::atomic<bool>& busy;
    ~Release() { busy.store(false, std::memory_order_release); }
  } const release{busy_};

  if (tape_) {
    if (!tape_->fits(inputs)) return std::nullopt;
    tape_->run(inputs);
    return tape_->results(inputs);
  }
  if (runs_ > kRunsBeforeRecording || runs_++ < kRunsBeforeRecording) return std::nullopt;
  try {
    tape_ = std::make_unique<Tape>(schedule_, inputs);
  } catch (const NotRecordable&) {
    return std::nullopt;
  }
  return tape_->results(inputs);
}

}  // namespace frazil::tensor
