#include "bindings/handle.h"

#include <ctime>
#include <utility>

#include "bindings/workers.h"
#include "bindings/writes.h"
#include "cuda/api.h"
#include "exec/eager.h"
#include "ops/absent.h"

namespace frazil::tensor {
namespace {

uint64_t handle_count = 1;
thread_local Scope* current_scope = nullptr;

// The innermost scope, from `scope` outwards, that stands between the tensor and its value.
Scope* lifting_scope(const Tensor& tensor, Scope* scope = current_scope) {
  for (; scope && scope->is_outside(tensor); scope = scope->outer) {
    if (scope->lifts) return scope;
  }
  return nullptr;
}

nb::int_ key(const Tensor& tensor) { return nb::int_(reinterpret_cast<uintptr_t>(&tensor)); }

// The value as `scope` sees it, marked by each derivative that has the handle as an original.
Array operand_in(const Tensor& tensor, Scope* scope) {
  if (!scope || !scope->is_outside(tensor)) return tensor.value;
  if (scope->lifts) return scope->cell_of(tensor).value;
  const Array value = operand_in(tensor, scope->outer);
  if (scope->originals.empty()) return value;
  const auto original = scope->originals.find(&tensor);
  if (original == scope->originals.end()) return value;
  // Another thread's write is not seen, since its value would have no derivative.
  const bool is_marked = original->second.value.is(value) || !scope->assigned.contains(key(tensor));
  return is_marked ? original->second.marked : value;
}

bool depends_on(const Array& value, const Arrays& variables) {
  for (const Array& variable : variables) {
    if (variable.is(value)) return true;
  }
  return !variables.empty() && !nodes_between(variables, {value}).empty();
}

void check_not_mapped(const Tensor& tensor, const Array& value) {
  for (Scope* scope = current_scope; scope && scope->is_outside(tensor); scope = scope->outer) {
    require(!depends_on(value, scope->mapped), "vmap",
            "the function writes a different value for each element into one tensor of shape ",
            read(tensor).shape(),
            " that is not mapped (such as batch norm's running statistics); return the value, "
            "map that tensor too, or call .eval() on the model");
  }
}

void store(nb::handle object, const Array& value) {
  Tensor& tensor = tensor_of(object);
  Lending::reclaim(tensor);
  for (Scope* scope = current_scope; scope && scope->is_outside(tensor); scope = scope->outer) {
    scope->assigned[key(tensor)] = object;
  }
  tensor.lineage.note_new_value();
  if (Scope* scope = lifting_scope(tensor)) {
    scope->cell_of(tensor).value = value;
    return;
  }
  note_assignment(object, value);
  Workers::note_write(tensor);
  track(value);
  tensor.value = value;
}

// It is read after every kernel, and the exact clock would be a noticeable part of a small one.
int64_t coarse_milliseconds() {
  timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1000000;
}

std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace

Tensor::Tensor(Array value)
    : value(std::move(value)), birth(handle_count++), maker(PyThread_get_thread_ident()) {}

Scope::Scope() : outer(current_scope), since_(handle_count) {
  current_scope = this;
  if (!outer) set_tracing(true);
}

Scope::~Scope() {
  current_scope = outer;
  if (!outer) set_tracing(false);
}

Scope* Scope::innermost() { return current_scope; }

// A value that is traced can only be this function's, whichever thread has worked on it.
bool Scope::is_outside(const Tensor& tensor) const {
  return tensor.birth < since_ ||
         (tensor.maker != PyThread_get_thread_ident() && !tensor.value.node()->abstract);
}

Scope::Cell& Scope::cell_of(const Tensor& tensor) {
  const auto [entry, added] = cell_index.emplace(&tensor, cells.size());
  if (added) {
    Scope* around = lifting_scope(tensor, outer);
    const Array& value = around ? around->cell_of(tensor).value : tensor.value;
    const Array input =
        fixes_absent && value.node()->absent ? absent(value.spec()) : placeholder(value.spec());
    cells.push_back({nb::find(&tensor), input, input});
  }
  return cells[entry->second];
}

Tensor* as_tensor(nb::handle object) noexcept {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<Tensor>().ptr());
  const bool is_tensor = PyObject_TypeCheck(object.ptr(), type) && nb::inst_ready(object);
  return is_tensor ? nb::inst_ptr<Tensor>(object) : nullptr;
}

Tensor& tensor_of(nb::handle object) {
  Tensor* const tensor = as_tensor(object);
  if (!tensor) {
    throw TypeError("expected a Tensor, got " + type_name_of(object) + "; convert it with asarray");
  }
  return *tensor;
}

const Array& read(const Tensor& tensor) {
  if (tensor.borrower) Lending::reclaim(const_cast<Tensor&>(tensor));
  Scope* scope = lifting_scope(tensor);
  return scope ? scope->cell_of(tensor).value : tensor.value;
}

void check_writes(const Tensor& tensor, const Region& region) noexcept {
  tensor.lineage.note_use(region, tensor.value.spec());
}

Array use(const Tensor& tensor, const Region& region) noexcept {
  tensor.lineage.note_read();
  check_writes(tensor, region);
  if (tensor.borrower) Lending::reclaim(const_cast<Tensor&>(tensor));
  return Workers::note_use(tensor, operand_in(tensor, current_scope));
}

void report_lost_write(bool is_final) {
  const std::optional<Spec> spec = Lineage::missed_write(is_final);
  if (!spec) return;
  throw std::runtime_error(
      "a write did not reach this tensor (" + text(*spec) +
      "): it went to an index, reshape or state_dict() entry of it, which is a copy. Write to the "
      "tensor itself, as in x[0, 1] = v, x[i] += v or load_state_dict; if you meant a copy, make "
      "it with ft.asarray(x[i], copy=True)");
}

void assign(const std::vector<nb::object>& handles, const Arrays& values) {
  report_lost_write();
  require(handles.size() == values.size(), "assign", "each tensor needs one value");
  std::vector<Tensor*> tensors;
  for (const nb::object& handle : handles) tensors.push_back(&tensor_of(handle));
  const WriteLock lock(tensors);
  for (size_t i = 0; i < values.size(); ++i) check_not_mapped(*tensors[i], values[i]);
  for (size_t i = 0; i < values.size(); ++i) store(handles[i], values[i]);
}

void assign(nb::handle object, const Array& value) {
  report_lost_write();
  Tensor& tensor = tensor_of(object);
  WriteLock::await(tensor);
  check_not_mapped(tensor, value);
  store(object, value);
}

Array duplicate(const Array& x) {
  // A selection keeps every bit, in any dtype, and has the derivative of a copy.
  return where(full({{}, DType::Bool, x.device()}, 1), x, x);
}

Array unshared(const Array& x) {
  const bool shared = x.node()->computed() ? x.view().buffer->shared : x.node()->reads_shared;
  return shared ? duplicate(x) : x;
}

TensorObject wrap(const Array& array) {
  report_lost_write();
  if (!array) return nb::none();
  // Left lazy, the result would depend on when the other library next writes.
  if (array.node()->reads_shared && !array.node()->abstract) compute({array});
  Tensor tensor(without_absent(array));
  catch_up(tensor.value, without_gil);
  track(tensor.value);
  return nb::cast(std::move(tensor));
}

TensorObject wrap_view(const Array& value, const Tensor& source, Region region, bool snapshot) {
  nb::object view = wrap(value);
  nb::inst_ptr<Tensor>(view)->lineage.take_from(source.lineage, std::move(region), snapshot);
  return view;
}

TensorList wrap(const Arrays& arrays) {
  nb::list list;
  for (const Array& array : arrays) list.append(wrap(array));
  return list;
}

Operand operand_of(const char* op, nb::handle object) {
  PyObject* const p = object.ptr();
  if (const Tensor* tensor = as_tensor(object)) return use(*tensor);
  if (PyBool_Check(p)) return {kBool, {p == Py_True, p == Py_True ? 1.0 : 0.0}};
  if (PyFloat_Check(p)) return PyFloat_AsDouble(p);
  if (PyComplex_Check(p)) {
    return {kComplex, {0, PyComplex_RealAsDouble(p), PyComplex_ImagAsDouble(p)}};
  }
  if (!PyLong_Check(p)) {
    throw TypeError(std::string(op) + ": expected a Tensor or a Python number, got " +
                    type_name_of(object) + "; convert it with asarray");
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(p, &overflow);
  if (!overflow) return value;
  const double real = PyLong_AsDouble(p);
  if (PyErr_Occurred()) throw nb::python_error();
  const uint64_t bits = PyLong_AsUnsignedLongLong(p);
  const bool fits = !PyErr_Occurred();
  PyErr_Clear();
  return {fits ? kUnsigned : kInteger, {static_cast<int64_t>(bits), real}};
}

void require_specs(const char* op, const char* what, const Arrays& arrays, const Specs& expected) {
  require(arrays.size() == expected.size(), op, "expected ", expected.size(), " ", what, ", got ",
          arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    require(arrays[i].spec() == expected[i], op, "number ", i, " of the ", what, " is ",
            arrays[i].spec(), ", but must be ", expected[i]);
  }
}

void without_gil(const std::function<void(const Poll&)>& work) {
  constexpr int64_t kInterval = 50;
  const Unlocked unlocked;
  int64_t due = coarse_milliseconds() + kInterval;
  const Poll poll = [&] {
    if (coarse_milliseconds() < due) return;
    const Locked locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    due = coarse_milliseconds() + kInterval;
  };
  struct Restore {
    const Poll* previous;
    ~Restore() { cuda::interruption = previous; }
  } const restore{std::exchange(cuda::interruption, &poll)};
  work(poll);
}

void compute(const Arrays& arrays) {
  report_lost_write(true);
  evaluate(arrays, without_gil);
}

View view_of(nb::handle tensor) {
  const Array array = use(tensor_of(tensor));
  compute({array});
  return array.view();
}

Device device_of(nb::handle tensor) { return read(tensor_of(tensor)).device(); }

nb::object tensor_from(View view, Device device) {
  check_shape("from_dlpack", view.shape);
  return wrap(Array(std::move(view), device));
}

}  // namespace frazil::tensor
