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

// Even phases work on a value for each row, and odd ones on the elements. A step on elements waits
// until its result is needed, so that as few as possible are kept from one phase to another.
void BoundProgram::order_steps() {
  const auto on_elements = [&](const Step& step) {
    return step.fold || (!step.repeats() && !slots_[step.out].by_row);
  };
  std::vector<int> ready(slots_.size());
  int last = 1;
  for (Step& step : steps_) {
    for (int arg : step.args) step.phase = std::max(step.phase, ready[arg]);
    if (on_elements(step)) last = std::max(last, step.phase |= 1);
    ready[step.out] = step.phase + (step.fold != nullptr);
  }
  std::vector<int> needed(slots_.size(), last);
  for (size_t i = steps_.size(); i-- > 0;) {
    Step& step = steps_[i];
    if (on_elements(step) && !step.fold) step.phase = needed[step.out];
    for (int arg : step.args) needed[arg] = std::min(needed[arg], step.phase | 1);
  }
  // A fold that is no link would part a chain.
  const auto rank = [&](const Step& step) {
    return std::pair(step.phase, step.fold && !is_link(step));
  };
  std::stable_sort(steps_.begin(), steps_.end(),
                   [&](const Step& a, const Step& b) { return rank(a) < rank(b); });
}

bool BoundProgram::is_link(const Step& step) const {
  if (!step.op || (row_length_ < kShortestChain && (step.fold || (step.row_loop && !step.uniform))))
    return false;
  const DType dtype = slots_[step.args[2]].dtype;
  if (step.fold) return dtype == DType::Float32;
  if (slots_[step.out].by_row) return false;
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
    if (end == first || (end == first + 1 && sums == 0)) continue;
    steps_[first].chain = chains_.size();
    chains_.push_back(chain_of(first, end));
  }
}

BoundProgram::Chain BoundProgram::chain_of(size_t first, size_t end) const {
  Chain chain{end};
  std::vector<bool> local(slots_.size()), loaded(slots_.size());
  for (size_t i = first; i < end; ++i) local[steps_[i].out] = true;
  for (size_t i = end; i < steps_.size(); ++i) {
    for (int arg : steps_[i].args) local[arg] = false;
  }
  for (int result : results_) local[result] = false;
  for (const Transfer& store : stores_) local[store.slot] = false;

  const auto operand = [&](int slot) {
    return Link::Operand{slot, local[slot] || slots_[slot].constant ? 0 : -1};
  };
  std::vector<Link>& links = chain.links;
  const auto read = [&](Link::Code code, int slot, Link::Operand bools = {}) {
    loaded[slot] = true;
    chain.by_row |= slots_[slot].by_row && !slots_[slot].constant;
    links.push_back({code, slots_[slot].by_row || slots_[slot].constant, operand(slot), bools});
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
    if (slots_[a].dtype == DType::Bool) {
      const Link::Code code = step.op == Op::And ? Link::And : Link::Or;
      links.push_back({code, false, operand(a), operand(step.out), operand(b)});
      continue;
    }
    const bool second = held == b || (held != a && (slots_[a].by_row || slots_[a].constant));
    const auto [forward, reverse] = *codes_of(*step.op);
    const bool compares = info_of(*step.op).result == Result::Bool;
    hold(second ? b : a);
    if (info_of(*step.op).arity == 1 || (step.op == Op::Multiply && a == b)) {
      links.push_back({forward == Link::Multiply ? Link::Square : forward});
    } else {
      read(second ? reverse : forward, second ? a : b, operand(selects ? step.args[0] : step.out));
    }
    if (!compares) links.push_back({Link::Store, false, operand(held = step.out)});
  }
  const auto is_idle = [&](const Link& link) {
    return link.code == Link::Store && local[link.a.slot] && !loaded[link.a.slot];
  };
  links.erase(std::remove_if(links.begin(), links.end(), is_idle), links.end());
  return chain;
}

}  // namespace frazil::tensor::cpu
