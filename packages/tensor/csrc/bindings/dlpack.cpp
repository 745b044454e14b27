// DLPack capsules, in and out.
#include "bindings/dlpack.h"

#include <utility>

#include "bindings/handle.h"
#include "cuda/api.h"

namespace frazil::tensor {
namespace {

using namespace dlpack;

enum DeviceType { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
enum Flags : uint64_t { kReadOnly = 1, kCopied = 2 };

struct Legacy {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";

  dl::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

[[noreturn]] void refuse(const std::string& message) { throw nb::buffer_error(message.c_str()); }

template <class Managed>
nb::object make_capsule(View view, Device device, Managed header) {
  Managed* managed = exported(std::move(view), device, header);
  PyObject* capsule = PyCapsule_New(managed, Managed::kName, [](PyObject* self) {
    // A consumer renames the capsule, and then calls the deleter itself.
    if (!PyCapsule_IsValid(self, Managed::kName)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    unused->deleter(unused);
  });
  if (capsule) return nb::steal(capsule);
  managed->deleter(managed);
  throw nb::python_error();
}

// PyTorch aborts on a negative stride. JAX refuses a zero one, which a tensor of ours may have
// where its user would not expect it, as in the result of `ones`.
bool travels_badly(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = view.strides[axis];
    if (view.shape[axis] > 1 && (stride < 0 || (stride == 0 && !view.buffer->shared))) return true;
  }
  return false;
}

nb::object to_dlpack(nb::handle tensor, uintptr_t stream, bool versioned, nb::handle copy) {
  View view = view_of(tensor);
  const Device device = device_of(tensor);
  Backend& backend = backend_of(device);
  const bool empty = view.size() == 0;
  const bool copied = empty || (copy.is_none() ? travels_badly(view) : nb::cast<bool>(copy));
  // The consumer may write. So that this reaches no pending work, and no other tensor that shares
  // the value as a copy, the tensor first moves to memory of its own.
  Array& value = tensor_of(tensor).value;
  const uint64_t id = value.node()->id;
  const bool moves = !copied && copy.is_none() && !view.buffer->shared &&
                     (value.node().use_count() > 1 || view.buffer.use_count() > 2);
  without_gil([&](const Poll&) {
    if (copied || moves) {
      const Axes order = moves ? memory_order(view) : Axes{};
      const View original = std::exchange(view, backend.empty(view.shape, view.dtype, order));
      if (!empty) backend.copy(original, view);
      backend.flush();
    }
    if (device.type == Device::CUDA) cuda::runtime(device.index).lend(*view.buffer, stream);
  });
  if (moves && value.node()->id == id) value = Array(view, device);
  view.buffer->shared = true;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 && view.strides[axis] <= 0) view.strides[axis] = 1;
  }
  if (!versioned) return make_capsule(std::move(view), device, Legacy{});
  Versioned managed;
  managed.flags = copied ? kCopied : kReadOnly;
  return make_capsule(std::move(view), device, managed);
}

// Until the capsule is renamed it still owns the memory, so nothing that can fail comes after.
template <class Managed>
nb::object consume(nb::handle capsule, Managed* managed) {
  const Device device = device_from(managed->tensor.device);
  const auto release = [managed](void* = nullptr) {
    if (managed->deleter) managed->deleter(managed);
  };
  View view = imported(managed->tensor, [&](void* data, size_t bytes) {
    const auto buffer = device.type == Device::CUDA
                            ? cuda::runtime(device.index).borrow(data, bytes, release)
                            : host_buffer({data, release}, bytes);
    PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
    return buffer;
  });
  return tensor_from(std::move(view), device);
}

template <class Managed>
Managed* content(nb::handle capsule) {
  if (!PyCapsule_IsValid(capsule.ptr(), Managed::kName)) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
}

nb::object from_dlpack(nb::handle capsule) {
  if (auto* legacy = content<Legacy>(capsule)) return consume(capsule, legacy);
  auto* versioned = content<Versioned>(capsule);
  if (!versioned) refuse("from_dlpack: __dlpack__ did not return an unused DLPack capsule");
  if (versioned->major != 1) {
    refuse("from_dlpack: got DLPack version " + std::to_string(versioned->major) +
           ", but only version 1 is supported");
  }
  return consume(capsule, versioned);
}

}  // namespace

namespace dlpack {

dl::device describe(Device device) {
  return {device.type == Device::CUDA ? kCuda : kCpu, device.index};
}

dl::dtype describe(DType dtype) {
  return {traits_of(dtype).dlpack_code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_of(const dl::dtype& given) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (describe(DType(i)) == given) return DType(i);
  }
  refuse("from_dlpack: there is no dtype for DLPack's type code " + std::to_string(given.code) +
         " with " + std::to_string(given.bits) + " bits and " + std::to_string(given.lanes) +
         " lanes; convert the array first");
}

Device device_from(const dl::device& given) {
  const int type = given.device_type;
  if (type == kCpu || type == kCudaHost) return {};
  if (type == kCuda || type == kCudaManaged) return {Device::CUDA, given.device_id};
  refuse("from_dlpack: DLPack's device type " + std::to_string(type) +
         " is neither the CPU nor CUDA; copy the array to one of them first");
}

View imported(const dl::dltensor& given,
              const std::function<std::shared_ptr<Buffer>(void* data, size_t bytes)>& wrap) {
  const Device device = device_from(given.device);
  View view;
  view.dtype = dtype_of(given.dtype);
  view.shape.assign(given.shape, given.shape + given.ndim);
  if (view.size() == 0) return backend_of(device).empty(view.shape, view.dtype);
  view.strides = given.strides ? Strides(given.strides, given.strides + given.ndim)
                               : dense_strides(view.shape);

  const int64_t item = size_of(view.dtype);
  char* origin = static_cast<char*>(given.data) + given.byte_offset;
  const bool by_parts = device.type == Device::CPU && is_kind(view.dtype, kComplex);
  if (reinterpret_cast<uintptr_t>(origin) % (by_parts ? item / 2 : item) != 0) {
    refuse(std::string("from_dlpack: the array's memory is not aligned for ") +
           name_of(view.dtype) + "; pass a copy of it");
  }
  int64_t lowest = 0, highest = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t span = (view.shape[axis] - 1) * view.strides[axis];
    (span < 0 ? lowest : highest) += span;
  }
  view.offset = -lowest;
  view.buffer = wrap(origin + lowest * item, (highest - lowest + 1) * item);
  return view;
}

std::shared_ptr<Buffer> host_buffer(std::shared_ptr<void> data, size_t bytes) {
  struct HostBuffer : Buffer {
    std::shared_ptr<void> owner;
  };
  auto buffer = std::make_shared<HostBuffer>();
  buffer->data = data.get();
  buffer->bytes = bytes;
  buffer->shared = true;
  buffer->owner = std::move(data);
  return buffer;
}

}  // namespace dlpack

void bind_dlpack(nb::module_& module) {
  module.def(
      "to_dlpack", &to_dlpack, "x"_a, "stream"_a, "versioned"_a, "copy"_a.none(),
      nb::sig("def to_dlpack(x: Tensor, stream: int, versioned: bool, copy: bool | None) -> Any"),
      "A capsule. The consumer's CUDA `stream` is made to wait for x, unless it is 0.");
  module.def("from_dlpack", &from_dlpack, nb::sig("def from_dlpack(capsule: Any, /) -> Tensor"),
             "Memory on a GPU must be ready on the current stream.");
}

}  // namespace frazil::tensor
