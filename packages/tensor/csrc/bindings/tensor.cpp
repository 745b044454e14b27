// Binds DType, Device and Tensor, and copies values between tensors and Python.
#include <nanobind/stl/tuple.h>

#include <complex>

#include "bindings/writes.h"
#include "cpu/loops.h"
#include "cpu/memory.h"
#include "ops/absent.h"

namespace frazil::tensor {
namespace {

struct PythonDType {
  DType dtype;
};
nb::handle dtype_objects[kDTypeCount];

// What "cuda" means, and whether a jitted function has that built in. The GIL guards both.
int current_gpu = 0;
bool current_gpu_is_traced = false;

int read_current_gpu() {
  for (const Scope* scope = Scope::innermost(); scope; scope = scope->outer) {
    current_gpu_is_traced |= scope->fixes_absent;
  }
  return current_gpu;
}

void set_current_gpu(int index) {
  if (index != current_gpu && current_gpu_is_traced) {
    throw std::runtime_error(
        "cuda.set_device: a jitted function has taken 'cuda' to mean cuda:" + text(current_gpu) +
        ", and would stay there; choose the GPU first, or give that function a numbered device");
  }
  current_gpu = index;
}

Device parse_device(const std::string& name) {
  if (name == "cpu" || name == "cpu:0") return {};
  if (name == "cuda") return {Device::CUDA, read_current_gpu()};
  require(name.rfind("cuda:", 0) == 0 && name.size() > 5 && name.size() < 10 &&
              name.find_first_not_of("0123456789", 5) == std::string::npos,
          "Device", "'", name.c_str(), "' names no device; use 'cpu', 'cuda' or 'cuda:N'");
  return {Device::CUDA, std::stoi(name.substr(5))};
}

class HostBytes {
 public:
  HostBytes(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &buffer, flags | PyBUF_C_CONTIGUOUS) != 0) {
      throw nb::python_error();
    }
  }
  ~HostBytes() { PyBuffer_Release(&buffer); }
  HostBytes(const HostBytes&) = delete;
  HostBytes& operator=(const HostBytes&) = delete;

  Py_buffer buffer;
};

void read_into(const Array& x, void* host) {
  compute({x});
  const View view = x.view();
  const Device device = x.device();
  without_gil([&](const Poll&) { download(view, device, host); });
}

// One element of dtype `from`, as a T of dtype `to`.
template <class T>
T converted(const void* element, DType from, DType to) {
  T value;
  cpu::cast_loop(from, to)(&value, element, nullptr, nullptr, 1);
  return value;
}

nb::object item(const Array& x) {
  require(x.size() == 1, "item", "a tensor of shape ", x.shape(),
          " is not one number; index it, or use .tolist()");
  alignas(16) char bytes[16];
  read_into(x, bytes);
  const DType dtype = x.dtype();
  if (is_kind(dtype, kBool)) return nb::bool_(bytes[0] != 0);
  if (is_kind(dtype, kSigned)) return nb::int_(converted<int64_t>(bytes, dtype, DType::Int64));
  if (is_kind(dtype, kUnsigned)) return nb::int_(converted<uint64_t>(bytes, dtype, DType::UInt64));
  if (is_narrow(dtype)) return nb::float_(converted<float>(bytes, dtype, DType::Float32));
  if (is_kind(dtype, kFloat)) return nb::float_(converted<double>(bytes, dtype, DType::Float64));
  const auto number = converted<std::complex<double>>(bytes, dtype, DType::Complex128);
  return nb::steal(PyComplex_FromDoubles(number.real(), number.imag()));
}

// (eps, max, smallest_normal) of a float, or of each part of a complex number.
std::tuple<double, double, double> float_limits(PythonDType t) {
  require_kind("finfo", t.dtype, kInexact);
  const FloatFormat& format = traits_of(t.dtype).format;
  return {format.epsilon(), format.largest(), format.smallest_normal()};
}

nb::tuple shape_of(const Tensor& tensor) {
  const Shape shape = read(tensor).shape();
  const auto extents = nb::steal<nb::tuple>(PyTuple_New(shape.size()));
  if (!extents.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < shape.size(); ++i) {
    PyTuple_SetItem(extents.ptr(), i, nb::int_(shape[i]).release().ptr());
  }
  return extents;
}

bool is_abstract(const Tensor& tensor) {
  if (!read(tensor).node()->abstract) return false;
  for (Scope* scope = Scope::innermost(); scope; scope = scope->outer) scope->was_noticed = true;
  return true;
}

void bind_types(nb::module_& module) {
  nb::class_<PythonDType>(module, "DType", "The type of a tensor's elements, such as `ft.float32`.")
      .def_prop_ro(
          "name", [](PythonDType t) { return name_of(t.dtype); }, "Such as 'float32'.")
      .def_prop_ro(
          "itemsize", [](PythonDType t) { return size_of(t.dtype); },
          "The size of one element, in bytes.")
      .def_prop_ro(
          "kind", [](PythonDType t) { return "biufc"[__builtin_ctz(kind_of(t.dtype))]; },
          nb::sig("def kind(self) -> Literal['b', 'i', 'u', 'f', 'c']"),
          "'b', 'i', 'u', 'f' or 'c': boolean, signed, unsigned, floating-point or complex.")
      .def_prop_ro("_is_narrow", [](PythonDType t) { return is_narrow(t.dtype); })
      .def_prop_ro("_real", [](PythonDType t) { return dtype_object(real_type(t.dtype)); })
      .def_prop_ro("_safetensors_name",
                   [](PythonDType t) {
                     const char* name = traits_of(t.dtype).safetensors_name;
                     return name ? name : "";
                   })
      .def("_float_limits", &float_limits)
      .def("__repr__", [](PythonDType t) { return name_of(t.dtype); })
      // A name makes pickle and copy look the object up in this module.
      .def("__reduce__", [](PythonDType t) { return name_of(t.dtype); });
  nb::dict dtypes;
  for (int i = 0; i < kDTypeCount; ++i) {
    dtype_objects[i] = nb::cast(PythonDType{static_cast<DType>(i)}).release();
    dtypes[kDTypes[i].name] = dtype_objects[i];
    module.attr(kDTypes[i].name) = dtype_objects[i];
  }
  module.attr("dtypes") = dtypes;

  module.def("current_gpu", &read_current_gpu);
  module.def("set_current_gpu", &set_current_gpu, "index"_a);
  nb::class_<Device>(
      module, "Device",
      "Where a tensor is. Made from \"cpu\", \"cuda\" or \"cuda:N\", which serve in its place.")
      .def("__init__",
           [](Device* self, const std::string& s) { new (self) Device(parse_device(s)); })
      .def_prop_ro(
          "type", [](Device d) { return d.type == Device::CPU ? "cpu" : "cuda"; },
          nb::sig("def type(self) -> Literal['cpu', 'cuda']"), "'cpu' or 'cuda'.")
      .def_ro("index", &Device::index, "The number of the GPU; 0 for the CPU.")
      .def("__str__", [](Device d) { return text(d); })
      .def("__repr__", [](Device d) { return "Device('" + text(d) + "')"; })
      .def(
          "__eq__", [](Device a, Device b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](Device d) { return 2 * d.index + d.type; })
      .def("__reduce__",
           [](Device d) { return nb::make_tuple(nb::type<Device>(), nb::make_tuple(text(d))); });

  // _methods.py attaches the other methods, and all the operators.
  nb::class_<Tensor>(module, "Tensor",
                     "An array with NumPy's operators and indexing, computed when its value is "
                     "needed. `ft.asarray` makes one.",
                     nb::is_weak_referenceable(), nb::sig("class Tensor(TensorMethods)"))
      .def("__init__",
           [](Tensor* self, const Array& value) {
             report_lost_write();
             new (self) Tensor(value);
           })
      .def_prop_ro("shape", &shape_of, nb::sig("def shape(self) -> tuple[int, ...]"),
                   "The length of each axis.")
      .def_prop_ro(
          "ndim", [](const Tensor& t) { return read(t).rank(); }, "The number of axes.")
      .def_prop_ro(
          "size", [](const Tensor& t) { return read(t).size(); }, "The number of elements.")
      .def_prop_ro(
          "dtype", [](const Tensor& t) { return dtype_object(read(t).dtype()); },
          "The type of the elements.")
      .def_prop_ro(
          "device", [](const Tensor& t) { return read(t).device(); }, "Where the elements are.")
      .def_prop_ro("_abstract", &is_abstract,
                   "Whether it has no value, because jit or vmap is tracing it.")
      .def_prop_ro(
          "_absent", [](const Tensor& t) { return read(t).node()->absent; },
          "Whether it stands for a missing gradient, as zeros: see csrc/ops/absent.h.")
      .def_prop_ro(
          "_is_weight", [](const Tensor& t) { return read(t), t.is_weight; },
          "Whether a model or an optimiser owns it, so that it cannot be a gradient.")
      .def_ro("_birth", &Tensor::birth,
              "Handles are numbered as they are made. The library's own state has zero.")
      .def_prop_ro(
          "_is_another_threads",
          [](const Tensor& t) {
            return t.maker != PyThread_get_thread_ident() && !t.value.node()->abstract;
          },
          "Whether another thread made it, other than from values that are being traced.")
      .def_prop_ro("_has_unread_write",
                   [](const Tensor& t) { return t.lineage.has_unread_write(); })
      .def(
          "_assign", [](nb::handle self, const Array& value) { assign(self, value); },
          "Points this handle at another value, of any shape, dtype and device.")
      .def(
          "_write",
          [](nb::handle self, const Array& value) {
            write(self, value);
            tensor_of(self).lineage.note_write();
          },
          "`_assign` for a user's write, which is lost to the tensor that this one was sliced "
          "from.")
      .def(
          "_make_global", [](Tensor& t) { t.birth = 0; },
          "Makes a tensor that has a value count as older than the transforms under way.");
}

}  // namespace

DType dtype_from(nb::handle dtype) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (dtype.is(dtype_objects[i])) return static_cast<DType>(i);
  }
  throw TypeError(std::string("expected a dtype such as ft.float32, got ") +
                  nb::repr(dtype).c_str());
}

DTypeObject dtype_object(DType dtype) { return nb::borrow(dtype_objects[static_cast<int>(dtype)]); }

void bind_tensor(nb::module_& module) {
  bind_types(module);
  bind_writes(module);

  module.def(
      "from_host",
      [](AnyHandle data, DTypeHandle dtype, Device device) {
        const HostBytes host(data, 0);
        const Py_buffer& b = host.buffer;
        const Spec spec{Shape(b.shape, b.shape + b.ndim), dtype_from(dtype), device};
        require(b.itemsize == size_of(spec.dtype), "asarray", "items of ", b.itemsize,
                " bytes are not ", spec.dtype);
        backend_of(device);  // A first use loads libraries, through Python.
        Array array;
        without_gil([&](const Poll&) { array = from_host(b.buf, spec); });
        return wrap(array);
      },
      "data"_a, "dtype"_a, "device"_a,
      "Copies a C-contiguous buffer, whose items have `dtype`'s size, keeping its shape.");
  module.def(
      "to_host",
      [](const Array& x, AnyHandle out) {
        const HostBytes host(out, PyBUF_WRITABLE);
        require(host.buffer.len == x.size() * size_of(x.dtype()), "to_host", host.buffer.len,
                " bytes do not hold ", x.spec());
        read_into(x, host.buffer.buf);
      },
      "x"_a, "out"_a, "Fills a writable C-contiguous buffer of the same number of bytes.");
  module.def("item", &item, nb::sig("def item(x: Tensor, /) -> Any"),
             "The Python scalar in a tensor of one element.");
  module.def(
      "set_weight",
      [](Tensor& tensor, bool is_weight) {
        tensor.is_weight = is_weight;
        if (is_weight) tensor.lineage.forget_sources();
      },
      "x"_a, "is_weight"_a);
  module.def("absent_like", [](const Tensor& x) { return wrap(absent(read(x).spec())); });
  module.def(
      "view_of",
      [](const Tensor& source, const Array& value, bool snapshot) {
        return wrap_view(value, source, {}, snapshot);
      },
      "source"_a, "value"_a, "is_snapshot"_a,
      "A handle on `value` that counts as taken from `source`: see csrc/bindings/lineage.h.");
  module.def(
      "assign_all",
      [](const std::vector<nb::object>& handles, const Arrays& values) { assign(handles, values); },
      nb::sig("def assign_all(tensors: Sequence[Tensor], values: Sequence[Tensor], /) -> None"),
      "Assigns to all the tensors or to none: no other thread, error or Ctrl-C comes between.");
  module.def(
      "exclusively",
      [](const std::vector<nb::object>& handles, const nb::callable& work) {
        std::vector<Tensor*> tensors;
        for (const nb::object& handle : handles) tensors.push_back(&tensor_of(handle));
        const WriteLock lock(tensors);
        return call_python(work);
      },
      nb::sig("def exclusively(tensors: Sequence[Tensor], work: Callable[[], _T], /) -> _T"),
      "Calls `work` while no other thread can assign to these.");
  module.def("reset_cpu_peak_memory", &cpu::reset_peak_memory);
  module.def("synchronize", [](Device device) {
    Backend& backend = backend_of(device);
    without_gil([&](const Poll&) { backend.synchronize(); });
  });
}

}  // namespace frazil::tensor
