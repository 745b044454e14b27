// DLPack's structs, and their conversion to and from views. nanobind's own arrays take no stream,
// so only its structs are used.
#pragma once

#include <nanobind/ndarray.h>

#include <functional>

#include "bindings/bindings.h"

namespace frazil::tensor::dlpack {

namespace dl = nb::dlpack;

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";

  uint32_t major = 1, minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  dl::dltensor tensor;
};

dl::device describe(Device device);
dl::dtype describe(DType dtype);
// These throw BufferError for what we have no name for.
Device device_from(const dl::device& given);
DType dtype_of(const dl::dtype& given);

// `managed`, describing the view, which it keeps alive until its deleter is called.
template <class Managed>
Managed* exported(View view, Device device, Managed managed = {}) {
  struct Export {
    View view;
    Managed managed;
  };
  auto* owner = new Export{std::move(view), managed};
  View& kept = owner->view;
  owner->managed.tensor = {kept.size() == 0 ? nullptr : kept.data(),
                           describe(device),
                           kept.rank(),
                           describe(kept.dtype),
                           kept.shape.data(),
                           kept.strides.data(),
                           0};
  owner->managed.context = owner;
  owner->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  return &owner->managed;
}

// A view of another library's memory. `wrap` makes the buffer of the bytes that it spans, and is
// the last thing that can fail. It is not called for an empty array, which gets a buffer of ours.
View imported(const dl::dltensor& given,
              const std::function<std::shared_ptr<Buffer>(void* data, size_t bytes)>& wrap);

// Host memory that lives as long as `data` is held.
std::shared_ptr<Buffer> host_buffer(std::shared_ptr<void> data, size_t bytes);

}  // namespace frazil::tensor::dlpack
