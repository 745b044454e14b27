// The planner's two forms of a computation. Passes over the first need no nodes and no devices.
#pragma once

#include <optional>
#include <unordered_map>

#include "core/plan/plan.h"

namespace frazil::tensor {

using Ids = std::vector<int>;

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
  };

  std::vector<Value> values;
  std::vector<Operation> operations;
  Ids inputs;
  Ids outputs;
};

// Builds a Flat from nodes, given inputs first.
class Lowering {
 public:
  void add_input(const Array& placeholder);
  void add(const std::shared_ptr<Node>& node);
  int value_of(const Array& array);

  Flat flat;

 private:
  int new_value(const Spec& spec);
  void infer_generated(const Flat::Operation& operation);

  std::unordered_map<uint64_t, Ids> ids_;  // By node id: decompositions' nodes die early.
};

struct Step {
  PrimitivePtr primitive;  // Null for a Map. With Role::Reduce, `program` comes before it.
  Program program;
  Shape shape;  // That the program runs over.
  Ids inputs;
  Views indices;  // The program's further inputs, which have no memory.
  Ids outputs;
  Ids released;  // Values that no later step needs.
  Device device;
  // The decomposition's plan, once a back end has declined. Read and written atomically.
  mutable std::shared_ptr<const Plan> fallback;
};

struct Schedule {
  Specs specs;  // Of each value.
  std::vector<std::pair<int, View>> data;
  std::vector<Step> steps;
  Ids inputs;
  Ids outputs;
};

// Computes equal scalar expressions once, such as an optimiser's factors for each parameter. Arrays
// are left alone: where their work is repeated, that is to save memory.
void merge_equal_scalars(Flat& flat);

// Where an elementwise value is used on the far side of a kernel and depends on just one full array
// that is no wider, computes it again there. An activation then keeps its input for the gradient,
// and none of its intermediates.
void recompute_cheap_values(Flat& flat);

// Drops what the outputs do not need, and merges elementwise operations into programs.
std::shared_ptr<const Schedule> fuse(Flat flat);

}  // namespace frazil::tensor
