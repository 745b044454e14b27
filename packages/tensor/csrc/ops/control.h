// Loops and conditionals. Each traces its functions once, on placeholders, and they may close over
// any array. The caller has checked that carries keep their specs, and that branches agree.
#pragma once

#include "graph/body.h"
#include "graph/transforms.h"

namespace frazil::tensor {

// `step` takes the carries and a slice of each of `xs`. It gives the next carries, then any further
// values, which are stacked. Returns the last carries and the stacks.
Arrays scan(const Function& step, const Arrays& init, const Arrays& xs, int64_t length,
            bool reverse, int64_t unroll = 1);

// Applies `step` to the carries for as long as the first of them, a bool scalar, is true.
Arrays while_loop(const Function& step, const Arrays& init);

using Branch = std::function<Arrays()>;
Arrays cond(const Array& predicate, const Branch& if_true, const Branch& if_false);

// Running loops call `check` at each iteration, with no lock held. It may throw to end them.
void set_interrupt_check(void (*check)());

// What the implementations share.

void check_interrupt();
Mask present(const Arrays& arrays);
// The arrays that the mask marks.
Arrays compressed(const Arrays& arrays, const Mask& mask);
// Undoes `compressed`, with null arrays in the other places.
Arrays expanded(const Arrays& kept, const Mask& mask);
// Waits for the device.
bool truth_of(const View& predicate, Device device);
// `a` for the elements of a batch at which the vector `chosen` is true, and `b` for the others.
Array where_chosen(const Array& chosen, const Array& a, const Array& b);
// The batched `operands`, with each element that is not chosen replaced by the first that is. Work
// on them then meets no bad index, endless loop or NaN that a chosen element would not meet.
Arrays only_chosen(const Array& chosen, Arrays operands, const Mask& batched);
// Zeros in the shapes of a batch's outputs.
Arrays empty_batch(const Batch& batch);

// The operands are the carries, then the arrays that are sliced, then those that the body only
// reads.
struct LoopForm {
  static constexpr int64_t kWhile = -1;

  size_t carries, slices;
  int64_t length;
  bool reverse;

  Attributes attributes() const {
    const Attribute count{"carries", static_cast<int64_t>(carries)};
    if (length == kWhile) return Attributes::incomplete({count});
    return Attributes::incomplete(
        {count, {"xs", static_cast<int64_t>(slices)}, {"length", length}, {"reverse", reverse}});
  }
};
PrimitivePtr loop_kernel(const LoopForm& form, const Body& body);

}  // namespace frazil::tensor
