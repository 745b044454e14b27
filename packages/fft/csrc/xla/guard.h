// Exceptions must not unwind into XLA.
#pragma once

#include <stdexcept>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace frazil::fft {

namespace ffi = xla::ffi;

inline void require(bool condition, const char* expected) {
  if (!condition) throw std::invalid_argument(std::string("expected ") + expected);
}

template <typename Body>
ffi::Error guard(Body&& body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("frazil.fft: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("frazil.fft: ") + error.what());
  }
}

}  // namespace frazil::fft
