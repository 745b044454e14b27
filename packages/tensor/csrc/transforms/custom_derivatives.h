// A function with rules of its own for both modes of differentiation. Unlike custom_vjp it needs no
// transposition, so the rules may hold loops that run until they converge.
#pragma once

#include "graph/transforms.h"

namespace frazil::tensor {

// As in Primitive, a null derivative means zero. The rules see single elements under vmap.
struct DerivativeRules {
  // The outputs' tangents.
  std::function<Arrays(const Arrays& inputs, const Arrays& outputs, const Arrays& tangents)> jvp;
  // The cotangents of the inputs that are `wanted`. Every output has a cotangent.
  std::function<Arrays(const Arrays& inputs, const Arrays& outputs, const Arrays& cotangents,
                       const Mask& wanted)>
      vjp;
};

// `function(inputs)`, which may use no other array that is differentiated or mapped. `name` must
// outlive the graph.
Arrays with_custom_derivatives(const char* name, const Function& function, DerivativeRules rules,
                               const Arrays& inputs);

}  // namespace frazil::tensor
