// A forward pass and its backward pass are compiled as one graph, and its schedule is then cut in
// two. So the compiler decides what is kept between them, as it does for a whole training step.
//
// Such a graph has no results. Each half writes into memory that its caller gives, and the graph's
// outputs are the tokens of those writes, which only keep them from being dropped.
#pragma once

#include <optional>

#include "compiler/schedule.h"

namespace frazil::tensor {

struct Delivery {
  Array value;
  Array destination;  // An input of the graph, of the same spec.
  // The memory order of a destination that is newly allocated for this. Without one, it is an input
  // that the graph may also read, and that gets its new value last of all.
  std::optional<Axes> order;
};

// A token for writing the values, which are all on one device.
Array deliver(const std::vector<Delivery>& deliveries);

// Ends the forward half, once these tokens are there. Gives the cotangents with which the backward
// half starts, and after them a token.
Arrays resume(const Arrays& tokens, Specs cotangents);

struct Halves {
  // Its inputs are those that were made before `resume`, and its outputs the saved values.
  std::shared_ptr<const Schedule> forward;
  // The saved values, the cotangents, and the other inputs.
  Ids backward_inputs;
  // Pieces that run in turn, so that the caller can free saved values and allocate destinations as
  // it goes. Each takes some of those inputs and of earlier pieces' outputs. None without `resume`.
  std::vector<std::shared_ptr<const Schedule>> backward;
};

Halves cut(const Schedule& whole, size_t forward_inputs);

}  // namespace frazil::tensor
