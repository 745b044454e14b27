// Recurrent layers: those of PyTorch, and the variants that ONNX adds.
#pragma once

#include <cmath>

#include "graph/array.h"

namespace frazil::tensor {

// What one step computes. Gates are in PyTorch's order: input, forget, candidate and output for an
// LSTM; reset, update and candidate for a GRU.
struct RecurrentCell {
  enum Kind : uint8_t {
    Rnn,
    Lstm,
    ProjectedLstm,  // A fifth weight, (P, H), maps the hidden units to the output.
    PeepholeLstm,   // A fifth weight, (3, H), shows the cell to the input, forget and output gates.
    Gru,
    ResetFirstGru,  // The reset gate applies before the product with the weight, and not after.
  };
  enum Activation : uint8_t { Sigmoid, Tanh, Relu };
  static constexpr const char* kKinds[] = {"rnn",           "lstm", "projected_lstm",
                                           "peephole_lstm", "gru",  "reset_first_gru"};
  static constexpr const char* kActivations[] = {"sigmoid", "tanh", "relu"};

  bool is_lstm() const { return kind == Lstm || kind == ProjectedLstm || kind == PeepholeLstm; }
  int gate_count() const { return kind == Rnn ? 1 : is_lstm() ? 4 : 3; }
  size_t state_count() const { return 1 + is_lstm(); }
  size_t weight_count() const { return 4 + (kind == ProjectedLstm || kind == PeepholeLstm); }

  Kind kind;
  Activation gate = Sigmoid;
  Activation candidate = Tanh;  // The only one of a plain RNN.
  Activation output = Tanh;     // Of an LSTM's cell.
  double clip = HUGE_VAL;       // Bounds the arguments of `gate` and `candidate`.
  bool tf32 = false;            // Whether products may round float32 operands to TF32.
};

// One layer, with the shapes of kernel/recurrence.h. Returns y and the last states. `reverse` turns
// a single direction round. `lengths`, which may be null, has one from 0 to T for each sequence:
// later steps give zeros, and leave its state as it is.
Arrays recurrence(const RecurrentCell& cell, const Array& x, const Arrays& initial,
                  const Arrays& weights, bool reverse, const Array& lengths);

// The same as a scan, for arguments that have been checked and have one dtype.
Arrays recurrence_by_steps(const RecurrentCell& cell, const Array& x, const Arrays& initial,
                           const Arrays& weights, bool reverse, const Array& lengths);

// The results of one or two directions as those of a layer.
Arrays joined_directions(const std::vector<Arrays>& directions);

}  // namespace frazil::tensor
