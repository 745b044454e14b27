#include "cpu/work.h"
#include "xla/handlers.h"
#include "xla/operands.h"

namespace frazil::fft {
namespace {

// Never waits for the pool: the caller may be one of its threads, and the rest may be in
// collectives.
ffi::Future pass(ffi::ThreadPool pool, ffi::AnyBuffer in, ffi::RemainingArgs rest,
                 ffi::Result<ffi::AnyBuffer> out, PassAttributes attributes) {
  std::shared_ptr<cpu::Work> work;
  const ffi::Error refusal = guard([&] {
    const PassCall call(in, rest, *out, attributes);
    work = std::make_shared<cpu::Work>(call.pass, call.multiplier(), precision_of(in),
                                       in.untyped_data(), out->untyped_data());
  });
  const bool shared = FRAZIL_THREADS && work && work->chunks() > 1;
  const int64_t threads = shared ? std::clamp<int64_t>(pool.num_threads(), 1, work->chunks()) : 1;
  ffi::CountDownPromise done(threads);
  ffi::Future future(done);
  for (int64_t left = threads; left > 0; --left) {
    auto task = [work, done, refusal]() mutable {
      done.CountDown(work ? guard([&] { work->drain(); }) : refusal);
    };
    left > 1 ? pool.Schedule(std::move(task)) : task();
  }
  return future;
}

XLA_FFI_DEFINE_HANDLER(kPass, pass,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::AnyBuffer>()
                           .RemainingArgs()
                           .Ret<ffi::AnyBuffer>()
                           .Attrs<PassAttributes>());

}  // namespace

Handlers cpu_handlers() { return {{"frazil_fft_pass", reinterpret_cast<void*>(kPass)}}; }

}  // namespace frazil::fft
