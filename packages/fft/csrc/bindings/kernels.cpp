#include "bindings/kernels.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frazil/gil.h"
#include "xla/handlers.h"

namespace nb = nanobind;
using namespace nb::literals;

void frazil::fft::bind_kernels(nb::module_& m) {
  using namespace codegen;
  nb::class_<Launch>(m, "Launch")
      .def_ro("lag", &Launch::lag)
      .def_ro("persistent", &Launch::persistent)
      .def_prop_ro("counters", &Launch::counters)
      .def_ro("blocks", &Launch::blocks)
      .def_ro("threads", &Launch::threads)
      .def_ro("shared_bytes", &Launch::shared_bytes);
  nb::class_<Program>(m, "Program")
      .def_ro("launches", &Program::launches)
      .def_ro("scratch_bytes", &Program::scratch_bytes)
      .def_ro("head", &Program::head)
      .def(
          "source",
          [](const Program& program, const Launch& launch) {
            return kernel_source(launch, program.precision);
          },
          "launch"_a)
      .def(
          "arguments",
          [](const Program& program, const Launch& launch, std::array<uintptr_t, 4> addresses,
             double scale, double edge) {
            const auto at = [&](int i) { return reinterpret_cast<void*>(addresses[i]); };
            const Arguments arguments =
                program.arguments(launch, {at(0), at(1), at(2), at(3), scale, edge});
            return nb::bytes(&arguments, sizeof arguments);
          },
          "launch"_a, "addresses"_a, "scale"_a, "edge"_a);
  m.def(
      "plan_kernels",
      [](const std::vector<int64_t>& transform, std::optional<std::array<int32_t, 4>> gpu) {
        if (!gpu) return plan(Transform::decode(transform), planned_gpu());
        const auto [shared_bytes, l2_bytes, processors, threads] = *gpu;
        return plan(Transform::decode(transform), {shared_bytes, l2_bytes, processors, threads});
      },
      "transform"_a, "gpu"_a = nb::none());
  m.def("compile_kernels", compile_kernels, "program"_a, "architecture"_a = nb::none(),
        nb::call_guard<Unlocked>());
  m.def("library_source", library_source);
  m.def("is_smooth", is_smooth, "length"_a);
}
