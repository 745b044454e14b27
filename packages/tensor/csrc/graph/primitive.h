// Primitive, the base class of the graph's operations. Each says how it runs, what its settings
// are, and gives its rules for differentiation (vjp, jvp) and batching (vmap).
#pragma once

#include <string_view>

#include "graph/array.h"
#include "graph/attributes.h"
#include "kernel/backend.h"

namespace frazil::tensor {

// One application of a primitive, as its derivative rules see it.
struct Site {
  const Arrays& inputs;
  const Arrays& outputs;
};

// An application under vmap. The inputs marked in `batched`, at least one, have an extra leading
// axis.
struct Batch {
  const Arrays& inputs;
  const Mask& batched;
  const Specs& specs;  // Of the outputs, without the extra axis.
  int64_t size;

  // Input i with the extra axis, repeated along it if need be.
  Array full(size_t i) const;
  Shape with_batch(Shape shape) const;
};

class Primitive : public std::enable_shared_from_this<Primitive> {
 public:
  // How the compiler treats it.
  enum class Role {
    Alias,        // Its output is its input.
    Constant,     // One value everywhere: see constant().
    Index,        // The row-major position of each element.
    Elementwise,  // One instruction: see instruction(). Inputs have the output's shape.
    Reduce,       // See reduction() and axes().
    View,         // Other strides on its input's memory: see restride().
    Kernel,       // See run().
    Composite,    // Replaced by its decomposition, which then fuses with its neighbours.
  };

  Primitive(const char* name, Role role, int weight = 1)
      : name_(name), role_(role), weight_(weight) {}
  virtual ~Primitive() = default;
  const char* name() const { return name_; }
  Role role() const { return role_; }
  // How many nodes it counts as, in the limits on pending work and on cached plans.
  int weight() const { return weight_; }

  // Whether a user defined it, with ft.Primitive. Its name then says nothing of what it does.
  virtual bool is_user_defined() const { return false; }
  // Whether it is the library's own primitive of this name.
  bool is(std::string_view name) const { return name == name_ && !is_user_defined(); }

  // Every setting. By default there are none, and those of a Kernel or a Composite are incomplete.
  virtual Attributes attributes() const;
  // Whether its name, attributes and specs say which pure function it is. A kernel that is not pure
  // is never merged with another, cached in an eager plan or run ahead of time, and keeps its order
  // among such kernels.
  bool is_pure() const { return attributes().complete(); }
  // Appends words that tell it from the other primitives of its name. False unless it is pure.
  bool append_key(Shape& key) const;

  // Whether its inputs may be on different devices.
  virtual bool mixes_devices() const { return false; }
  // Whether the device work of run() may be recorded once and replayed. Not if it waits for the
  // device, reads values on the host, or does anything else that depends on them.
  virtual bool replayable() const { return !mixes_devices(); }
  // The memory order in which run() reads input i fastest, or empty if it does not matter.
  virtual Axes preferred_order(size_t /*i*/, const Spec&) const { return {}; }
  // Whether a result is input i with a part changed, so that run() must copy that input unless it
  // is the only owner. An indexed write has the new values as its last input.
  virtual bool overwrites(size_t /*i*/) const { return false; }
  // Whether it may meet a bad index or label, which a write that depends on it must not outrun.
  virtual bool is_lookup() const;
  virtual Scalar constant() const { return {}; }
  virtual Instruction instruction() const { return {}; }
  virtual Reduction reduction() const { return {}; }
  virtual Axes axes() const { return {}; }
  // `output` has its shape and dtype, and the input's buffer and offset. False asks for a dense
  // copy of the input.
  virtual bool restride(const View& /*input*/, View& /*output*/) const { return false; }
  // Gives memory and values to `outputs`, of which one at least is not empty. An input whose buffer
  // has no other owner may be overwritten. False has the decomposition run instead.
  virtual bool run(Backend&, Views& /*inputs*/, Views& /*outputs*/) const { return false; }

  // The same results from other primitives. By default, the three rules below transform this.
  virtual Arrays decompose(const Arrays& inputs, const Specs& specs) const;

  // The cotangents of the inputs that are `wanted`. At least one given cotangent is not zero. For
  // complex values this is the transpose of jvp, with no conjugate.
  virtual Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const;
  // The outputs' tangents. At least one given tangent is not zero.
  virtual Arrays jvp(const Site& site, const Arrays& tangents) const;
  // The outputs, each with the extra leading axis.
  virtual Arrays vmap(const Batch& batch) const;

 private:
  const char* name_;
  Role role_;
  int weight_;
};

// A primitive that is linear in all of its inputs together, so that it is its own jvp.
class LinearPrimitive : public Primitive {
 public:
  using Primitive::Primitive;
  Arrays jvp(const Site& site, const Arrays& tangents) const override;
};

// A primitive that holds a body, and can have that add to the cotangents that its inputs already
// have. A body that reads a few rows of a large input then touches only those.
class AccumulatingPrimitive : public Primitive {
 public:
  using Primitive::Primitive;
  // As vjp. Each of `totals` that it takes, leaving it null, is included in its input's result,
  // which then has the total's dtype.
  virtual Arrays vjp_onto(const Site& site, const Arrays& cotangents, const Mask& wanted,
                          Arrays& totals) const = 0;
  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const final {
    Arrays none(wanted.size());
    return vjp_onto(site, cotangents, wanted, none);
  }
};

Specs specs_of(const Arrays& arrays);

}  // namespace frazil::tensor
