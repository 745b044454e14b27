// What every native module offers to python/loader.py, `frazil doctor` and the tests.
#pragma once

#include <nanobind/nanobind.h>

namespace frazil {

// Adds build_info, probe_driver, simd, available_simd and set_simd.
void bind_common(nanobind::module_& module);

}  // namespace frazil
