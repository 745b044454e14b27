#include "cpu/evaluator.h"

#include <algorithm>
#include <cstring>

#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

// Operands this small are likely to be in a cache, and prefetching them only costs time.
constexpr int64_t kCachedElements = 1 << 20;

bool is_half(DType dtype) { return compute_type(dtype) != dtype; }

// Each constant and operand holds a block of the cache, so many of them call for smaller blocks.
int64_t block_limit(const Program& program, size_t operands) {
  return program.constants.size() + operands > 6 ? 512 : 1024;
}

char* thread_scratch(int64_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  if (static_cast<int64_t>(lines.size()) * 64 < bytes) lines.resize(bytes / 64);
  return reinterpret_cast<char*>(lines.data());
}

}  // namespace

Plan::Plan(const Program& program, const std::vector<View>& inputs,
           const std::vector<View>& outputs, Shape shape, std::vector<Strides> strides)
    : tiling_(std::move(shape), block_limit(program, strides.size())),
      strides_(std::move(strides)) {
  std::vector<int> slot_of;
  slot_of.reserve(program.code.size());
  slots_.reserve(program.code.size() + 1);
  for (const Instruction& instruction : program.code) {
    const int first = instruction.args[0];
    if (instruction.code == Instruction::Apply) {
      slot_of.push_back(apply(instruction, slot_of));
    } else if (instruction.code == Instruction::Cast) {
      slot_of.push_back(cast(slot_of[first], instruction.dtype));
    } else if (instruction.code == Instruction::Constant) {
      slot_of.push_back(constant(program.constants[first], instruction.dtype));
    } else {
      const View& input = inputs[first];
      char* data = instruction.code == Instruction::Load ? input.data<char>() : nullptr;
      // An input that is also an output is copied aside before any step can overwrite it.
      const bool overwritten = std::any_of(outputs.begin(), outputs.end(),
                                           [&](const View& v) { return v.data<char>() == data; });
      Pattern pattern(tiling_.box(), strides_[first]);
      const bool direct = data && pattern.dense() && !overwritten;
      slot_of.push_back(new_slot(instruction.dtype));
      loads_.push_back({slot_of.back(), first, data, input.offset, std::move(pattern), direct});
    }
  }

  result_ = slot_of[program.results[0]];
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int slot = slot_of[program.results[i]], operand = inputs.size() + i;
    Pattern pattern(tiling_.box(), strides_[operand]);
    const bool direct =
        pattern.dense() &&
        std::any_of(steps_.begin(), steps_.end(), [&](const Step& s) { return s.out == slot; }) &&
        std::none_of(stores_.begin(), stores_.end(), [&](auto& s) { return s.slot == slot; });
    stores_.push_back({slot, operand, outputs[i].data<char>(), 0, std::move(pattern), direct});
  }
  if (outputs.empty()) return;
  place_slots();
  const int64_t elements = tiling_.count() * tiling_.block_size() * strides_.size();
  if (steps_.size() < 4 || elements < kCachedElements) return;
  for (const auto* transfers : {&loads_, &stores_}) {
    for (const Transfer& transfer : *transfers) {
      if (transfer.direct) streams_.push_back(transfer.slot);
    }
  }
}

void Plan::expose(DType dtype) {
  result_ = cast(result_, dtype);
  place_slots();
}

int64_t Plan::grain() const {
  const int64_t passes = steps_.size() + loads_.size() + stores_.size();
  return std::max<int64_t>(8, grain_for(tiling_.block_size() * passes / 3));
}

int Plan::new_slot(DType dtype) {
  slots_.push_back({dtype});
  return slots_.size() - 1;
}

int Plan::step(Loop loop, DType dtype, int a, int b, int c) {
  steps_.push_back({loop, new_slot(dtype), {a, b, c}});
  return steps_.back().out;
}

int Plan::cast(int slot, DType dtype) {
  const DType from = slots_[slot].dtype;
  if (from == dtype) return slot;
  if (is_half(from)) {
    if (slots_[slot].widened < 0) {
      const int wide = step(cast_loop(from, DType::Float32), DType::Float32, slot, slot, slot);
      slots_[slot].widened = wide;
    }
    return cast(slots_[slot].widened, dtype);
  }
  if (is_half(dtype) && from != DType::Float32) slot = cast(slot, DType::Float64);
  return step(cast_loop(slots_[slot].dtype, dtype), dtype, slot, slot, slot);
}

int Plan::apply(const Instruction& instruction, const std::vector<int>& slot_of) {
  const OpInfo& info = info_of(instruction.op);
  const bool widen = instruction.op != Op::NextAfter;
  int args[3];
  for (int i = 0; i < 3; ++i) {
    args[i] = slot_of[instruction.args[std::min(i, info.arity - 1)]];
    if (widen) args[i] = cast(args[i], compute_type(slots_[args[i]].dtype));
  }
  const int out =
      step(op_loop(instruction.op, slots_[args[2]].dtype),
           widen ? compute_type(instruction.dtype) : instruction.dtype, args[0], args[1], args[2]);
  return cast(out, instruction.dtype);
}

int Plan::constant(Scalar value, DType dtype) {
  Constant& constant = constants_.emplace_back();
  constant.slot = new_slot(dtype);
  const std::complex<double> number(value.real, value.imag);
  if (is_kind(dtype, kBits)) {
    cast_loop(DType::Int64, dtype)(constant.value, &value.integer, nullptr, nullptr, 1);
  } else {
    const DType from = is_kind(dtype, kFloat) ? DType::Float64 : DType::Complex128;
    cast_loop(from, dtype)(constant.value, &number, nullptr, nullptr, 1);
  }
  return constant.slot;
}

// Loads and constants keep their homes, which often hold the same values for the next block. The
// steps' results take over the homes of values that are no longer needed.
void Plan::place_slots() {
  const auto new_home = [&](Slot& slot) {
    slot.home = scratch_bytes_;
    scratch_bytes_ += ceil_div(tiling_.block_size() * size_of(slot.dtype), 64) * 64;
  };
  constexpr int kKept = -1, kInOperand = -2;
  std::vector<int> last_use(slots_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (int arg : steps_[i].args) last_use[arg] = i;
  }
  last_use[result_] = kKept;
  for (const Transfer& store : stores_) last_use[store.slot] = kKept;
  for (const Transfer& store : stores_) {
    if (store.direct) last_use[store.slot] = kInOperand;
  }
  for (const Transfer& load : loads_) {
    last_use[load.slot] = kKept;
    if (!load.direct) new_home(slots_[load.slot]);
  }
  for (const Constant& constant : constants_) {
    last_use[constant.slot] = kKept;
    new_home(slots_[constant.slot]);
  }

  std::vector<Slot> vacant;
  for (int i = 0; i < static_cast<int>(steps_.size()); ++i) {
    if (Slot& out = slots_[steps_[i].out]; last_use[steps_[i].out] != kInOperand) {
      const auto found = std::find_if(vacant.begin(), vacant.end(), [&](const Slot& slot) {
        return size_of(slot.dtype) == size_of(out.dtype);
      });
      if (found == vacant.end()) {
        new_home(out);
      } else {
        out.home = found->home;
        vacant.erase(found);
      }
    }
    for (int arg : steps_[i].args) {
      if (last_use[arg] != i) continue;
      vacant.push_back(slots_[arg]);
      last_use[arg] = kKept;
    }
  }
}

Evaluator::Evaluator(const Plan& plan)
    : plan_(plan),
      pointers_(plan.slots_.size()),
      offsets_(plan.strides_.size()),
      loaded_(plan.loads_.size()) {
  char* scratch = thread_scratch(plan.scratch_bytes_);
  for (size_t i = 0; i < pointers_.size(); ++i) {
    if (plan.slots_[i].home >= 0) pointers_[i] = scratch + plan.slots_[i].home;
  }
  for (const Plan::Constant& constant : plan.constants_) {
    with_size(size_of(plan.slots_[constant.slot].dtype), [&](auto value) {
      std::memcpy(&value, constant.value, sizeof value);
      std::fill_n(static_cast<decltype(value)*>(pointers_[constant.slot]),
                  plan.tiling_.block_size(), value);
    });
  }
}

Tiling::Block Evaluator::run(int64_t index) {
  const Tiling::Block block = plan_.tiling_.locate(index, plan_.strides_, offsets_.data());
  const int64_t n = block.size;
  void** pointers = pointers_.data();
  const auto bytes = [&](const Plan::Transfer& t) { return size_of(plan_.slots_[t.slot].dtype); };
  const auto address = [&](auto& t) { return t.data + offsets_[t.operand] * bytes(t); };

  for (size_t i = 0; i < loaded_.size(); ++i) {
    const Plan::Transfer& load = plan_.loads_[i];
    const int64_t offset = offsets_[load.operand];
    if (load.direct) {
      pointers[load.slot] = address(load);
    } else if (loaded_[i].start != offset || loaded_[i].size < n) {
      loaded_[i] = {offset, n};
      if (load.data) {
        load.pattern.read(pointers[load.slot], address(load), n, bytes(load));
      } else {
        load.pattern.offsets(static_cast<int64_t*>(pointers[load.slot]), load.origin + offset, n);
      }
    }
  }
  for (const Plan::Transfer& store : plan_.stores_) {
    if (store.direct) pointers[store.slot] = address(store);
  }
  // A step touches memory for the first time or not at all, so on their own waiting and computing
  // would take turns. Each step therefore asks for a share of what the next block will need.
  const int64_t share = plan_.streams_.empty() ? 0 : ceil_div(n, 16 * plan_.steps_.size()) * 16;
  int64_t fetched = 0;
  for (const Plan::Step& s : plan_.steps_) {
    if (share > 0 && fetched < n) {
      for (int slot : plan_.streams_) {
        const int size = size_of(plan_.slots_[slot].dtype);
        const uintptr_t next = reinterpret_cast<uintptr_t>(pointers[slot]) + (n + fetched) * size;
        for (int64_t i = 0; i < share * size; i += 64) {
          __builtin_prefetch(reinterpret_cast<const void*>(next + i), 0, 2);
        }
      }
      fetched += share;
    }
    s.loop(pointers[s.out], pointers[s.args[0]], pointers[s.args[1]], pointers[s.args[2]], n);
  }
  for (const Plan::Transfer& store : plan_.stores_) {
    if (!store.direct) store.pattern.write(address(store), pointers[store.slot], n, bytes(store));
  }
  return block;
}

}  // namespace frazil::tensor::cpu
