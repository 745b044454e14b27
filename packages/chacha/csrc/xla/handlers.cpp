#include "xla/handlers.h"

#include <memory>
#include <stdexcept>
#include <tuple>

#include "cpu/run.h"
#include "cuda/run.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace frazil::chacha {
namespace {

// The `spec` attribute. _lowering.py writes it in this order.
enum Field {
  kKind,
  kType,
  kRounds,
  kSource,
  kFirst,
  kStride,
  kPositionType,
  kParamType0,
  kParamType1,
  kUnchecked,
  kFields
};
using Spec = ffi::Span<const i64>;

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("frazil_chacha_draw: ") + what);
}

// The result is [rows..., count]. Operands are the keys, then each of the position, the parameters
// and the values that the job has. An operand's size tells whether rows and elements share it.
Plan decode(ffi::RemainingArgs args, ffi::AnyBuffer out, Spec spec) {
  require(spec.size() == kFields && out.dimensions().size() > 0, "malformed call");
  for (Field field : {kType, kPositionType, kParamType0, kParamType1}) {
    require(static_cast<u64>(spec[field]) <= static_cast<u64>(Type::uint64_plus_one), "bad type");
  }
  Job job;
  job.kind = static_cast<Kind>(spec[kKind]);
  job.type = static_cast<Type>(spec[kType]);
  job.rounds = static_cast<int>(spec[kRounds]);
  job.source = static_cast<Source>(spec[kSource]);
  job.first = spec[kFirst], job.stride = spec[kStride];
  job.count = out.dimensions().back();
  job.rows = job.count ? out.element_count() / job.count : 0;
  job.out = out.untyped_data();
  require(out.size_bytes() == job.rows * job.count * size_of(job.type), "wrong result type");

  std::size_t taken = 0;
  auto next = [&](u64 size, Extent widest) {
    auto buffer = args.get<ffi::AnyBuffer>(taken++);
    require(buffer.has_value(), "an operand is missing");
    const u64 bytes = buffer->size_bytes();
    const Extent extent = bytes == size              ? Extent::shared
                          : bytes == size * job.rows ? Extent::row
                                                     : Extent::element;
    const bool whole = extent != Extent::element || bytes == size * job.rows * job.count;
    require(job.rows == 0 || (whole && extent <= widest), "an operand has the wrong size");
    return std::pair(buffer->untyped_data(), extent);
  };
  auto param = [&](Field field, Extent widest) {
    Param p{static_cast<Type>(spec[field])};
    if (p.type != Type::none) std::tie(p.data, p.extent) = next(size_of(p.type), widest);
    return p;
  };
  const auto [keys, extent] = next(job.source == Source::key ? 32 : 64, Extent::row);
  job.keys = static_cast<const u32*>(keys), job.key_per_row = extent == Extent::row;
  job.position = param(kPositionType, Extent::row);
  job.params[0] = param(kParamType0, Extent::element);
  job.params[1] = param(kParamType1, Extent::element);
  if (job.kind == Kind::add_gaussian_noise) {
    const auto [values, reach] = next(size_of(job.type), Extent::element);
    require(
        reach == Extent::element || job.rows * job.count <= (reach == Extent::row ? job.rows : 1),
        "the values do not have the result's size");
    job.values = values;
  }
  return Plan(job);
}

// No exception may cross into XLA.
template <class F>
ffi::Error guarded(F f) {
  try {
    f();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Future on_cpu(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::Result<ffi::AnyBuffer> out,
                   Spec spec) {
  std::shared_ptr<cpu::Work> work;
  const ffi::Error error =
      guarded([&] { work = std::make_shared<cpu::Work>(decode(args, *out, spec)); });
  const int threads = work && work->threads(2) > 1 ? work->threads(pool.num_threads()) : 1;
  ffi::CountDownPromise done(threads);
  ffi::Future future(done);
  if (!work) return done.CountDown(error), std::move(future);
  const auto task = [work, done, kind = static_cast<Kind>(spec[kKind])]() mutable {
    done.CountDown(work->drain() ? ffi::Error::Success()
                                 : ffi::Error::InvalidArgument(requirement(kind)));
  };
  using Task = std::remove_const_t<decltype(task)>;
  for (int i = 1; i < threads; ++i) pool.Schedule(Task(task));
  Task{task}();
  return future;
}

// Python checks the parameters that it can see. For traced ones the call waits for the kernel's
// verdict, since a queued kernel has no way to raise.
ffi::Error on_gpu(void* stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs args,
                  ffi::Result<ffi::AnyBuffer> out, Spec spec) {
  return guarded([&] {
    const Plan plan = decode(args, *out, spec);
    if (!spec[kUnchecked]) return gpu::enqueue(plan, stream);
    const auto flag = scratch.Allocate(sizeof(int), alignof(int));
    if (!flag) throw std::runtime_error("frazil.chacha: the GPU is out of memory");
    gpu::run_checked(plan, stream, *flag);
  });
}

XLA_FFI_DEFINE_HANDLER(
    kCpu, on_cpu,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().Ret<ffi::AnyBuffer>().Attr<Spec>(
        "spec"));

XLA_FFI_DEFINE_HANDLER(kGpu, on_gpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Ctx<ffi::ScratchAllocator>()
                           .RemainingArgs()
                           .Ret<ffi::AnyBuffer>()
                           .Attr<Spec>("spec"));

}  // namespace

void* cpu_handler() { return reinterpret_cast<void*>(kCpu); }
void* gpu_handler() { return reinterpret_cast<void*>(kGpu); }

}  // namespace frazil::chacha
