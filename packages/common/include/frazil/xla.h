// What every XLA FFI handler needs. The target must have been given to frazil_use_xla.
//
// XLA captures a handler in a CUDA graph only if it is marked as fit for command buffers. One that
// may allocate, make a plan, or wait for its stream must not be.
#pragma once

#include <algorithm>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "xla/ffi/api/ffi.h"

namespace frazil {

namespace ffi = xla::ffi;

// Exceptions must not unwind into XLA. This makes one an error whose message starts with `prefix`.
template <class Body>
ffi::Error guard(const char* prefix, Body&& body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string(prefix) + error.what());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, std::string(prefix) + "out of host memory"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string(prefix) + error.what());
  }
}

inline ffi::Future finished(const ffi::Error& outcome) {
  ffi::CountDownPromise done(1);
  ffi::Future future(done);
  done.CountDown(outcome);
  return future;
}

// Runs `task`, which gives an ffi::Error, here and on the pool: on `most` threads at most.
// It never waits: the caller may be one of the pool's threads, and the rest may be in collectives.
template <class Task>
ffi::Future share(ffi::ThreadPool& pool, int64_t most, Task task) {
  const int64_t threads =
      FRAZIL_THREADS && most > 1 ? std::clamp<int64_t>(pool.num_threads(), 1, most) : 1;
  ffi::CountDownPromise done(threads);
  ffi::Future future(done);
  for (int64_t i = 1; i < threads; ++i) {
    pool.Schedule([task, done]() mutable { done.CountDown(task()); });
  }
  done.CountDown(task());
  return future;
}

// Gives device memory, or null. XLA takes it back when the handler returns, and lends it again
// only to work further down the stream. It refuses to be asked for more than 16-byte alignment.
inline auto allocator(ffi::ScratchAllocator& scratch) {
  return [&scratch](size_t bytes) { return scratch.Allocate(bytes, 16).value_or(nullptr); };
}

}  // namespace frazil
