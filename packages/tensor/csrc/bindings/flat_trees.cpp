// Takes the commonest arguments, plain tensors and flat lists of them, without the cost of walking
// a pytree in Python. Also binds evaluation, which gains most by that.
#include <algorithm>

#include "bindings/handle.h"

namespace frazil::tensor {
namespace {

void compute_concrete(Arrays arrays) {
  const auto is_traced = [](const Array& array) { return array.node()->abstract; };
  arrays.erase(std::remove_if(arrays.begin(), arrays.end(), is_traced), arrays.end());
  compute(arrays);
}

bool is_plain_tensor(nb::handle object) {
  static const nb::handle type = nb::type<Tensor>();
  return object.type().is(type);
}

bool all_tensors(const nb::tuple& items) {
  for (nb::handle item : items) {
    if (!is_plain_tensor(item)) return false;
  }
  return true;
}

// `places` is as in _conversion.py.
bool are_converted(const nb::dict& places, const nb::tuple& args, const nb::dict& kwargs) {
  const auto is_converted = [&](nb::handle place, nb::handle value) {
    if (value.is_none()) return true;
    PyObject* const is_sequence = PyDict_GetItem(places.ptr(), place.ptr());
    if (is_sequence != Py_True) return !is_sequence || as_tensor(value);
    return (PyTuple_CheckExact(value.ptr()) || PyList_CheckExact(value.ptr())) &&
           all_tensors(nb::tuple(value));
  };
  for (size_t i = 0; i < args.size(); ++i) {
    if (!is_converted(nb::int_(i), args[i])) return false;
  }
  for (const auto& [name, value] : kwargs) {
    if (!is_converted(name, value)) return false;
  }
  return true;
}

bool evaluate_flat(const nb::tuple& trees) {
  Arrays arrays;
  arrays.reserve(4);
  for (nb::handle tree : trees) {
    if (is_plain_tensor(tree)) {
      arrays.push_back(use(tensor_of(tree)));
      continue;
    }
    if (!PyTuple_CheckExact(tree.ptr()) && !PyList_CheckExact(tree.ptr())) return false;
    const nb::tuple items(tree);
    if (!all_tensors(items)) return false;
    for (nb::handle item : items) arrays.push_back(use(tensor_of(item)));
  }
  compute_concrete(std::move(arrays));
  return true;
}

}  // namespace

void bind_flat_trees(nb::module_& module) {
  module.def(
      "evaluate", &compute_concrete,
      "Computes these together, without waiting for a GPU. Skips those that are `_abstract`.");
  module.def("evaluate_flat", &evaluate_flat,
             nb::sig("def evaluate_flat(trees: tuple[object, ...], /) -> bool"),
             "`evaluate` for plain tensors, and tuples and lists of them. False if there is "
             "anything else.");
  module.def(
      "are_converted", &are_converted,
      nb::sig("def are_converted(places: dict[int | str, bool], args: tuple[Any, ...], kwargs: "
              "dict[str, Any], /) -> bool"),
      "Whether each of these places has None, or the tensor or list of tensors that it takes.");
  module.def("all_tensors", &all_tensors,
             nb::sig("def all_tensors(items: tuple[object, ...], /) -> bool"),
             "Whether all are of the class Tensor itself.");
}

}  // namespace frazil::tensor
