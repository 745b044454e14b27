#include "xla/handlers.h"

#include <deque>
#include <memory>

#include "cpu/run.h"
#include "cuda/run.h"
#include "xla/decode.h"

namespace frazil::chacha {
namespace {

ffi::Error verdict(Kind kind, bool valid) {
  return valid ? ffi::Error::Success() : ffi::Error::InvalidArgument(requirement(kind));
}

ffi::Error on_this_thread(const std::vector<Plan>& plans) {
  bool valid = true;
  for (const Plan& plan : plans) valid &= cpu::run_slots(plan, 0, plan.slots());
  return verdict(plans[0].kind, valid);
}

// Returns no future, which would cost more than a few blocks do.
ffi::Error small_on_cpu(ffi::RemainingArgs args, ffi::RemainingRets results, Spec spec) {
  std::vector<Plan> plans;
  const ffi::Error refusal = guard("", [&] { plans = decode_draw(args, results, spec).plans; });
  return refusal.failure() ? refusal : on_this_thread(plans);
}

template <auto decode>
ffi::Future on_cpu(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets results,
                   Spec spec) {
  std::vector<Plan> plans;
  const ffi::Error refusal = guard("", [&] { plans = decode(args, results, spec).plans; });
  if (refusal.failure()) return finished(refusal);
  double chunks = 0;
  for (const Plan& plan : plans) chunks += cpu::Work::chunks(plan);
  if (chunks < 2) return finished(on_this_thread(plans));
  const auto works = std::make_shared<std::deque<cpu::Work>>(plans.begin(), plans.end());
  return share(pool, static_cast<i64>(chunks), [works, kind = plans[0].kind] {
    bool valid = true;
    for (cpu::Work& work : *works) valid &= work.drain();
    return verdict(kind, valid);
  });
}

// Python checks the parameters that it can see. For traced ones the call waits for the kernel's
// verdict, since a queued kernel has no way to raise.
template <auto decode>
ffi::Error on_gpu(void* stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs args,
                  ffi::RemainingRets results, Spec spec) {
  return guard("", [&] {
    const Call call = decode(args, results, spec);
    if (!call.unchecked) return gpu::enqueue(call.plans, stream);
    gpu::run_checked(call.plans, stream, allocator(scratch));
  });
}

// Only launches, so XLA may record it in a CUDA graph with the kernels around it.
template <auto decode>
ffi::Error queued_on_gpu(void* stream, ffi::RemainingArgs args, ffi::RemainingRets results,
                         Spec spec) {
  return guard("", [&] {
    const Call call = decode(args, results, spec);
    if (call.unchecked) throw std::invalid_argument("frazil.chacha: expected checked parameters");
    gpu::enqueue(call.plans, stream);
  });
}

ffi::Error distinct_on_cpu(ffi::AnyBuffer keys, ffi::Result<ffi::AnyBuffer> out) {
  return guard("", [&] {
    const u64 count = count_keys(keys, *out);
    cpu::require_distinct(static_cast<const u32*>(keys.untyped_data()), count);
    if (count) std::memmove(out->untyped_data(), keys.untyped_data(), keys.size_bytes());
  });
}

ffi::Error distinct_on_gpu(void* stream, ffi::ScratchAllocator scratch, ffi::AnyBuffer keys,
                           ffi::Result<ffi::AnyBuffer> out) {
  return guard("", [&] {
    gpu::copy_distinct(static_cast<const u32*>(keys.untyped_data()), count_keys(keys, *out),
                       static_cast<u32*>(out->untyped_data()), stream, allocator(scratch));
  });
}

auto cpu_call() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }
auto queued_call() { return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>(); }
auto gpu_call() { return queued_call().Ctx<ffi::ScratchAllocator>(); }

template <class Binding>
auto with_spec(Binding call) {
  return std::move(call).RemainingArgs().RemainingRets().template Attr<Spec>("spec");
}

template <class Binding>
auto with_keys(Binding call) {
  return std::move(call).template Arg<ffi::AnyBuffer>().template Ret<ffi::AnyBuffer>();
}

XLA_FFI_DEFINE_HANDLER(kDrawOnCpu, on_cpu<decode_draw>, with_spec(cpu_call()));
XLA_FFI_DEFINE_HANDLER(kDrawSmall, small_on_cpu, with_spec(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER(kDrawOnGpu, on_gpu<decode_draw>, with_spec(gpu_call()));
XLA_FFI_DEFINE_HANDLER(kDrawQueued, queued_on_gpu<decode_draw>, with_spec(queued_call()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kLeavesOnCpu, on_cpu<decode_leaves>, with_spec(cpu_call()));
XLA_FFI_DEFINE_HANDLER(kLeavesOnGpu, on_gpu<decode_leaves>, with_spec(gpu_call()));
XLA_FFI_DEFINE_HANDLER(kLeavesQueued, queued_on_gpu<decode_leaves>, with_spec(queued_call()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kDistinctOnCpu, distinct_on_cpu, with_keys(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER(kDistinctOnGpu, distinct_on_gpu, with_keys(gpu_call()));

}  // namespace

Platforms handlers() {
  Platforms platforms;
  const auto add = [&](const char* target, XLA_FFI_Handler* cpu, XLA_FFI_Handler* gpu) {
    if (cpu) platforms["cpu"][target] = reinterpret_cast<void*>(cpu);
    if (gpu && gpu::platform()) platforms[gpu::platform()][target] = reinterpret_cast<void*>(gpu);
  };
  add("frazil_chacha_draw", kDrawOnCpu, kDrawOnGpu);
  add("frazil_chacha_leaves", kLeavesOnCpu, kLeavesOnGpu);
  add("frazil_chacha_distinct", kDistinctOnCpu, kDistinctOnGpu);
  add("frazil_chacha_draw_small", kDrawSmall, nullptr);
  add("frazil_chacha_draw_queued", nullptr, kDrawQueued);
  add("frazil_chacha_leaves_queued", nullptr, kLeavesQueued);
  return platforms;
}

}  // namespace frazil::chacha
