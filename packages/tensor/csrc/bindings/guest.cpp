#include "bindings/guest.h"

#include "graph/array.h"
#include "graph/require.h"

namespace frazil::tensor {

using namespace dlpack;

// DLPackExchangeAPI. Each function returns zero, or else has set an error.
struct Host::Api {
  using SetError = void (*)(void* context, const char* kind, const char* message);

  uint32_t major, minor;
  const Api* previous;
  int (*allocate)(dl::dltensor* like, Versioned** made, void* context, SetError set_error);
  int (*keep)(void* tensor, Versioned** kept);
  int (*make_tensor)(Versioned* given, void** tensor);
  int (*describe)(void* tensor, dl::dltensor* description);
  int (*current_stream)(int32_t device_type, int32_t index, void** stream);
};

namespace {

void check(int status) {
  if (status != 0) throw nb::python_error();
}

std::shared_ptr<Versioned> owned(Versioned* managed) {
  return {managed, [](Versioned* self) { self->deleter(self); }};
}

std::shared_ptr<void> allocate(const Host::Api& api, Device device, size_t bytes) {
  auto size = static_cast<int64_t>(bytes);
  dl::dltensor like{nullptr, describe(device), 1, describe(DType::UInt8), &size, nullptr, 0};
  Versioned* made = nullptr;
  std::string reason;
  const auto note = [](void* context, const char*, const char* message) {
    *static_cast<std::string*>(context) = message;
  };
  if (api.allocate(&like, &made, &reason, note) != 0) throw OutOfMemory(reason);
  return {owned(made), static_cast<char*>(made->tensor.data) + made->tensor.byte_offset};
}

}  // namespace

Host::Host(nb::handle tensor_type) : type(reinterpret_cast<PyTypeObject*>(tensor_type.ptr())) {
  const nb::object capsule = tensor_type.attr("__dlpack_c_exchange_api__");
  api = static_cast<const Api*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!api) throw nb::python_error();
  while (api && api->major != 1) api = api->previous;
  require(api && api->describe, "from_dlpack",
          "the library lacks version 1 of DLPack's C functions");
}

Guest::Guest(const Host& host, const std::vector<int>& gpus) : host_(host) {
  for (int index : gpus) {
    const Device device{Device::CUDA, index};
    void* stream = nullptr;
    check(host.api->current_stream(describe(device).device_type, index, &stream));
    visits_[index] = cuda::runtime(index).visit(
        reinterpret_cast<uintptr_t>(stream),
        [api = host.api, device](size_t bytes) { return allocate(*api, device, bytes); });
  }
  current_ = this;
}

Guest::~Guest() { current_ = outer_; }

View Guest::view_of(nb::handle tensor, Device device, bool keeps) {
  if (!PyObject_TypeCheck(tensor.ptr(), host_.type)) {
    throw TypeError(std::string("expected a tensor, got ") + nb::inst_name(tensor).c_str());
  }
  dl::dltensor given;
  std::shared_ptr<Versioned> owner;
  if (keeps) {
    Versioned* kept = nullptr;
    check(host_.api->keep(tensor.ptr(), &kept));
    given = (owner = owned(kept))->tensor;
  } else {
    check(host_.api->describe(tensor.ptr(), &given));
  }
  require(device_from(given.device) == device, "from_dlpack", "expected a tensor on ", device,
          ", got one on ", device_from(given.device));
  return imported(given, [&](void* data, size_t bytes) {
    require(data, "from_dlpack", "a tensor has no memory; its storage may have been freed");
    std::shared_ptr<void> memory(owner, data);
    auto buffer = device.type == Device::CUDA
                      ? visits_.at(device.index)->wrap(std::move(memory), bytes)
                      : host_buffer(std::move(memory), bytes);
    buffer->shared = true;
    return buffer;
  });
}

nb::object Guest::tensor_of(View view, Device device) const {
  void* tensor = nullptr;
  check(host_.api->make_tensor(exported<Versioned>(std::move(view), device), &tensor));
  return nb::steal(static_cast<PyObject*>(tensor));
}

void Guest::finish() {
  const Unlocked unlocked;
  for (const auto& [index, visit] : visits_) visit->finish();
}

}  // namespace frazil::tensor
