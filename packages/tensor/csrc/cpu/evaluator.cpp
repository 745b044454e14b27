// Turns a fused program into a list of loops over blocks, and runs that list.
#include "cpu/evaluator.h"

#include <algorithm>
#include <utility>

#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

// Operands this small are likely to be in a cache, and prefetching them only costs time.
constexpr int64_t kCachedElements = 1 << 18;

constexpr int64_t kBlock = 1024;

// Finding chains takes as long as a few blocks do.
constexpr int64_t kFewestChained = 2048;

// A loop for each row does not repay shorter ones.
constexpr int64_t kShortestRow = 16;

char* thread_scratch(int64_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  if (static_cast<int64_t>(lines.size()) * 64 < bytes) lines.resize(bytes / 64);
  return reinterpret_cast<char*>(lines.data());
}

}  // namespace

BoundProgram::BoundProgram(const Program& program, const std::vector<View>& inputs,
                           const std::vector<View>& outputs, Shape shape,
                           std::vector<Strides> strides, int row_rank, int64_t limit)
    : row_rank_(row_rank),
      row_length_(element_count(Shape(shape.end() - row_rank, shape.end()))),
      tiling_(std::move(shape), row_rank ? std::max(row_length_, kBlock)
                                : limit  ? limit
                                         : kBlock),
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
    } else if (instruction.code == Instruction::Reduce) {
      const Terms terms(program, first, instruction.reduction);
      slot_of.push_back(cast(reduce(terms, slot_of[terms.value]), instruction.dtype));
    } else {
      const View& input = inputs[first];
      char* data = instruction.code == Instruction::Load ? input.data<char>() : nullptr;
      // An input that is also an output is copied aside before any step can overwrite it.
      const bool overwritten = std::any_of(outputs.begin(), outputs.end(),
                                           [&](const View& v) { return v.data<char>() == data; });
      AccessPattern pattern = pattern_of(first);
      const bool direct = data && pattern.dense() && !overwritten;
      slot_of.push_back(new_slot(instruction.dtype, same_along_rows(first)));
      slots_.back().constant = row_rank_ == 0 && pattern.uniform();
      loads_.push_back({slot_of.back(), first, data, input.offset, std::move(pattern), direct});
    }
  }

  for (size_t i = outputs.size(); i < program.results.size(); ++i) {
    const int slot = slot_of[program.results[i]];
    results_.push_back(by_element(cast(slot, wide_type(slots_[slot].dtype))));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int value = slot_of[program.results[i]], operand = inputs.size() + i;
    const int slot = same_along_rows(operand) ? value : by_element(value);
    AccessPattern pattern = pattern_of(operand);
    const bool direct =
        pattern.dense() &&
        std::any_of(steps_.begin(), steps_.end(), [&](const Step& s) { return s.out == slot; }) &&
        std::none_of(stores_.begin(), stores_.end(), [&](auto& s) { return s.slot == slot; });
    stores_.push_back({slot, operand, outputs[i].data<char>(), 0, std::move(pattern), direct});
  }
  drop_unused_steps();
  if (tiling_.count() * tiling_.block_size() >= kFewestChained) {
    order_steps();
    form_chains();
  }
  count_copies();
  place_slots();
  plan_prefetches();
}

// A step touches memory for the first time or not at all, so on their own waiting and computing
// would take turns. A chain reads in bursts, which the processor's prefetcher does not follow.
void BoundProgram::plan_prefetches() {
  const int64_t elements = tiling_.count() * tiling_.block_size() * strides_.size();
  if ((chains_.empty() && steps_.size() < 4) || elements < kCachedElements) return;
  std::vector<int> linked;
  for (const auto* transfers : {&loads_, &stores_}) {
    for (const Transfer& transfer : *transfers) {
      const Slot& slot = slots_[transfer.slot];
      if (!transfer.direct || slot.by_row || is_reread(transfer.operand)) continue;
      (!chains_.empty() && size_of(slot.dtype) == 4 ? linked : streams_).push_back(transfer.slot);
    }
  }
  for (size_t i = 0; i < linked.size(); ++i) {
    std::vector<Link>& links = chains_[i % chains_.size()].links;
    links.insert(links.begin() + links.size() * i / linked.size(),
                 {Link::Prefetch, false, {linked[i]}});
  }
}

bool BoundProgram::is_reread(int operand) const { return strides_[operand][0] == 0; }

bool BoundProgram::same_along_rows(int operand) const {
  const Strides& strides = strides_[operand];
  return row_rank_ > 0 && std::count(strides.end() - row_rank_, strides.end(), 0) == row_rank_;
}

AccessPattern BoundProgram::pattern_of(int operand) const {
  if (!same_along_rows(operand)) return {tiling_.box(), strides_[operand]};
  Shape box = tiling_.box();
  std::fill(box.end() - row_rank_, box.end(), 1);
  return {box, strides_[operand]};
}

int64_t BoundProgram::grain() const {
  const int64_t passes = steps_.size() + loads_.size() + stores_.size();
  return std::max<int64_t>(row_length_ > 4 * kBlock ? 2 : 8,
                           grain_for(tiling_.block_size() * passes / 3));
}

int BoundProgram::new_slot(DType dtype, bool by_row) {
  slots_.push_back({dtype, -1, -1, by_row});
  return slots_.size() - 1;
}

int BoundProgram::step(Loop loop, DType dtype, int a, int b, int c) {
  const bool by_row = slots_[a].by_row && slots_[b].by_row && slots_[c].by_row;
  if (!by_row) a = by_element(a), b = by_element(b), c = by_element(c);
  steps_.push_back({loop, new_slot(dtype, by_row), {a, b, c}});
  slots_.back().constant =
      row_rank_ == 0 && slots_[a].constant && slots_[b].constant && slots_[c].constant;
  return steps_.back().out;
}

int BoundProgram::by_element(int slot) {
  if (!slots_[slot].by_row) return slot;
  if (slots_[slot].repeated < 0) {
    steps_.push_back({nullptr, new_slot(slots_[slot].dtype, false), {slot, slot, slot}});
    slots_[slot].repeated = steps_.back().out;
  }
  return slots_[slot].repeated;
}

int BoundProgram::reduce(const Terms& terms, int slot) {
  slot = by_element(cast(slot, wide_type(terms.dtype)));
  Step& step = steps_.emplace_back(
      Step{nullptr, new_slot(terms.accumulator, true), {slot, slot, slot}, terms.fold(false)});
  if (terms.reduction == Reduction::Sum && !terms.widens) step.op = Op::Add;
  step.piece = terms.takes_long_lines() ? row_length_ : kBlock;
  return step.out;
}

void BoundProgram::drop_unused_steps() {
  for (int result : results_) slots_[result].used = true;
  for (const Transfer& store : stores_) slots_[store.slot].used = true;
  for (size_t i = steps_.size(); i-- > 0;) {
    for (int arg : steps_[i].args) slots_[arg].used |= slots_[steps_[i].out].used;
  }
  const auto is_unused = [&](const Step& step) { return !slots_[step.out].used; };
  steps_.erase(std::remove_if(steps_.begin(), steps_.end(), is_unused), steps_.end());
}

int BoundProgram::cast(int slot, DType dtype) {
  const DType from = slots_[slot].dtype;
  if (from == dtype) return slot;
  if (is_narrow(from)) {
    if (slots_[slot].widened < 0) {
      const int wide = step(cast_loop(from, DType::Float32), DType::Float32, slot, slot, slot);
      slots_[slot].widened = wide;
    }
    return cast(slots_[slot].widened, dtype);
  }
  if (is_narrow(dtype) && from != DType::Float32) slot = cast(slot, DType::Float64);
  return step(cast_loop(slots_[slot].dtype, dtype), dtype, slot, slot, slot);
}

int BoundProgram::apply(const Instruction& instruction, const std::vector<int>& slot_of) {
  const OpInfo& info = info_of(instruction.op);
  // The graph spells a copy so.
  if (instruction.op == Op::Where && instruction.args[1] == instruction.args[2])
    return slot_of[instruction.args[1]];
  int args[3];
  for (int i = 0; i < 3; ++i) {
    args[i] = slot_of[instruction.args[std::min(i, info.arity - 1)]];
    args[i] = cast(args[i], compute_type(slots_[args[i]].dtype));
  }
  const DType dtype = slots_[args[2]].dtype;
  // Beside elements, a row's value or a constant is held in a register.
  const auto is_single = [&](int slot) { return slots_[slot].by_row || slots_[slot].constant; };
  const bool first = is_single(args[0]);
  if (first != is_single(args[1]) &&
      (row_length_ >= kShortestRow || slots_[args[!first]].constant)) {
    if (const RowLoop loop = FRAZIL_SIMD_SELECT(row_loop)(instruction.op, dtype, first)) {
      const int elements = args[first], values = args[!first];
      steps_.push_back({nullptr,
                        new_slot(dtype, false),
                        {elements, values, values},
                        nullptr,
                        loop,
                        slots_[values].constant,
                        first,
                        instruction.op});
      return cast(steps_.back().out, instruction.dtype);
    }
  }
  const int out = step(op_loop(instruction.op, dtype), compute_type(instruction.dtype), args[0],
                       args[1], args[2]);
  steps_.back().op = instruction.op;
  return cast(out, instruction.dtype);
}

int BoundProgram::constant(Scalar value, DType dtype) {
  Constant& constant = constants_.emplace_back();
  // It fills as much of a block as is read, and so serves both ways.
  constant.slot = new_slot(dtype, row_rank_ > 0);
  slots_[constant.slot].repeated = constant.slot;
  slots_[constant.slot].constant = true;
  const std::complex<double> number(value.real, value.imag);
  if (is_kind(dtype, kBits)) {
    cast_loop(DType::Int64, dtype)(constant.value, &value.integer, nullptr, nullptr, 1);
  } else {
    const DType from = is_kind(dtype, kFloat) ? DType::Float64 : DType::Complex128;
    cast_loop(from, dtype)(constant.value, &number, nullptr, nullptr, 1);
  }
  return constant.slot;
}

void BoundProgram::count_copies() {
  const int64_t all = tiling_.block_size();
  for (int result : results_) slots_[result].copies = all;
  for (const Transfer& store : stores_) slots_[store.slot].copies = all;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    const Slot& out = slots_[step->out];
    const int64_t count = out.constant                ? out.copies
                          : out.by_row && !step->fold ? all / row_length_
                                                      : all;
    for (int i = 0; i < (step->uniform ? 1 : 3); ++i) {
      int64_t& copies = slots_[step->args[i]].copies;
      copies = std::max(copies, count);
    }
  }
}

// Loads and constants keep their scratch memory, which often holds the same values for the next
// block. The steps' results take over the memory of values that are no longer needed.
void BoundProgram::place_slots() {
  const auto give_scratch = [&](Slot& slot) {
    slot.scratch_offset = scratch_bytes_;
    scratch_bytes_ += ceil_div(tiling_.block_size() * size_of(slot.dtype), 64) * 64;
  };
  for (int slot : temporaries_)
    slots_[slot].scratch_offset = std::exchange(scratch_bytes_, scratch_bytes_ + kStripBytes);
  constexpr int kKept = -1, kInOperand = -2;
  std::vector<int> last_use(slots_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (int arg : steps_[i].args) last_use[arg] = i;
  }
  for (int result : results_) last_use[result] = kKept;
  for (const Transfer& store : stores_) last_use[store.slot] = kKept;
  for (const Transfer& store : stores_) {
    if (store.direct) last_use[store.slot] = kInOperand;
  }
  for (const Transfer& load : loads_) {
    last_use[load.slot] = kKept;
    if (!load.direct) give_scratch(slots_[load.slot]);
  }
  for (const Constant& constant : constants_) {
    last_use[constant.slot] = kKept;
    give_scratch(slots_[constant.slot]);
  }

  std::vector<Slot> vacant, leaving;
  int chain_end = 0;
  for (int i = 0; i < static_cast<int>(steps_.size()); ++i) {
    if (Slot& out = slots_[steps_[i].out]; last_use[steps_[i].out] != kInOperand) {
      const auto found = std::find_if(vacant.begin(), vacant.end(), [&](const Slot& slot) {
        return size_of(slot.dtype) == size_of(out.dtype);
      });
      if (found == vacant.end()) {
        give_scratch(out);
      } else {
        out.scratch_offset = found->scratch_offset;
        vacant.erase(found);
      }
    }
    for (int arg : steps_[i].args) {
      if (last_use[arg] != i) continue;
      leaving.push_back(slots_[arg]);
      last_use[arg] = kKept;
    }
    if (steps_[i].chain >= 0) chain_end = chains_[steps_[i].chain].end;
    if (i + 1 < chain_end) continue;
    vacant.insert(vacant.end(), leaving.begin(), leaving.end());
    leaving.clear();
  }
}

Evaluator::Evaluator(const BoundProgram& bound)
    : bound_(bound),
      pointers_(bound.slots_.size()),
      offsets_(bound.strides_.size()),
      loaded_(bound.loads_.size()) {
  char* scratch = thread_scratch(bound.scratch_bytes_);
  for (size_t i = 0; i < pointers_.size(); ++i) {
    if (bound.slots_[i].scratch_offset >= 0)
      pointers_[i] = scratch + bound.slots_[i].scratch_offset;
  }
  for (const BoundProgram::Constant& constant : bound.constants_) {
    const BoundProgram::Slot& slot = bound.slots_[constant.slot];
    FRAZIL_SIMD_SELECT(repeat)(pointers_[constant.slot], constant.value, nullptr, 1, slot.copies,
                               size_of(slot.dtype));
  }
}

Tiling::Block Evaluator::run(int64_t index) {
  const Tiling::Block block = bound_.tiling_.locate(index, bound_.strides_, offsets_.data());
  const int64_t n = block.size, rows = bound_.row_rank_ ? n / bound_.row_length_ : 0;
  const auto count = [&](int i) {
    const BoundProgram::Slot& slot = bound_.slots_[i];
    return slot.by_row ? rows : slot.constant ? std::min(slot.copies, n) : n;
  };
  void** pointers = pointers_.data();
  const auto bytes = [&](const BoundProgram::Transfer& t) {
    return size_of(bound_.slots_[t.slot].dtype);
  };
  const auto address = [&](auto& t) { return t.data + offsets_[t.operand] * bytes(t); };

  for (size_t i = 0; i < loaded_.size(); ++i) {
    const BoundProgram::Transfer& load = bound_.loads_[i];
    const int64_t offset = offsets_[load.operand];
    if (load.direct) {
      pointers[load.slot] = address(load);
    } else if (loaded_[i].start != offset || loaded_[i].size < n) {
      loaded_[i] = {offset, n};
      if (load.data) {
        load.pattern.read(pointers[load.slot], address(load), count(load.slot), bytes(load));
      } else {
        load.pattern.offsets(static_cast<int64_t*>(pointers[load.slot]), load.origin + offset,
                             count(load.slot));
      }
    }
  }
  for (const BoundProgram::Transfer& store : bound_.stores_) {
    if (store.direct) pointers[store.slot] = address(store);
  }
  // Each step asks for a share of what the next block will need.
  const int64_t share = bound_.streams_.empty() ? 0 : ceil_div(n, 16 * bound_.steps_.size()) * 16;
  int64_t fetched = 0;
  for (size_t at = 0, next; at < bound_.steps_.size(); at = next) {
    const BoundProgram::Step& s = bound_.steps_[at];
    const auto* chain = s.chain >= 0 && n >= kShortestChain ? &bound_.chains_[s.chain] : nullptr;
    next = chain ? chain->end : at + 1;
    if (share > 0 && fetched < n) {
      for (int slot : bound_.streams_) {
        const int size = size_of(bound_.slots_[slot].dtype);
        const uintptr_t ahead = reinterpret_cast<uintptr_t>(pointers[slot]) + (n + fetched) * size;
        for (int64_t i = 0; i < share * size * int64_t(next - at); i += 64) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + i), 0, 2);
        }
      }
      fetched += share * (next - at);
    }
    if (chain) {
      const std::vector<Link>& links = chain->links;
      FRAZIL_SIMD_SELECT(run_chain)(links.data(), links.data() + links.size(), pointers,
                                    chain->by_row ? rows : 1,
                                    chain->by_row ? bound_.row_length_ : n);
    } else if (s.loop) {
      s.loop(pointers[s.out], pointers[s.args[0]], pointers[s.args[1]], pointers[s.args[2]],
             count(s.out));
    } else {
      run_on_rows(s, rows, n);
    }
  }
  for (const BoundProgram::Transfer& store : bound_.stores_) {
    if (store.direct) continue;
    const int64_t size = bound_.same_along_rows(store.operand) ? rows : n;
    store.pattern.write(address(store), pointers[store.slot], size, bytes(store));
  }
  return block;
}

void Evaluator::run_on_rows(const BoundProgram::Step& step, int64_t rows, int64_t n) {
  const int64_t length = bound_.row_length_;
  const int bytes = size_of(bound_.slots_[step.args[0]].dtype);
  const char* from = static_cast<const char*>(pointers_[step.args[0]]);
  void* to = pointers_[step.out];
  if (step.row_loop) {
    return step.row_loop(to, from, pointers_[step.args[1]], step.uniform ? 1 : rows,
                         step.uniform ? n : length);
  }
  if (!step.fold) return FRAZIL_SIMD_SELECT(repeat)(to, from, nullptr, rows, length, bytes);
  // A row of several pieces is alone in its block.
  double means[kBlock];
  for (int64_t i = 0; i < length; i += step.piece) {
    step.fold(
        {from + i * bytes, rows, std::min(step.piece, length - i), to, nullptr, i, i == 0, means});
  }
}

}  // namespace frazil::tensor::cpu
