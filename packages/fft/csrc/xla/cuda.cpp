#include "cuda/kernels.h"
#include "cuda/transforms.h"
#include "xla/handlers.h"
#include "xla/operands.h"

namespace frazil::fft {
namespace {

void require_buffer(const ffi::AnyBuffer& buffer, const codegen::Transform& transform, bool real,
                    int64_t cells) {
  require(precision_of(buffer) == transform.precision && is_complex(buffer) != real &&
              static_cast<int64_t>(buffer.element_count()) == cells,
          "buffers of the transform's types and sizes");
}

// The operands are the input and any factors, and the results the output and any scratch buffer.
//
// A large transform comes as two calls, so that XLA can give the input's memory to the output. The
// head has no factors and no output. The tail's input is the head's result, aliased to its scratch.
ffi::Error kernels(cudaStream_t stream, ffi::AnyBuffer in, ffi::RemainingArgs rest,
                   ffi::Result<ffi::AnyBuffer> result, ffi::RemainingRets more,
                   ffi::Span<const int64_t> words, std::string_view part, double scale,
                   double edge) {
  return guard([&] {
    const auto kernels = cuda::Kernels::of({words.begin(), words.end()});
    const codegen::Transform& transform = kernels->transform();
    const codegen::Program& program = kernels->program();
    const bool head = part == "head", tail = part == "tail";
    require(part == "whole" || ((head || tail) && program.head > 0), "a part that the plan has");
    const bool multiplies = !head && transform.factor != codegen::kNoFactor;
    require(rest.size() == multiplies && more.size() == (!head && program.scratch_bytes > 0),
            "the buffers of this GPU's plan; a function lowered for another must be lowered again");
    codegen::Operands operands{in.untyped_data(), nullptr, nullptr, nullptr, scale, edge};
    if (!tail) require_buffer(in, transform, transform.reads_real(), transform.in_cells());
    if (!head) {
      require_buffer(*result, transform, transform.writes_real(), transform.out_cells());
      operands.out = result->untyped_data();
    }
    if (multiplies) {
      const ffi::AnyBuffer factors = rest.get<ffi::AnyBuffer>(0).value();
      require_buffer(factors, transform, transform.factor != codegen::kComplexFactor,
                     transform.factor_cells());
      operands.factors = factors.untyped_data();
    }
    if (program.scratch_bytes > 0) {
      const ffi::AnyBuffer scratch = head ? *result : *more.get<ffi::AnyBuffer>(0).value();
      require(
          static_cast<int64_t>(scratch.size_bytes()) >= program.scratch_bytes,
          "the scratch of this GPU's plan; a function lowered for another must be lowered again");
      operands.scratch = scratch.untyped_data();
    }
    require(!tail || operands.in == operands.scratch, "the head's result, aliased to the scratch");
    cuda::Kernels::run(kernels, operands, tail ? program.head : 0,
                       head ? program.head : program.launches.size(), stream);
  });
}

// A transform to real values has a second result, aliased to the input, by which XLA knows that the
// input is overwritten.
ffi::Error dense(cudaStream_t stream, ffi::ScratchAllocator scratch, ffi::AnyBuffer in,
                 ffi::Result<ffi::AnyBuffer> out, ffi::RemainingRets spent, int64_t sign) {
  return guard([&] {
    const Dense dense = dense_of(in, *out, sign);
    const bool overwrites = dense.kind == Kind::kHalfToReal;
    require(spent.size() == overwrites, "a second result only for a transform to real values");
    if (overwrites) {
      auto alias = spent.get<ffi::AnyBuffer>(0);
      require(alias.has_value() && (*alias)->untyped_data() == in.untyped_data(),
              "the second result to be an alias of the input");
    }
    cuda::run_dense(dense, in.untyped_data(), out->untyped_data(), allocator(scratch), stream);
  });
}

XLA_FFI_DEFINE_HANDLER(kKernels, kernels,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Arg<ffi::AnyBuffer>()
                           .RemainingArgs()
                           .Ret<ffi::AnyBuffer>()
                           .RemainingRets()
                           .Attr<ffi::Span<const int64_t>>("transform")
                           .Attr<std::string_view>("part")
                           .Attr<double>("scale")
                           .Attr<double>("edge"),
                       {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER(kDense, dense,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .Ctx<ffi::ScratchAllocator>()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .RemainingRets()
                           .Attr<int64_t>("sign"));

}  // namespace

codegen::Gpu planned_gpu() { return cuda::smallest_gpu(); }

void compile_kernels(const codegen::Program& program, std::optional<int> architecture) {
  cuda::compile(program, architecture);
}

Targets cuda_handlers() {
  return {{"frazil_fft_kernels", reinterpret_cast<void*>(kKernels)},
          {"frazil_fft_cufft", reinterpret_cast<void*>(kDense)}};
}

}  // namespace frazil::fft
