// Calls into NVIDIA's shared libraries without linking them.
#pragma once

#include "frazil/sonames.h"

namespace frazil::cuda {

// Both find what python/loader.py has loaded, or else search as dlopen does. They throw
// std::runtime_error on failure. Libraries are never closed.
void* open_library(const char* soname);
void* find_function(const char* soname, const char* name);

}  // namespace frazil::cuda

#define FRAZIL_QUOTE(name) #name

// FRAZIL_CUDA_FUNCTION(cufft, cufftCreate)(&plan): typed by the library's own header, and looked
// up once per call site. `function` is macro-expanded first, so _v2 aliases resolve.
#define FRAZIL_CUDA_FUNCTION(component, function)                                          \
  ([] {                                                                                    \
    static const auto pointer = reinterpret_cast<decltype(&function)>(                     \
        ::frazil::cuda::find_function(FRAZIL_SONAME_##component, FRAZIL_QUOTE(function))); \
    return pointer;                                                                        \
  }())
