#include "cuda/transforms.h"
#include "xla/handlers.h"
#include "xla/operands.h"

namespace frazil::fft {
namespace {

ffi::Error pass(cudaStream_t stream, ffi::AnyBuffer in, ffi::RemainingArgs rest,
                ffi::Result<ffi::AnyBuffer> out, PassAttributes attributes) {
  return guard([&] {
    const PassCall call(in, rest, *out, attributes);
    const bool single = precision_of(in) == Precision::kSingle;
    (single ? cuda::run_pass<float> : cuda::run_pass<double>)(call.pass, call.multiplier(),
                                                              in.untyped_data(),
                                                              out->untyped_data(), stream);
  });
}

// Both buffers are (outer, lengths..., inner). A transform to real values has a second result,
// aliased to the input, by which XLA knows that the input is overwritten.
ffi::Error dense(cudaStream_t stream, ffi::ScratchAllocator scratch, ffi::AnyBuffer in,
                 ffi::Result<ffi::AnyBuffer> out, ffi::RemainingRets spent, int64_t sign) {
  return guard([&] {
    Dense dense;
    dense.kind = kind_of(in, *out);
    const auto whole = (dense.kind == Kind::kHalfToReal ? *out : in).dimensions();
    require(whole.size() >= 3 && whole.size() <= 5, "one to three axes to transform");
    dense.precision = precision_of(in);
    dense.sign = static_cast<int>(sign);
    dense.outer = whole.front();
    dense.lengths.assign(whole.begin() + 1, whole.end() - 1);
    dense.inner = whole.back();
    require(in.element_count() > 0 && out->element_count() > 0, "some cells");
    require(dense.inner == 1 || (dense.kind == Kind::kComplex && whole.size() == 3),
            "a stride only on one complex axis");
    require(static_cast<int64_t>(in.size_bytes()) == dense.outer * dense.in_bytes() &&
                static_cast<int64_t>(out->size_bytes()) == dense.outer * dense.out_bytes(),
            "buffers of matching sizes");
    require(dense.kind == Kind::kComplex || (sign > 0) == (dense.kind == Kind::kHalfToReal),
            "the usual sign for a real transform");
    require(spent.size() == (dense.kind == Kind::kHalfToReal), "a result for an overwritten input");
    // XLA refuses to be asked for more than 16-byte alignment.
    const auto allocate = [&](size_t bytes) {
      return scratch.Allocate(bytes, 16).value_or(nullptr);
    };
    cuda::run_dense(dense, in.untyped_data(), out->untyped_data(), allocate, stream);
  });
}

XLA_FFI_DEFINE_HANDLER(kPass, pass,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Arg<ffi::AnyBuffer>()
                           .RemainingArgs()
                           .Ret<ffi::AnyBuffer>()
                           .Attrs<PassAttributes>());

XLA_FFI_DEFINE_HANDLER(kDense, dense,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Ctx<ffi::ScratchAllocator>()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .RemainingRets()
                           .Attr<int64_t>("sign"));

}  // namespace

Handlers cuda_handlers() {
  return {{"frazil_fft_pass", reinterpret_cast<void*>(kPass)},
          {"frazil_fft_cufft", reinterpret_cast<void*>(kDense)}};
}

}  // namespace frazil::fft
