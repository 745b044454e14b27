// A recurrent layer as a scan. The input's share of the gates is one product, before the loop.
#include "ops/control.h"
#include "ops/ops.h"
#include "ops/recurrence.h"

namespace frazil::tensor {
namespace {

enum Weight { kInput, kHidden, kInputBias, kHiddenBias, kFifth };

Array activated(RecurrentCell::Activation activation, const Array& x, double clip = HUGE_VAL) {
  const Array bounded = clip == HUGE_VAL ? x : minimum(maximum(x, -clip), clip);
  if (activation == RecurrentCell::Relu) return relu(bounded);
  return activation == RecurrentCell::Tanh ? tanh(bounded) : sigmoid(bounded);
}

// The states after one step. Products have the layer's dtype, and the rest is at least float32.
Arrays advanced(const RecurrentCell& cell, const Array& share, const Arrays& states,
                const Arrays& weights) {
  const DType dtype = share.dtype();
  const int64_t width = share.shape(1) / cell.gate_count();
  const auto part = [&](const Array& gates, int i) {
    return widened(slice_axis(gates, 1, i * width, width));
  };
  // The share of `count` gates that comes from h.
  const auto recurrent = [&](const Array& h, int first, int count) {
    const auto rows = [&](Weight w) {
      return slice_axis(weights[w], 0, first * width, count * width);
    };
    return linear(astype(h, dtype), rows(kHidden), rows(kHiddenBias), cell.tf32);
  };
  const bool resets_first = cell.kind == RecurrentCell::ResetFirstGru;
  const Array past = recurrent(states[0], 0, cell.gate_count() - resets_first);
  const auto total = [&](int i) { return part(share, i) + part(past, i); };
  const auto gate = [&](const Array& x) { return activated(cell.gate, x, cell.clip); };
  const auto candidate = [&](const Array& x) { return activated(cell.candidate, x, cell.clip); };

  if (cell.kind == RecurrentCell::Rnn) return {astype(candidate(total(0)), dtype)};
  if (!cell.is_lstm()) {
    const Array old = widened(states[0]), reset = gate(total(0)), update = gate(total(1));
    const Array kept = resets_first ? widened(recurrent(reset * old, 2, 1)) : reset * part(past, 2);
    return {astype((1 - update) * candidate(part(share, 2) + kept) + update * old, dtype)};
  }
  const auto seeing = [&](int i, int peephole, const Array& memory) {
    if (cell.kind != RecurrentCell::PeepholeLstm) return gate(total(i));
    return gate(total(i) + slice_axis(weights[kFifth], 0, peephole, 1) * memory);
  };
  const Array old = widened(states[1]);
  const Array memory = seeing(1, 1, old) * old + seeing(0, 0, old) * candidate(total(2));
  const Array h = astype(seeing(3, 2, memory) * activated(cell.output, memory), dtype);
  return {cell.kind == RecurrentCell::ProjectedLstm ? linear(h, weights[kFifth], {}, cell.tf32) : h,
          astype(memory, dtype)};
}

Arrays one_direction(const RecurrentCell& cell, const Array& x, const Arrays& initial,
                     const Arrays& weights, bool reverse, const Array& lengths) {
  const size_t count = initial.size();
  Arrays xs{x};
  if (lengths) {
    const Array running =
        less(iota({x.shape(0), 1, 1}, x.device()), reshape(lengths, {x.shape(1), 1}));
    xs = {where(running, x, 0), running};  // A NaN in the padding must not reach the gradients.
  }
  xs[0] = linear(xs[0], weights[kInput], weights[kInputBias], cell.tf32);
  const auto step = [&](const Arrays& operands) {
    Arrays next = advanced(cell, operands[count], section(operands, 0, count), weights);
    next.push_back(next[0]);
    for (size_t i = 0; lengths && i <= count; ++i) {
      next[i] = where(operands[count + 1], next[i], i < count ? Operand(operands[i]) : Operand(0));
    }
    return next;
  };
  // A single step needs no loop.
  const Arrays found = scan(step, initial, xs, x.shape(0), reverse, x.shape(0) == 1 ? 2 : 1);
  Arrays results{found.back()};
  for (size_t i = 0; i < count; ++i) {
    results.push_back(reshape(found[i], joined({1}, found[i].shape())));
  }
  return results;
}

}  // namespace

Arrays joined_directions(const std::vector<Arrays>& directions) {
  Arrays results = directions[0];
  for (size_t i = 0; directions.size() == 2 && i < results.size(); ++i) {
    results[i] = concatenate({results[i], directions[1][i]}, i == 0 ? 2 : 0);
  }
  return results;
}

Arrays recurrence_by_steps(const RecurrentCell& cell, const Array& x, const Arrays& initial,
                           const Arrays& weights, bool reverse, const Array& lengths) {
  const size_t each = cell.weight_count();
  std::vector<Arrays> directions;
  for (size_t d = 0; d * each < weights.size(); ++d) {
    Arrays states;
    for (const Array& state : initial) {
      states.push_back(reshape(slice_axis(state, 0, d, 1), section(state.shape(), 1)));
    }
    directions.push_back(one_direction(cell, x, states, section(weights, d * each, (d + 1) * each),
                                       reverse || d == 1, lengths));
  }
  return joined_directions(directions);
}

}  // namespace frazil::tensor
