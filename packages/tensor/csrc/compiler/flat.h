// The compiler's intermediate representation, a list of operations on numbered values, and the
// passes over it.
#pragma once

#include <optional>
#include <unordered_map>

#include "compiler/schedule.h"
#include "graph/traversal.h"

namespace frazil::tensor {

// A graph with numbered values, in the order in which it was built, and with no composite or alias.
struct Flat {
  struct Value {
    Spec spec;
    View data;  // If it is already computed.
    // A value that a fused program can make for itself: a constant, or a view of positions.
    std::optional<Scalar> constant;
    std::optional<View> index;

    bool generated() const { return constant || index; }
  };
  struct Operation {
    PrimitivePtr primitive;
    Ids inputs;
    Ids outputs;

    Primitive::Role role() const { return primitive->role(); }
  };

  std::vector<Value> values;
  std::vector<Operation> operations;
  Ids inputs;
  Ids outputs;

  int add_value(Spec spec);
  // Marks the operation's output as generated if it is. An empty result becomes a constant.
  void infer_generated(Operation& operation);
  // Makes `operation` give one value everywhere.
  void make_constant(Operation& operation, Scalar value);
  // Drops the operations that the outputs do not need.
  void prune();

  const Spec& spec(int id) const { return values[id].spec; }
  int64_t count(int id) const { return element_count(spec(id).shape); }
};

// Builds a Flat from nodes, given inputs first.
class Lowering {
 public:
  void add_input(const Array& array);
  void add(const std::shared_ptr<Node>& node);
  int value_of(const Array& array);

  Flat flat;

 private:
  std::unordered_map<uint64_t, Ids> ids_;  // By node id: decompositions' nodes die early.
};

// The same result from a product whose rows are aligned, or null unless the node is a product that
// would gain by that.
Array aligned_product(const Node& node);

// The nodes that are still to be computed for these arrays, inputs first.
Nodes pending(const Arrays& outputs);

// `inputs` are placeholders, and must be all that `outputs` depend on.
Flat lower(const Arrays& inputs, const Arrays& outputs);

// A copy that runs where it stands. An elementwise one could be fused into a kernel that runs after
// the source has been overwritten.
PrimitivePtr unfused_copy();

// Applies algebraic identities, folds scalar constants and merges equal operations, as far as the
// options allow. No bit of any result changes.
void simplify(Flat& flat, const PlanOptions& options);

// Computes now what depends on no input, such as a mask or a table of angles.
void precompute(Flat& flat);

// Fuses elementwise operations into products and convolutions, as far as their back end accepts.
void fuse_anchors(Flat& flat);

// Has small parts of an array read before an indexed write to it, which then needs no copy.
void read_before_writes(Flat& flat);
constexpr size_t kMaxReaders = 32;  // With more, one copy of the array is cheaper.

// For a plan that runs once: without the passes that would take longer than they save.
PlanOptions single_use();

// Has each step release the values that nothing after it needs, and drops unused data.
void plan_releases(Schedule& schedule);

// Runs the passes that the options allow.
std::shared_ptr<const Schedule> compile(Flat flat, const PlanOptions& options);

}  // namespace frazil::tensor
