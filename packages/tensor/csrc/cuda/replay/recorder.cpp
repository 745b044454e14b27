// The recorder: a back end that writes launches to a Tape instead of running them. Its buffers are
// stand-ins, whose addresses are filled in at each replay.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cuda/libraries/autotune.h"
#include "cuda/replay/tape.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/transfer.h"
#include "cuda/runtime/utility_kernels.h"

namespace frazil::tensor::cuda {
namespace {

// A stand-in's address holds the number of its slot, above a signed offset. Kernels do arithmetic
// on it as on a real one, so their arguments need no markup to be relocated.
constexpr int kOffsetBits = 40;
constexpr int64_t kMaxSlots = kStandInBit >> kOffsetBits,
                  kMaxBytes = int64_t{1} << (kOffsetBits - 1);

int64_t base_of(int64_t slot) { return kStandInBit + (slot << kOffsetBits) + kMaxBytes; }

// Up to this size, copying a new value over the old costs less than letting its address change.
constexpr int64_t kMaxCopiedBack = 1 << 20;

class TapeRecorder final : public Dispatcher, public Recorder {
 public:
  TapeRecorder(DeviceContext& context, RecorderSettings settings)
      : Dispatcher(context, settings.autotune, settings.optimistic), settings_(settings) {}

  Backend& backend() override { return *this; }
  void upload(void*, const void*, size_t) override { throw NotRecordable(); }
  void download(void*, const void*, size_t) override { throw NotRecordable(); }
  void synchronize() override { throw NotRecordable(); }
  void mark() override { tape_.marks.push_back(tape_.entries.size()); }

  std::shared_ptr<Buffer> allocate_bytes(size_t bytes) override {
    if (bytes >= kMaxBytes) throw NotRecordable();  // A plain run says that it is out of memory.
    return add_slot({Tape::Slot::Temporary, 0, static_cast<int64_t>(bytes)});
  }

  View add_input(const View& input, bool owned) override {
    View view = input;
    Tape::Slot slot{Tape::Slot::Input, 0, static_cast<int64_t>(input.buffer->bytes)};
    slot.owned = owned;
    if (!owned) {
      view.offset = 0;
      slot.begin = slot.end = slot.lead = misalignment(input);
      if (input.size() != 0) slot.end += size_of(input.dtype);
      for (int i = 0; i < input.rank() && input.size() != 0; ++i) {
        const int64_t reach = (input.shape[i] - 1) * input.strides[i] * size_of(input.dtype);
        (reach < 0 ? slot.begin : slot.end) += reach;
      }
    }
    view.buffer = add_slot(slot);
    view.buffer->shared = !owned;
    if (!owned) borrowed_.push_back(view.buffer);
    return view;
  }

  bool try_redirect(const View& from, const View& to) override {
    const int source = slot_of(from.buffer.get()), target = slot_of(to.buffer.get());
    if (source < 0 || target < 0 || from.offset != 0 || to.offset != 0) return false;
    const Tape::Slot &value = tape_.slots[source], &place = tape_.slots[target];
    if (value.kind != Tape::Slot::Temporary || place.lead != 0 || value.end > place.end)
      return false;
    const Axes order = memory_order(to);
    if (!is_dense(to, order) || !is_dense(from, order)) return false;
    from.buffer->shared = true;  // No later kernel may work in place on it.
    return redirected_.emplace(source, target).second;
  }

  void submit(Command command) override {
    Tape::Entry entry{std::move(command), {}};
    std::vector<Use> uses;
    for (const auto [buffer, writes] : std::exchange(entry.command.accesses, {})) {
      if (const int slot = slot_of(buffer); slot >= 0) {
        uses.push_back({slot, writes});
      } else if (writes) {
        throw NotRecordable();
      } else {
        constants_.insert(buffer);
      }
    }
    add_tokens(entry.command, uses);
    Words& words = entry.command.words;
    std::vector<bool> is_constant(words.size());
    for (const auto& [begin, end] : entry.command.constants) {
      std::fill(is_constant.begin() + begin, is_constant.begin() + end, true);
    }
    for (size_t i = 0; i < words.size(); ++i) {
      const int slot = is_constant[i] ? -1 : slot_at(words[i]);
      if (slot < 0) continue;
      words[i] -= base_of(slot);
      entry.addresses.emplace_back(i, slot);
      // What a launch does not declare is its own scratch memory.
      const auto is_it = [slot](const Use& use) { return use.buffer == slot; };
      if (tape_.slots[slot].kind == Tape::Slot::Temporary &&
          std::none_of(uses.begin(), uses.end(), is_it)) {
        uses.push_back({slot, true});
      }
    }
    for (const auto [slot, writes] : uses) {
      (writes ? tape_.slots[slot].written : tape_.slots[slot].read) = true;
    }
    tape_.entries.push_back(std::move(entry));
    tape_.uses.push_back(std::move(uses));
  }

  std::shared_ptr<Recording> finish(std::vector<View> outputs,
                                    const std::vector<std::pair<int, int>>& replacements,
                                    const std::function<void()>& poll) override {
    for (View& output : outputs) {
      const int slot = slot_of(output.buffer.get());
      if (slot >= 0) output.buffer = nullptr;
      tape_.results.push_back({slot, std::move(output)});
    }
    redirect();
    copy_back(replacements);
    for (const Tape::Result& result : tape_.results) {
      if (result.slot >= 0 && tape_.slots[result.slot].kind == Tape::Slot::Temporary) {
        tape_.slots[result.slot].kind = Tape::Slot::Output;
      }
    }
    tape_.constants.assign(constants_.begin(), constants_.end());
    if (!load_routines(poll)) return nullptr;

    const Queue::Lock lock(context.queue);
    for (size_t i = 0; i < tape_.entries.size(); ++i) {
      const int64_t bytes = tape_.entries[i].command.routine->workspace_bytes();
      if (bytes == 0) continue;
      tape_.entries[i].workspace = tape_.slots.size();
      tape_.uses[i].push_back({tape_.entries[i].workspace, true});
      tape_.slots.push_back({Tape::Slot::Temporary, 0, bytes});
    }
    return make_recording(context, std::move(tape_), settings_.graph);
  }

 private:
  // A graph orders launches by the buffers that they share. Where they must be ordered for another
  // reason, they share an empty one.
  void add_tokens(const Command& command, std::vector<Use>& uses) {
    const auto use = [&](std::shared_ptr<Buffer>& token, bool writes) {
      if (!token) token = allocate_bytes(0);
      uses.push_back({slot_of(token.get()), writes});
    };
    tape_.may_fault |= command.fault == FaultUse::Reports;
    tape_.commits |= command.fault == FaultUse::Commits;
    // Lookups may overlap each other, but not the launch that asks what they have found.
    if (command.fault != FaultUse::None) use(fault_token_, command.fault == FaultUse::Commits);
    if (is_transfer(command)) use(transfer_token_, true);
    if (command.routine->shares_library_state() ||
        (command.routine->is_library() && libraries_must_not_overlap(context.platform))) {
      use(library_token_, true);
    }
  }

  std::shared_ptr<Buffer> add_slot(const Tape::Slot& slot) {
    if (tape_.slots.size() == kMaxSlots) throw NotRecordable();
    auto buffer = std::make_shared<Buffer>();
    buffer->data = reinterpret_cast<void*>(base_of(tape_.slots.size()) + slot.lead);
    buffer->bytes = slot.end - slot.lead;
    tape_.slots.push_back(slot);
    return buffer;
  }

  // -1 unless it is a stand-in.
  int slot_at(int64_t address) const {
    if (address < kStandInBit) return -1;
    const size_t slot = (address - kStandInBit) >> kOffsetBits;
    return slot < tape_.slots.size() ? slot : -1;
  }
  int slot_of(const Buffer* buffer) const {
    return slot_at(reinterpret_cast<int64_t>(buffer->data));
  }

  // Carries out what try_redirect has promised.
  void redirect() {
    if (redirected_.empty()) return;
    const auto rename = [&](int& slot) {
      if (const auto found = redirected_.find(slot); found != redirected_.end())
        slot = found->second;
    };
    for (size_t i = 0; i < tape_.entries.size(); ++i) {
      for (auto& [position, slot] : tape_.entries[i].addresses) rename(slot);
      for (Use& use : tape_.uses[i]) rename(use.buffer);
    }
    for (Tape::Result& result : tape_.results) rename(result.slot);
    for (const auto& [source, target] : redirected_) {
      tape_.slots[source].end = 0;
      tape_.slots[target].written = true;
    }
  }

  // Small state that could not be computed in place, such as a step count, is copied there last.
  void copy_back(const std::vector<std::pair<int, int>>& replacements) {
    std::vector<int> holders(tape_.slots.size());
    for (const Tape::Result& result : tape_.results) {
      if (result.slot >= 0) ++holders[result.slot];
    }
    std::vector<Copy> list;
    for (const auto& [input, output] : replacements) {
      int& slot = tape_.results[output].slot;
      if (slot < 0 || holders[slot] != 1 || holders[input] != 0) continue;
      const Tape::Slot &from = tape_.slots[slot], &to = tape_.slots[input];
      if (!to.owned || from.kind != Tape::Slot::Temporary) continue;
      if (from.end != to.end || from.end == 0 || from.end > kMaxCopiedBack) continue;
      list.push_back({base_of(input), base_of(slot), from.end});
      ++holders[slot = input];
    }
    if (list.empty()) return;
    const Queue::Lock lock(context.queue);
    for (Command& command : copies(utility_kernel(context, UtilityKernel::Copy), list)) {
      std::vector<Buffer> buffers(2 * command.grid.blocks.y);
      for (size_t i = 0; i < buffers.size(); ++i) {
        buffers[i].data = reinterpret_cast<void*>(command.words[i / 2 * 3 + i % 2]);
        command.accesses.push_back({&buffers[i], i % 2 == 0});
      }
      submit(std::move(command));
    }
  }

  // Takes routines as their compilers finish, so that tuning overlaps with the rest of them.
  bool load_routines(const std::function<void()>& poll) {
    std::vector<const Tape::Entry*> waiting;
    std::set<const Routine*> seen;
    for (const Tape::Entry& entry : tape_.entries) {
      if (seen.insert(entry.command.routine.get()).second) waiting.push_back(&entry);
    }
    while (!waiting.empty()) {
      waiting.front()->command.routine->is_built(std::chrono::milliseconds(2));
      std::vector<const Tape::Entry*> rest;
      for (const Tape::Entry* entry : waiting) {
        if (poll) poll();
        Routine& routine = *entry->command.routine;
        if (!routine.is_built({})) {
          rest.push_back(entry);
          continue;
        }
        const Queue::Lock lock(context.queue);
        if (!routine.load()) return false;
        if (auto* tuned = dynamic_cast<TunedRoutine*>(&routine); tuned && tuned->needs_tuning()) {
          if (!tuned->tune(entry->command.words)) return false;
        }
      }
      waiting = std::move(rest);
    }
    return true;
  }

  RecorderSettings settings_;
  Tape tape_;
  std::set<Buffer*> constants_;
  std::map<int, int> redirected_;  // Temporaries, and the inputs that take their places.
  std::shared_ptr<Buffer> fault_token_, library_token_, transfer_token_;
  std::vector<std::shared_ptr<Buffer>> borrowed_;  // A second owner, so that none is written over.
};

}  // namespace

std::unique_ptr<Recorder> GpuBackend::make_recorder(const RecorderSettings& settings) {
  if (settings.autotune) {
    const Queue::Lock lock(context.queue);
    for (UtilityKernel which :
         {UtilityKernel::Verify, UtilityKernel::Copy, UtilityKernel::Noise, UtilityKernel::Delay})
      utility_kernel(context, which);
  }
  return std::make_unique<TapeRecorder>(context, settings);
}

}  // namespace frazil::tensor::cuda
