// XLA's FFI handlers, which check their buffers and call the kernels.
#include "frazil/xla.h"

#include "softplus.h"

namespace softplus {
namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

int64_t common_size(const Floats& x, const Floats& y) {
  if (x.element_count() != y.element_count()) throw std::invalid_argument("the sizes differ");
  return x.element_count();
}

ffi::Error cpu(Floats x, ffi::Result<Floats> y) {
  return frazil::guard("softplus: ",
                       [&] { on_cpu(x.typed_data(), y->typed_data(), common_size(x, *y)); });
}

ffi::Error gpu(void* stream, Floats x, ffi::Result<Floats> y) {
  return frazil::guard(
      "softplus: ", [&] { on_gpu(x.typed_data(), y->typed_data(), common_size(x, *y), stream); });
}

XLA_FFI_DEFINE_HANDLER(kCpu, cpu, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER(
    kGpu, gpu, ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().Arg<Floats>().Ret<Floats>());

}  // namespace

frazil::Platforms xla_handlers() {
  return {{"cpu", {{"softplus", reinterpret_cast<void*>(kCpu)}}},
          {"CUDA", {{"softplus", reinterpret_cast<void*>(kGpu)}}}};
}

}  // namespace softplus
