// Python's Tensor: a mutable handle on an immutable Array. All of this needs the GIL.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <unordered_map>

#include "bindings/bindings.h"
#include "bindings/lineage.h"
#include "bindings/sharing.h"
#include "exec/plan.h"
#include "ops/ops.h"
#include "transforms/transforms.h"

namespace frazil::tensor {

struct Tensor {
  explicit Tensor(Array value);

  Array value;
  uint64_t birth;       // Handles are numbered as they are made. Zero is older than any transform.
  unsigned long maker;  // The thread that made it.
  bool is_weight = false;  // A model or an optimiser owns it, so it cannot be a gradient.
  mutable Lineage lineage;
  Claim writer;
  Claim borrower;  // It is not lent again until those who wait have had it.
};

// A transform that is calling its function on this thread. It sees what that function does to
// handles from outside.
class Scope {
 public:
  Scope();
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  static Scope* innermost();
  // Whether the function did not make it: it is older, or another thread has made it meanwhile.
  bool is_outside(const Tensor& tensor) const;

  // Under jit and in the bodies of control flow, outside handles are left as they are: each is read
  // and assigned through a cell, and so becomes an input and perhaps an output of the plan.
  struct Cell {
    nb::object handle;
    Array input;
    Array value;
  };
  bool lifts = false;
  bool fixes_absent = false;  // A cell's input is then the absent gradient, and no placeholder.
  std::vector<Cell> cells;
  std::unordered_map<const Tensor*, size_t> cell_index;
  Cell& cell_of(const Tensor& tensor);

  // A derivative's function is given stand-ins for the parameters. Where it uses an original, it
  // gets a variable of another kind, so that the results can be searched for it. But if the
  // argument itself leads to the original, that gives the stand-in's variable.
  Arrays variables;
  struct Original {
    nb::object handle;
    Array value, marked;
    bool is_refused;
  };
  std::unordered_map<const Tensor*, Original> originals;

  Arrays mapped;             // vmap's variables, which must not get into outside handles.
  bool reads_nodes = false;  // The function's graph is searched, so no node may hide others.
  bool was_noticed = false;  // The function has asked whether a placeholder has a value.
  nb::dict assigned;         // Outside handles that were assigned, by address.
  Scope* const outer;

 private:
  uint64_t since_;
};

Tensor* as_tensor(nb::handle object) noexcept;  // Null if it is none.
Tensor& tensor_of(nb::handle object);
const Array& read(const Tensor& tensor);
// `read` for an operand, and not just for its shape. It cannot throw, since nanobind's casters may
// not: `report_lost_write` does, and wrapping, assigning and computing all call that.
Array use(const Tensor& tensor, const Region& region = {}) noexcept;
// The part of `use` that looks for a write to a copy, which the tensor has missed.
void check_writes(const Tensor& tensor, const Region& region = {}) noexcept;
// `is_final` is for where values are computed: see Lineage::missed_write.
void report_lost_write(bool is_final = false);
// Gives the handles new values: all of them, or none if it throws.
void assign(const std::vector<nb::object>& handles, const Arrays& values);
void assign(nb::handle object, const Array& value);
// Wraps `value`, which NumPy would make a view of `source`.
TensorObject wrap_view(const Array& value, const Tensor& source, Region region = {},
                       bool snapshot = false);

// The same values, in new memory.
Array duplicate(const Array& array);
// The same values, in memory that no other library can write.
Array unshared(const Array& array);

// A new Tensor, or None if the array is absent.
TensorObject wrap(const Array& array);
TensorList wrap(const Arrays& arrays);
Operand operand_of(const char* op, nb::handle object);

// Throws unless there is one array for each of `expected`, and like it. `what` is a plural.
void require_specs(const char* op, const char* what, const Arrays& arrays, const Specs& expected);

// Runs `work` without the GIL. The Poll that it gets raises KeyboardInterrupt on Ctrl-C.
void without_gil(const std::function<void(const Poll&)>& work);
void compute(const Arrays& arrays);

}  // namespace frazil::tensor

namespace nanobind::detail {

// For arguments only: results go through `wrap`, which may throw.
template <>
struct type_caster<frazil::tensor::Array> {
  NB_TYPE_CASTER(frazil::tensor::Array, const_name("Tensor"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    const frazil::tensor::Tensor* tensor = frazil::tensor::as_tensor(source);
    if (!tensor) return false;
    value = frazil::tensor::use(*tensor);
    return true;
  }
};

}  // namespace nanobind::detail
