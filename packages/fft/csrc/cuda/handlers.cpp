// Reads each call's geometry off its buffers, so that a kernel cannot be told more than is there.
#include "cuda/handlers.h"

#include <algorithm>

#include "cuda/guard.h"
#include "cuda/transforms.h"

namespace frazil::fft::cuda {
namespace {

bool is_complex(ffi::DataType type) { return type == ffi::C64 || type == ffi::C128; }
bool is_single(ffi::DataType type) { return type == ffi::C64 || type == ffi::F32; }
bool is_double(ffi::DataType type) { return type == ffi::C128 || type == ffi::F64; }

bool same_precision(ffi::DataType a, ffi::DataType b) {
  return (is_single(a) && is_single(b)) || (is_double(a) && is_double(b));
}

Kind kind_of(const ffi::AnyBuffer& in, const ffi::AnyBuffer& out) {
  const bool from = is_complex(in.element_type()), to = is_complex(out.element_type());
  require((from || to) && same_precision(in.element_type(), out.element_type()),
          "floating-point buffers of one precision, at least one of them complex");
  return from && to ? Kind::kComplex : to ? Kind::kRealToHalf : Kind::kHalfToReal;
}

// Both buffers are (parts, outer, block, inner).
Pass pass_of(const ffi::AnyBuffer& in, const ffi::AnyBuffer& out, int64_t length, int64_t sign,
             double scale, double edge) {
  const auto from = in.dimensions(), to = out.dimensions();
  require(from.size() == 4 && to.size() == 4 && from[1] == to[1] && from[3] == to[3],
          "two buffers of rank 4 with the same outer and inner axes");
  return {kind_of(in, out),   static_cast<int>(sign), from[1], length, from[3],
          {from[0], from[2]}, {to[0], to[2]},         scale,   edge};
}

void run(const Pass& pass, const Multiplier* multiplier, const ffi::AnyBuffer& in,
         const ffi::AnyBuffer& out, cudaStream_t stream) {
  const auto launch = is_single(in.element_type()) ? run_pass<float> : run_pass<double>;
  launch(pass, multiplier, in.untyped_data(), out.untyped_data(), stream);
}

ffi::Error pass(cudaStream_t stream, ffi::AnyBuffer in, ffi::Result<ffi::AnyBuffer> out,
                int64_t length, int64_t sign, double scale, double edge) {
  return guard(
      [&] { run(pass_of(in, *out, length, sign, scale, edge), nullptr, in, *out, stream); });
}

ffi::Error fused(cudaStream_t stream, ffi::AnyBuffer in, ffi::AnyBuffer values,
                 ffi::Result<ffi::AnyBuffer> out, int64_t length, int64_t sign, double scale,
                 int64_t pitch, bool reciprocal) {
  return guard([&] {
    const bool complex = is_complex(values.element_type());
    require(values.dimensions().size() == 4 && !(reciprocal && complex) &&
                same_precision(in.element_type(), values.element_type()),
            "a multiplier of rank 4 and of the field's precision, real for a reciprocal");
    Multiplier multiplier;
    multiplier.symbol = reciprocal ? Symbol::kReciprocal
                        : complex  ? Symbol::kComplex
                                   : Symbol::kReal;
    multiplier.values = values.untyped_data();
    std::copy_n(values.dimensions().begin(), 4, multiplier.shape);
    multiplier.pitch = pitch;
    run(pass_of(in, *out, length, sign, scale, 1), &multiplier, in, *out, stream);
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
    dense.precision = is_single(in.element_type()) ? Precision::kSingle : Precision::kDouble;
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
    require(spent.size() == (dense.kind == Kind::kHalfToReal), "a result for an overwritten input");
    const auto allocate = [&](size_t bytes) {
      return scratch.Allocate(bytes, 256).value_or(nullptr);
    };
    run_dense(dense, in.untyped_data(), out->untyped_data(), allocate, stream);
  });
}

XLA_FFI_DEFINE_HANDLER(kPass, pass,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .Attr<int64_t>("length")
                           .Attr<int64_t>("sign")
                           .Attr<double>("scale")
                           .Attr<double>("edge"));

XLA_FFI_DEFINE_HANDLER(kFused, fused,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .Attr<int64_t>("length")
                           .Attr<int64_t>("sign")
                           .Attr<double>("scale")
                           .Attr<int64_t>("pitch")
                           .Attr<bool>("reciprocal"));

XLA_FFI_DEFINE_HANDLER(kDense, dense,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Ctx<ffi::ScratchAllocator>()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .RemainingRets()
                           .Attr<int64_t>("sign"));

}  // namespace

std::vector<std::pair<std::string, void*>> handlers() {
  return {{"frazil_fft_pass", reinterpret_cast<void*>(kPass)},
          {"frazil_fft_fused", reinterpret_cast<void*>(kFused)},
          {"frazil_fft_cufft", reinterpret_cast<void*>(kDense)}};
}

}  // namespace frazil::fft::cuda
