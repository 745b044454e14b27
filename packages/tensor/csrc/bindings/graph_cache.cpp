// Calls a pure function of the library by the graph that it built for such arguments before, with
// none of its Python. `_array/_graph_cache.py` is the decorator. All of this needs the GIL.
#include <algorithm>
#include <string_view>

#include "bindings/handle.h"
#include "exec/eager.h"
#include "transforms/cached_graph.h"

namespace frazil::tensor {
namespace {

// In bytes, of graphs and of the tables that they hold.
constexpr int64_t kCapacity = 8 << 20, kLargest = kCapacity / 16, kEntryBytes = 512;

// All that a graph may depend on, and the tensors that are its inputs.
class Signature {
 public:
  Signature() { words_.reserve(32), tensors.reserve(4); }

  void add_word(const void* address) { words_.push_back(reinterpret_cast<intptr_t>(address)); }

  // False if the value is of a kind that cannot be described.
  bool add(PyObject* value, int depth = 0) {
    PyTypeObject* const type = Py_TYPE(value);
    static PyTypeObject* const dtype = Py_TYPE(dtype_object(DType::Bool).ptr());
    if (value == Py_None || value == Py_Ellipsis || type == &PyBool_Type || type == dtype) {
      return add_word(value), true;
    }
    if (const Tensor* tensor = as_tensor(value)) {
      tensors.push_back(nb::borrow(value));
      const Array& x = tensor->value;
      add_word(nullptr);
      words_.push_back(x.rank() << 8 | static_cast<int>(x.dtype()));
      add(x.device());
      for (int64_t extent : x.shape()) words_.push_back(extent);
      return !x.node()->abstract && !x.node()->absent;
    }
    add_word(type);
    if (type == &PyLong_Type) {
      int overflow = 0;
      words_.push_back(PyLong_AsLongLongAndOverflow(value, &overflow));
      return !overflow;
    }
    if (type == &PyFloat_Type) return words_.push_back(bits_of(PyFloat_AsDouble(value))), true;
    if (type == &PyUnicode_Type) return add_text(value);
    if (type == &PyTuple_Type || type == &PyList_Type) {
      const bool is_tuple = type == &PyTuple_Type;
      const Py_ssize_t count = is_tuple ? PyTuple_Size(value) : PyList_Size(value);
      if (count > kMostItems || depth > kDeepest) return false;
      words_.push_back(count);
      for (Py_ssize_t i = 0; i < count; ++i) {
        if (!add((is_tuple ? PyTuple_GetItem : PyList_GetItem)(value, i), depth + 1)) return false;
      }
      return true;
    }
    if (type == &PySlice_Type) {
      const nb::handle slice(value);
      const size_t before = tensors.size();
      for (const char* name : {"start", "stop", "step"}) {
        if (!add(nb::getattr(slice, name).ptr(), kDeepest + 1)) return false;
      }
      return tensors.size() == before;
    }
    if (!nb::isinstance<Device>(value)) return false;
    return add(nb::cast<Device>(nb::handle(value))), true;
  }

  bool add_keywords(const nb::dict& keywords) {
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(keywords.ptr(), &at, &name, &value);) {
      if (!add_text(name) || !add(value)) return false;
    }
    return true;
  }

  std::string_view key() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int64_t)};
  }

  std::vector<nb::object> tensors;

 private:
  static constexpr int kMostItems = 32, kDeepest = 3;

  void add(Device device) { words_.push_back(int64_t{device.index} << 8 | device.type); }

  bool add_text(PyObject* value) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!text) return PyErr_Clear(), false;
    words_.push_back(size);
    const size_t at = words_.size();
    words_.resize(at + size / sizeof(int64_t) + 1);
    std::memcpy(&words_[at], text, size);
    return std::string_view(text, size) != "cuda";  // Its meaning can change.
  }

  Shape words_;
};

struct Entry {
  std::string key;
  nb::object function;               // Its address is in the key.
  std::optional<CachedGraph> graph;  // Without one, the function is called each time.
  Specs arguments;
  nb::object container;  // The type of a result that holds tensors.
};

// One run of a function on placeholders.
class Tracer {
 public:
  Tracer() { scope_.lifts = true; }

  // Gives the entry a graph, if that does all that the function would.
  void run(Entry& entry, const nb::tuple& args, const nb::dict& kwargs) {
    const nb::object given = substituted(args);
    nb::dict named;
    for (const auto& [name, value] : kwargs) named[name] = substituted(value);
    nb::object returned;
    try {
      returned = call(entry.function, given, named);
    } catch (const nb::python_error& error) {
      // It needs a value, or its message may have described a placeholder.
      if (error.matches(PyExc_TypeError)) return;
      if (error.matches(PyExc_ValueError) && scope_.was_noticed) return;
      throw;
    }
    if (scope_.was_noticed || !scope_.cells.empty()) return;
    for (size_t i = 0; i < handles_.size(); ++i) {
      if (!tensor_of(handles_[i]).value.is(arguments_[i])) return;
    }

    const bool is_tuple = PyTuple_CheckExact(returned.ptr()) ||
                          (PyTuple_Check(returned.ptr()) && nb::hasattr(returned, "_fields"));
    Arrays results;
    for (nb::handle result :
         is_tuple ? nb::borrow<nb::tuple>(returned) : nb::make_tuple(returned)) {
      if (!is_new_tensor(result)) return;
      results.push_back(tensor_of(result).value);
    }
    if (results.empty()) return;
    const auto one_node = when_one_node(arguments_, results);
    if (one_node != CachedGraph::OneNode::Never) evaluate(small_tables(results), without_gil);
    CachedGraph graph(arguments_, results, one_node);
    if (!graph.is_pure() || graph.bytes() > kLargest) return;
    entry.graph.emplace(std::move(graph));
    entry.arguments = specs_of(arguments_);
    if (is_tuple) entry.container = nb::borrow(returned.type());
  }

  static nb::object call(nb::handle function, nb::handle args, nb::handle kwargs) {
    PyObject* const result = call_python(PyObject_Call, function.ptr(), args.ptr(), kwargs.ptr());
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }

 private:
  // With a placeholder for each tensor, in the order of Signature::tensors.
  nb::object substituted(nb::handle value) {
    if (as_tensor(value)) {
      arguments_.push_back(placeholder(tensor_of(value).value.spec()));
      return handles_.emplace_back(nb::cast(Tensor(arguments_.back())));
    }
    if (!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) return nb::borrow(value);
    nb::list items;
    for (nb::handle item : value) items.append(substituted(item));
    if (PyList_Check(value.ptr())) return items;
    return nb::tuple(items);
  }

  // Not a constant, and no view of an argument, to which a write could be lost.
  bool is_new_tensor(nb::handle result) const {
    if (!result.type().is(nb::type<Tensor>())) return false;
    const Tensor& tensor = tensor_of(result);
    const Node& node = *tensor.value.node();
    const auto is_source = [&](const nb::object& handle) {
      return tensor.lineage.part_of(tensor_of(handle).lineage).has_value();
    };
    return node.abstract && node.primitive && !node.absent &&
           std::none_of(handles_.begin(), handles_.end(), is_source);
  }

  Scope scope_;
  Arrays arguments_;
  std::vector<nb::object> handles_;
};

class GraphCache {
 public:
  // It is shared, since another thread may empty the cache while this one uses the entry.
  using EntryPtr = std::shared_ptr<const Entry>;

  EntryPtr find(std::string_view key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second;
  }

  void add(const EntryPtr& entry) {
    const int64_t bytes = kEntryBytes + (entry->graph ? entry->graph->bytes() : 0);
    if (bytes_ + bytes > kCapacity) entries_.clear(), bytes_ = 0;
    if (entries_.emplace(entry->key, entry).second) bytes_ += bytes;
  }

 private:
  std::unordered_map<std::string_view, EntryPtr> entries_;
  int64_t bytes_ = 0;
};

// Under these the Python runs once anyway, or something reads the nodes that it makes.
bool is_watched() {
  for (const Scope* scope = Scope::innermost(); scope; scope = scope->outer) {
    if (scope->lifts || !scope->mapped.empty() || scope->reads_nodes) return true;
  }
  return false;
}

nb::object call_cached(nb::handle function, const nb::tuple& args, const nb::dict& kwargs,
                       const nb::tuple& context) {
  static GraphCache& cache = *new GraphCache;
  Signature signature;
  signature.add_word(function.ptr());
  if (is_watched() || !signature.add(context.ptr()) || !signature.add(args.ptr()) ||
      !signature.add_keywords(kwargs) || signature.tensors.empty()) {
    return Tracer::call(function, args, kwargs);
  }
  GraphCache::EntryPtr entry = cache.find(signature.key());
  if (!entry) {
    const auto made = std::make_shared<Entry>();
    made->key = signature.key();
    made->function = nb::borrow(function);
    Tracer().run(*made, args, kwargs);
    cache.add(entry = made);
  }
  if (!entry->graph) return Tracer::call(function, args, kwargs);

  Arrays arguments(signature.tensors.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!entry->graph->uses(i)) continue;
    arguments[i] = use(tensor_of(signature.tensors[i]));
    // Another thread may have assigned to it while this one traced or waited.
    if (arguments[i].spec() != entry->arguments[i] || arguments[i].node()->absent) {
      return Tracer::call(function, args, kwargs);
    }
  }
  const Arrays results = (*entry->graph)(arguments);
  if (!entry->container) return wrap(results[0]);
  const nb::tuple items(wrap(results));
  if (entry->container.is(items.type())) return items;
  return Tracer::call(entry->container, items, nb::dict());
}

}  // namespace

void bind_graph_cache(nb::module_& module) {
  module.def("call_cached", &call_cached,
             nb::sig("def call_cached(function: Callable[..., _T], args: tuple[Any, ...], kwargs: "
                     "dict[str, Any], context: tuple[Any, ...], /) -> _T"),
             "`function(*args, **kwargs)`, which depends on nothing else but `context`.");
}

}  // namespace frazil::tensor
