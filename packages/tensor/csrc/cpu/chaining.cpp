// Finds the runs of a bound program's steps that can be chains, and writes their links.
#include <algorithm>
#include <optional>

#include "cpu/evaluator.h"

namespace frazil::tensor::cpu {
namespace {

// The links of a float32 op whose first operand is in the accumulator, or whose second is.
std::optional<std::pair<Link::Code, Link::Code>> codes_of(Op op) {
  switch (op) {
      // clang-format off
    case Op::Add: return {{Link::Add, Link::Add}};
    case Op::Subtract: return {{Link::Subtract, Link::SubtractFrom}};
    case Op::Multiply: return {{Link::Multiply, Link::Multiply}};
    case Op::Divide: return {{Link::Divide, Link::DivideInto}};
    case Op::Maximum: return {{Link::Maximum, Link::MaximumOf}};
    case Op::Minimum: return {{Link::Minimum, Link::MinimumOf}};
    case Op::Equal: return {{Link::Equal, Link::Equal}};
    case Op::NotEqual: return {{Link::NotEqual, Link::NotEqual}};
    case Op::Less: return {{Link::Less, Link::Greater}};
    case Op::LessEqual: return {{Link::LessEqual, Link::GreaterEqual}};
    case Op::Where: return {{Link::KeepIf, Link::KeepUnless}};
    case Op::Negative: return {{Link::Negative, Link::Negative}};
    case Op::Abs: return {{Link::Abs, Link::Abs}};
    default: return {};
      // clang-format on
  }
}

}  // namespace

// Phases take turns: steps on a value for each row, other loops, and links. A step on elements
// waits until its result is needed, so that chains are long and few values are kept between them.
void BoundProgram::order_steps() {
  enum Kind { kByRow, kLoop, kLink, kKinds };
  const auto kind_of = [&](const Step& step) {
    if (is_link(step)) return kLink;
    const Slot& out = slots_[step.out];
    return step.fold || !(step.repeats() || out.by_row || out.constant) ? kLoop : kByRow;
  };
  std::vector<int> ready(slots_.size());
  int last = kLink;
  for (Step& step : steps_) {
    const Kind kind = kind_of(step);
    for (int arg : step.args) step.phase = std::max(step.phase, ready[arg]);
    while (step.phase % kKinds != kind) ++step.phase;
    if (kind != kByRow) last = std::max(last, step.phase);
    ready[step.out] = step.phase + (step.fold != nullptr);
  }
  std::vector<int> needed(slots_.size(), last);
  for (size_t i = steps_.size(); i-- > 0;) {
    Step& step = steps_[i];
    const bool waits = step.phase % kKinds != kByRow && !step.fold;
    while (waits && step.phase + kKinds <= needed[step.out]) step.phase += kKinds;
    for (int arg : step.args) needed[arg] = std::min(needed[arg], step.phase);
  }
  std::stable_sort(steps_.begin(), steps_.end(),
                   [](const Step& a, const Step& b) { return a.phase < b.phase; });
}

bool BoundProgram::is_link(const Step& step) const {
  if (!step.op || (row_length_ < kShortestChain && (step.fold || (step.row_loop && !step.uniform))))
    return false;
  const DType dtype = slots_[step.args[2]].dtype;
  if (step.fold) return dtype == DType::Float32;
  if (slots_[step.out].by_row || slots_[step.out].constant) return false;
  if (dtype == DType::Bool) return step.op == Op::And || step.op == Op::Or;
  return step.op == Op::Where ? size_of(dtype) == 4 : dtype == DType::Float32 && codes_of(*step.op);
}

void BoundProgram::form_chains() {
  // Chains that follow a reduction need its result for the whole row.
  for (size_t first = 0, end; first < steps_.size(); first = std::max(end, first + 1)) {
    int sums = 0;
    for (end = first; end < steps_.size() && is_link(steps_[end]); ++end) {
      sums += steps_[end].fold != nullptr;
      if (steps_[end].phase != steps_[first].phase || sums > kMostChainSums) break;
    }
    // Two loops alone wait for memory anyway, and read it more evenly than a chain.
    if (sums == 0 && (end < first + 2 || steps_.size() <= 2)) continue;
    steps_[first].chain = chains_.size();
    chains_.push_back(chain_of(first, end));
  }
}

BoundProgram::Chain BoundProgram::chain_of(size_t first, size_t end) {
  Chain chain{end};
  std::vector<bool> local(slots_.size()), loaded(slots_.size()), masked(slots_.size());
  for (size_t i = first; i < end; ++i) local[steps_[i].out] = true;
  for (size_t i = end; i < steps_.size(); ++i) {
    for (int arg : steps_[i].args) local[arg] = false;
  }
  for (int result : results_) local[result] = false;
  for (const Transfer& store : stores_) local[store.slot] = false;

  // Until place_temporaries, the one for a slot's values has the number ~slot.
  const auto operand = [&](int slot) {
    return local[slot] ? Link::Operand{~slot, 0}
                       : Link::Operand{slot, slots_[slot].constant ? 0 : -1};
  };
  std::vector<Link>& links = chain.links;
  const auto read = [&](Link::Code code, int slot, Link::Operand mask = {0, 0}) {
    loaded[slot] = true;
    chain.by_row |= slots_[slot].by_row && !slots_[slot].constant;
    links.push_back({code, slots_[slot].by_row || slots_[slot].constant, operand(slot), mask});
  };
  const auto mask_of = [&](int slot) {
    if (!masked[slot]) links.push_back({Link::FromBools, false, operand(slot), {~slot, 0}});
    masked[slot] = true;
    return Link::Operand{~slot, 0};
  };
  int held = -1;
  const auto hold = [&](int slot) {
    if (held != slot) read(Link::Load, held = slot);
  };
  for (size_t i = first; i < end; ++i) {
    const Step& step = steps_[i];
    const bool selects = step.op == Op::Where;
    int a = step.args[selects], b = step.args[selects + 1];
    if (step.swapped) std::swap(a, b);
    if (step.fold) {
      hold(a);
      links.push_back({Link::Sum, false, {step.out}});
      chain.by_row = true;
      continue;
    }
    const Link::Operand made{~step.out, 0};
    const bool gives_bools = slots_[step.out].dtype == DType::Bool;
    if (slots_[a].dtype == DType::Bool) {
      const Link link{step.op == Op::And ? Link::And : Link::Or, false, mask_of(a), made,
                      mask_of(b)};
      links.push_back(link);
    } else {
      const bool second = held == b || (held != a && (slots_[a].by_row || slots_[a].constant));
      const auto [forward, reverse] = *codes_of(*step.op);
      const Link::Operand mask = selects       ? mask_of(step.args[0])
                                 : gives_bools ? made
                                               : Link::Operand{0, 0};
      hold(second ? b : a);
      if (info_of(*step.op).arity == 1 || (step.op == Op::Multiply && a == b)) {
        links.push_back({forward == Link::Multiply ? Link::Square : forward});
      } else {
        read(second ? reverse : forward, second ? a : b, mask);
      }
    }
    masked[step.out] = gives_bools;
    if (!gives_bools) {
      links.push_back({Link::Store, false, operand(held = step.out)});
    } else if (!local[step.out]) {
      links.push_back({Link::ToBools, false, operand(step.out), made});
    }
  }
  const auto is_idle = [&](const Link& link) {
    return link.code == Link::Store && link.a.slot < 0 && !loaded[~link.a.slot];
  };
  links.erase(std::remove_if(links.begin(), links.end(), is_idle), links.end());
  place_temporaries(links);
  return chain;
}

// All chains share the temporaries, and each is used again once its value is no longer needed.
void BoundProgram::place_temporaries(std::vector<Link>& links) {
  std::vector<int> uses(slots_.size()), place(slots_.size(), -1), vacant = temporaries_;
  const auto each = [&](const auto& visit) {
    for (Link& link : links) {
      for (Link::Operand* operand : {&link.a, &link.c, &link.b}) {
        if (operand->slot < 0) visit(operand->slot, ~operand->slot);
      }
    }
  };
  each([&](int&, int value) { ++uses[value]; });
  each([&](int& slot, int value) {
    if (place[value] < 0) {
      if (vacant.empty())
        vacant.push_back(temporaries_.emplace_back(new_slot(DType::Float32, false)));
      place[value] = vacant.back();
      vacant.pop_back();
    }
    slot = place[value];
    if (--uses[value] == 0) vacant.push_back(slot);
  });
}

}  // namespace frazil::tensor::cpu
