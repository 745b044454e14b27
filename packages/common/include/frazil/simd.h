// Run-time choice among the copies of a kernel that frazil_add_simd_variants compiles.
#pragma once

#include <string>
#include <vector>

namespace frazil {

enum class Simd { generic, neon, sse2, avx2, avx512 };

// The levels that this build holds and this processor runs, slowest first.
std::vector<Simd> available_simd();

// The last available level, unless FRAZIL_SIMD in the environment or set_simd names another.
Simd active_simd();

// Throws std::invalid_argument for a level that is not available.
void set_simd(const std::string& name);

const char* simd_name(Simd level);

}  // namespace frazil

// FRAZIL_SIMD_DECLARE(void f();) declares f in the namespace of every variant, and
// FRAZIL_SIMD_SELECT(f) is the address of the one to call now. FRAZIL_SIMD_BASELINE is the
// variant that serves SSE2 or NEON.
#define FRAZIL_SIMD_DECLARE(...) \
  namespace generic {            \
  __VA_ARGS__                    \
  }                              \
  namespace baseline {           \
  __VA_ARGS__                    \
  }                              \
  namespace avx2 {               \
  __VA_ARGS__                    \
  }                              \
  namespace avx512 {             \
  __VA_ARGS__                    \
  }

#define FRAZIL_SIMD_SELECT_NARROW(name)                                \
  (::frazil::active_simd() == ::frazil::Simd::generic ? &generic::name \
                                                      : &FRAZIL_SIMD_BASELINE::name)

#if defined(__x86_64__) && !defined(FRAZIL_GENERIC_ONLY)
#define FRAZIL_SIMD_SELECT(name)                                     \
  (::frazil::active_simd() == ::frazil::Simd::avx512 ? &avx512::name \
   : ::frazil::active_simd() == ::frazil::Simd::avx2 ? &avx2::name   \
                                                     : FRAZIL_SIMD_SELECT_NARROW(name))
#else
#define FRAZIL_SIMD_SELECT(name) FRAZIL_SIMD_SELECT_NARROW(name)
#endif
