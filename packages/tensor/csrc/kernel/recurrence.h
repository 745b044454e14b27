// One recurrent layer over whole sequences, and its gradient. Like the last kernels of kernels.h,
// they may be declined, and the back end allocates their outputs.
#pragma once

#include "kernel/view.h"

namespace frazil::tensor {

// PyTorch's cells, with its order of gates, in one floating dtype. There are T steps, B sequences,
// I input features, H hidden units and G gates. A second of the D directions runs backwards. The
// output has P features, which is H unless an LSTM projects it to fewer.
struct Recurrence {
  enum Cell : uint8_t { Relu, Tanh, Lstm, Gru };

  Cell cell;
  bool tf32;                  // As in Matmul.
  View x;                     // (T, B, I)
  std::vector<View> initial;  // (D, B, P), and for an LSTM (D, B, H) too.
  // For each direction: (G H, I), (G H, P), two biases of (G H), and (P, H) if it projects.
  std::vector<View> weights;
  View y;                  // (T, B, D P)
  std::vector<View> last;  // Like `initial`.
  // Bytes in which the back end may keep anything for the gradient. It has no axis if none follows.
  View reserve;
};

// All of `forward` is input here, but for `last`, which is absent. Its reserve is dense and may be
// overwritten. A back end that has declined the forward pass must not read it.
struct RecurrenceGradient {
  Recurrence forward;
  View d_y;
  std::vector<View> d_last;
  View d_x;
  std::vector<View> d_initial, d_weights;
};

}  // namespace frazil::tensor
