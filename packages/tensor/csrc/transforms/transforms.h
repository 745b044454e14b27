// The transforms that only callers of the library use: grad, gradient checkpointing and custom
// derivative rules. Those that primitives use too are declared in graph/transforms.h.
#pragma once

#include "graph/transforms.h"

namespace frazil::tensor {

// The scope of one derivative. While it lives, what is built from a watched array stays
// differentiable even if it is computed, so that a function can branch on its values.
class Trace {
 public:
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  Array watch(const Array& array) const;

 private:
  std::shared_ptr<Retention> retention_;
};

// The gradient of a scalar function with respect to each argument.
Arrays grad(const std::function<Array(const Arrays&)>& function, const Arrays& arguments);

// An identity that the compiler cannot see through, so that work on its result is not merged with
// equal work on `x`.
Array barrier(const Array& x);

// Gradient checkpointing: the same values, but their derivatives repeat the work of the nodes made
// since `since` instead of keeping those nodes' results.
Arrays checkpoint(const Arrays& outputs, uint64_t since);

// From residuals and the outputs' cotangents to the arguments' cotangents.
using BackwardRule = std::function<Arrays(const Arrays& residuals, const Arrays& cotangents)>;

// `outputs`, differentiated with respect to `variables` by `rule` rather than through their graph.
// They were built since `since`.
Arrays with_custom_vjp(const Arrays& variables, const Arrays& outputs, const Arrays& residuals,
                       BackwardRule rule, uint64_t since);

}  // namespace frazil::tensor
