// Replays a Tape, as CUDA graphs where it can. A graph holds addresses, so it suits the buffers
// that stay where they are: the arena, and state that is updated in place. Those that are seen to
// move are copied through the arena if they are small, and else their few launches are left out of
// the graph.
#include <algorithm>
#include <map>

#include "cuda/replay/capture.h"
#include "cuda/runtime/transfer.h"
#include "cuda/runtime/utility_kernels.h"

namespace frazil::tensor::cuda {
namespace {

constexpr size_t kShortestGraph = 4;
constexpr int kReach = 32;  // How many launches one may overtake.
// A graph saves a microsecond or two a launch, which pays for this much copying.
constexpr int64_t kStagedBytesALaunch = 256 << 10, kLargestStaged = 4 << 20;
// A buffer that has changed its address twice in this many runs counts as moving.
constexpr int64_t kRecentRuns = 256;
constexpr int64_t kNever = -2 * kRecentRuns;

class Replay final : public Recording {
 public:
  Replay(DeviceContext& context, Tape tape, bool graph)
      : context_(context), tape_(std::move(tape)) {
    std::vector<int64_t> sizes;
    for (const Tape::Slot& slot : tape_.slots) {
      const bool inside = slot.kind == Tape::Slot::Temporary;
      if (!inside && (slot.read || slot.written)) outside_.push_back(sizes.size());
      if (slot.kind == Tape::Slot::Output) outputs_.push_back(sizes.size());
      sizes.push_back(inside ? slot.end : ArenaPlan::kOutside);
    }
    std::vector<int> transfers;
    for (size_t i = 0; i < tape_.entries.size(); ++i) {
      if (is_transfer(tape_.entries[i].command)) transfers.push_back(i);
    }
    const int reach = transfers.empty() ? kReach : kMaxReach;
    arena_ = plan_arena(std::move(sizes), prolonged(tape_.uses, transfers, reach));
    bases_.resize(tape_.slots.size());
    buffers_.resize(tape_.slots.size());
    wants_graph_ = graph && tape_.entries.size() >= kShortestGraph;
    if (wants_graph_) {
      follows_ = dependencies(arena_, tape_.uses, reach);
      copier_ = utility_kernel(context, UtilityKernel::Copy);
    }
  }

  std::vector<View> run(const std::vector<const View*>& inputs,
                        std::vector<double>* seconds) override {
    const Queue::Lock lock(context_.queue);
    context_.queue.flush();
    std::vector<View> results = bind(inputs);
    const cudaStream_t stream = context_.queue.handle(context_.queue.current());
    if (seconds) {
      *seconds = time();
    } else if (Graphs* graphs = wants_graph_ ? current_graphs() : nullptr) {
      launch(*graphs, stream);
    } else {
      place_arena(arena_.bytes);
      launch(0, tape_.entries.size(), bases_, stream);
    }
    return results;
  }

 private:
  struct Piece {
    size_t begin, end;
    Graph graph;  // Empty for launches that are made one by one.
  };
  struct Graphs {
    std::vector<Piece> pieces;
    // The slots outside the arena: those that keep their address, those that are copied through the
    // arena, and those whose launches are left out of the graphs.
    std::vector<int> pinned, staged, loose;
    std::vector<int64_t> bases;
    char* arena = nullptr;
    int64_t arena_bytes = 0;
  };
  struct AddressHistory {
    int64_t address = 0, moved = kNever, moved_before = kNever;
  };
  // Streams have arenas of their own, and so graphs too.
  struct PerStream {
    std::vector<AddressHistory> histories;  // By slot.
    int64_t runs = 0, captured = 0, backoff = 1;
    Graphs graphs;

    bool is_moving(int slot) const { return runs - histories[slot].moved_before < kRecentRuns; }
  };

  // Allocates the outputs, and finds the addresses of all that is outside the arena.
  std::vector<View> bind(const std::vector<const View*>& inputs) {
    Memory& memory = context_.memory;
    std::vector<std::shared_ptr<Buffer>> fresh;
    for (int slot : outputs_) {
      buffers_[slot] = fresh.size();
      fresh.push_back(memory.allocate(tape_.slots[slot].end));
      bases_[slot] = reinterpret_cast<int64_t>(fresh.back()->data);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tape::Slot& slot = tape_.slots[i];
      Buffer* buffer = inputs[i]->buffer.get();
      bases_[i] =
          reinterpret_cast<int64_t>(slot.owned ? buffer->data : inputs[i]->data()) - slot.lead;
      if (slot.written) {
        memory.will_write(buffer);
      } else if (slot.read) {
        memory.will_read(buffer);
      }
    }
    for (Buffer* constant : tape_.constants) memory.will_read(constant);
    if (tape_.commits) context_.faults.before(FaultUse::Commits);
    if (tape_.may_fault) context_.faults.before(FaultUse::Reports);
    context_.before_library_call();

    std::vector<View> results;
    results.reserve(tape_.results.size());
    for (const auto& [slot, recorded] : tape_.results) {
      View& view = results.emplace_back(recorded);
      if (slot < 0) continue;
      if (tape_.slots[slot].kind == Tape::Slot::Output) {
        view.buffer = fresh[buffers_[slot]];
        continue;
      }
      const View& input = *inputs[slot];
      view.buffer = input.buffer;
      if (!tape_.slots[slot].owned)
        view.offset += input.offset * size_of(input.dtype) / size_of(view.dtype);
    }
    return results;
  }

  char* place_arena(int64_t bytes) {
    char* arena = context_.memory.arena(bytes);
    for (size_t slot = 0; slot < bases_.size(); ++slot) {
      if (arena_.offsets[slot] == ArenaPlan::kOutside) continue;
      bases_[slot] = reinterpret_cast<int64_t>(arena) + arena_.offsets[slot];
    }
    return arena;
  }

  void launch(size_t begin, size_t end, const std::vector<int64_t>& bases, cudaStream_t stream) {
    for (size_t i = begin; i < end; ++i) tape_.launch(i, bases, false, stream);
  }

  std::vector<double> time() {
    place_arena(arena_.bytes);
    const cudaStream_t stream = context_.queue.handle(context_.queue.current());
    // An event takes time of its own, so steps that launch nothing get none.
    std::vector<size_t> busy;
    const auto start_of = [&](size_t step) { return step == 0 ? 0 : tape_.marks[step - 1]; };
    for (size_t step = 0; step < tape_.marks.size(); ++step) {
      if (start_of(step) != tape_.marks[step]) busy.push_back(step);
    }
    const auto found = time_each(context_, busy.size(), tape_.entries.size(), [&](size_t i) {
      launch(start_of(busy[i]), tape_.marks[busy[i]], bases_, stream);
    });
    launch(tape_.marks.back(), tape_.entries.size(), bases_, stream);
    std::vector<double> seconds(tape_.marks.size());
    for (size_t i = 0; i < busy.size(); ++i) seconds[busy[i]] = found[i];
    return seconds;
  }

  // Null if this run should launch its kernels one by one.
  Graphs* current_graphs() {
    PerStream& state = streams_[context_.queue.current()];
    state.histories.resize(bases_.size());
    for (int slot : outside_) {
      AddressHistory& history = state.histories[slot];
      if (history.address == bases_[slot]) continue;
      // The first address counts as a change only for the run after it.
      history = {bases_[slot], state.runs,
                 history.moved == 0 && state.runs > 1 ? kNever : history.moved};
    }
    const int64_t age = state.runs++ - state.captured;

    Graphs& graphs = state.graphs;
    const auto has_moved = [&](int slot) { return graphs.bases[slot] != bases_[slot]; };
    const auto has_settled = [&](int slot) {
      return state.runs - state.histories[slot].moved > kRecentRuns;
    };
    const auto any = [](const std::vector<int>& slots, auto test) {
      return std::any_of(slots.begin(), slots.end(), test);
    };
    const bool fits = !graphs.pieces.empty() && !any(graphs.pinned, has_moved) &&
                      context_.memory.arena(graphs.arena_bytes) == graphs.arena;
    if (fits && (age % kRecentRuns != 0 ||
                 !(any(graphs.staged, has_settled) || any(graphs.loose, has_settled)))) {
      return &graphs;
    }
    // A capture costs several runs, so one that does not last makes the next wait longer.
    if (age < state.backoff) return nullptr;
    state.backoff =
        age > kRecentRuns || state.captured == 0 ? 1 : std::min(2 * state.backoff, kRecentRuns);
    state.captured = state.runs - 1;
    graphs = {};
    graphs = capture_all(state);
    return &graphs;
  }

  Graphs capture_all(const PerStream& state) {
    Graphs graphs;
    std::vector<int> moving;
    for (int slot : outside_) (state.is_moving(slot) ? moving : graphs.pinned).push_back(slot);
    const auto bytes_of = [&](int slot) { return tape_.slots[slot].end - tape_.slots[slot].begin; };
    std::sort(moving.begin(), moving.end(),
              [&](int a, int b) { return bytes_of(a) < bytes_of(b); });

    int64_t budget = kStagedBytesALaunch * tape_.entries.size();
    std::vector<bool> is_loose(bases_.size());
    std::vector<int64_t> staged_at;
    graphs.arena_bytes = arena_.bytes;
    for (int slot : moving) {
      budget -= bytes_of(slot);
      is_loose[slot] = budget < 0 || bytes_of(slot) > kLargestStaged;
      (is_loose[slot] ? graphs.loose : graphs.staged).push_back(slot);
      if (is_loose[slot]) continue;
      staged_at.push_back(graphs.arena_bytes +
                          aligned_in_arena(std::max<int64_t>(-tape_.slots[slot].begin, 0)));
      graphs.arena_bytes = staged_at.back() + aligned_in_arena(tape_.slots[slot].end);
    }
    graphs.arena = place_arena(graphs.arena_bytes);
    graphs.bases = bases_;
    for (size_t i = 0; i < staged_at.size(); ++i) {
      graphs.bases[graphs.staged[i]] = reinterpret_cast<int64_t>(graphs.arena) + staged_at[i];
    }
    copier_->load();

    const auto stays_out = [&](size_t entry) {
      const auto& uses = tape_.uses[entry];
      return std::any_of(uses.begin(), uses.end(), [&](Use use) { return is_loose[use.buffer]; });
    };
    for (size_t begin = 0, end; begin < tape_.entries.size(); begin = end) {
      const bool out = stays_out(begin);
      for (end = begin + 1; end < tape_.entries.size() && stays_out(end) == out;) ++end;
      graphs.pieces.push_back({begin, end,
                               out || end - begin < kShortestGraph
                                   ? Graph()
                                   : capture(context_, tape_, begin, end, follows_, graphs.bases)});
    }
    return graphs;
  }

  void launch(Graphs& graphs, cudaStream_t stream) {
    std::vector<Copy> in, out;
    for (int number : graphs.staged) {
      const Tape::Slot& slot = tape_.slots[number];
      const int64_t real = bases_[number] + slot.begin, copy = graphs.bases[number] + slot.begin;
      if (slot.kind == Tape::Slot::Input) in.push_back({copy, real, slot.end - slot.begin});
      if (slot.written) out.push_back({real, copy, slot.end - slot.begin});
    }
    for (int slot : graphs.loose) graphs.bases[slot] = bases_[slot];

    for (const Command& copy : copies(copier_, in))
      copier_->run(copy.words, copy.grid, nullptr, stream);
    for (const Piece& piece : graphs.pieces) {
      if (piece.graph) {
        check(cudaGraphLaunch(piece.graph.get(), stream), "launching a CUDA graph");
      } else {
        launch(piece.begin, piece.end, graphs.bases, stream);
      }
    }
    for (const Command& copy : copies(copier_, out))
      copier_->run(copy.words, copy.grid, nullptr, stream);
  }

  DeviceContext& context_;
  const Tape tape_;
  ArenaPlan arena_;
  std::vector<int> outside_, outputs_;  // Slots.
  bool wants_graph_;
  std::vector<std::vector<int>> follows_;
  RoutinePtr copier_;

  // Guarded by Queue::Lock.
  std::vector<int64_t> bases_;  // By slot, in this run.
  std::vector<int> buffers_;    // By slot: which of this run's fresh buffers it is.
  std::map<int, PerStream> streams_;
};

}  // namespace

Words Tape::words_of(const Entry& entry, const std::vector<int64_t>& bases) const {
  Words words = entry.command.words;
  for (const auto& [position, slot] : entry.addresses) words[position] += bases[slot];
  return words;
}

void Tape::launch(size_t number, const std::vector<int64_t>& bases, bool early,
                  cudaStream_t stream) const {
  const Entry& entry = entries[number];
  Grid grid = entry.command.grid;
  grid.early = early;
  void* workspace = entry.workspace < 0 ? nullptr : reinterpret_cast<void*>(bases[entry.workspace]);
  entry.command.routine->run(words_of(entry, bases), grid, workspace, stream);
}

std::shared_ptr<Recording> make_recording(DeviceContext& context, Tape tape, bool graph) {
  // CUDA does not work in a forked child, even to destroy a graph.
  return {new Replay(context, std::move(tape), graph), [&context](Replay* replay) {
            if (is_forked_child()) return;
            const ContextScope scope(context.queue.context());
            delete replay;
          }};
}

}  // namespace frazil::tensor::cuda
